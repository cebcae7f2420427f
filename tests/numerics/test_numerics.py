import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import check_grad
from scipy.spatial.distance import cdist
from scipy.special import softmax as reference_softmax
from synthetic import blobs

from trueup.numerics.arrays import rank_within
from trueup.numerics.duplicates import identical_rows, join_pairs, near_pairs
from trueup.numerics.folds import assign_folds
from trueup.numerics.likelihood import forward_loss, softmax
from trueup.numerics.neighbours import neighbour_graph


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), min_size=1), st.integers(0, 9))
def test_a_group_is_never_split_between_folds(rows, seed):
    labels, groups = np.array(rows).T
    folds = assign_folds(labels, groups, seed=seed)
    assert all(len(set(folds[groups == group])) == 1 for group in groups)


@given(st.lists(st.integers(0, 4), min_size=1))
def test_every_class_is_spread_evenly_over_the_folds(labels):
    labels = np.array(labels)
    folds = assign_folds(labels)
    assert all(np.ptp(np.bincount(folds[labels == k], minlength=4)) <= 1 for k in labels)


def test_rank_within_groups():
    ranks = rank_within(np.array([0, 2, 0, 2, 2, 2]), np.array([1.0, 5, 3, 7, 6, 0]))
    assert ranks.tolist() == [0.75, 0.625, 0.25, 0.125, 0.375, 0.875]


@pytest.mark.parametrize("classes", [3, 40])
def test_forward_loss_matches_its_formula_and_gradient(classes):
    random = np.random.default_rng(0)
    logits, labels = random.normal(size=(5, classes)), random.integers(classes, size=5)
    transition = random.dirichlet(np.ones(classes), classes)

    def loss(flat):
        return forward_loss(softmax(flat.reshape(5, -1)), transition.T[labels])

    expected = -np.log((reference_softmax(logits, axis=1) @ transition)[range(5), labels]).sum()
    assert loss(logits)[0] == pytest.approx(expected)
    assert check_grad(lambda z: loss(z)[0], lambda z: loss(z)[1].ravel(), logits.ravel()) < 1e-5


def true_neighbours(points, k):
    distances = cdist(points, points)
    np.fill_diagonal(distances, np.inf)
    return distances.argsort(axis=1)[:, :k], np.sort(distances, axis=1)[:, :k]


def test_exact_search_equals_brute_force_far_from_the_origin():
    points = blobs(400)[0] + 1e4
    graph = neighbour_graph(points, 5)
    indices, distances = true_neighbours(points, 5)
    np.testing.assert_array_equal(graph.indices, indices)
    np.testing.assert_allclose(graph.distances, distances, rtol=1e-4)


def test_approximate_search_reports_its_true_recall():
    points = blobs(3000, dimensions=16)[0]
    points[:3] += 100  # a cell too small to fill a row's list
    graph = neighbour_graph(points, 10, exact_up_to=0)
    found = (graph.indices[:, :, None] == true_neighbours(points, 10)[0][:, None]).any(axis=1)
    assert graph.indices.min() >= 0
    assert found.mean() > 0.92
    assert graph.recall == pytest.approx(found.mean(), abs=0.03)


@pytest.mark.parametrize("dimensions", [1, 2, 8, 100])
def test_near_pairs_are_the_planted_ones_in_any_dimension(dimensions):
    points = np.random.default_rng(0).normal(size=(1000, dimensions))
    points[1] = points[0] + 1e-9 * dimensions**3
    assert near_pairs(neighbour_graph(points)).tolist() == [[0, 1]]


def test_a_tight_class_is_not_a_set_of_copies():
    points, labels = blobs(900, dimensions=64)
    points[labels == 0] *= 0.3
    assert not len(near_pairs(neighbour_graph(points)))


def test_pairs_join_groups_transitively():
    groups = identical_rows(np.array([[1.0], [2], [1], [3], [4], [5]]))
    assert join_pairs(groups, np.array([[2, 4], [4, 5]])).tolist() == [0, 1, 0, 3, 0, 0]
