import numpy as np
import pytest
from cleanlab.count import compute_confident_joint
from cleanlab.filter import find_label_issues
from scipy.spatial.distance import cdist
from scipy.special import softmax
from synthetic import blobs, f1, scatter

from trueup.labels import confident_joint, confident_learning, neighbour_vote


@pytest.mark.parametrize(("classes", "seed"), [(2, 0), (4, 1), (12, 2)])
def test_confident_learning_agrees_with_cleanlab(classes, seed):
    random = np.random.default_rng(seed)
    truth = random.integers(classes, size=3000)
    probs = softmax(3 * np.eye(classes)[truth] + random.normal(size=(3000, classes)), axis=1)
    labels = scatter(truth, 0.2)
    joint = confident_joint(labels, probs)
    np.testing.assert_array_equal(joint.sum(axis=1), np.bincount(labels))
    assert np.abs(joint - compute_confident_joint(labels, probs)).max() <= 1  # ties in rounding
    assert f1(confident_learning(labels, probs), find_label_issues(labels, probs, n_jobs=1)) > 0.99


def test_neighbour_votes_equal_a_brute_force_count():
    x, truth = blobs(300)
    labels = scatter(truth, 0.15)
    weights = 1 / np.arange(3, 13)
    voters = labels[cdist(x, x).argsort(axis=1)[:, 1:11]]
    vote = neighbour_vote(labels, x)
    expected = [np.bincount(row, weights / weights.sum(), 3) for row in voters]
    np.testing.assert_allclose(vote.shares, expected, atol=1e-6)
    assert f1(vote.flagged, labels != truth) > 0.9
