import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.linear_model import LinearRegression
from synthetic import blobs, draw

from trueup import shift
from trueup.errors import InputError
from trueup.shift.priors import Calibration

WEIGHTS = [shift.classifier_weights, shift.ulsif_weights, shift.kliep_weights]


def gaussian_classes(rows, priors, seed):
    """Labels, and their true posterior under equal shares."""
    random = np.random.default_rng(seed)
    labels = random.choice(len(priors), rows, p=priors)
    x = 2 * np.eye(len(priors))[labels] + random.normal(size=(rows, len(priors)))
    return labels, softmax(2 * x, axis=1)


@pytest.mark.parametrize("estimate", WEIGHTS)
def test_weights_match_the_ratio_of_two_gaussians(estimate):
    source, target = np.random.default_rng(0).normal([[0], [0.7]], size=(2, 1500))
    weights, truth = estimate(source, target), np.exp(0.7 * source - 0.7**2 / 2)
    assert weights.mean() == pytest.approx(1)
    assert np.median(np.abs(weights / truth - 1)) < 0.12
    assert shift.effective_rows(weights) / 1500 == pytest.approx(np.exp(-(0.7**2)), abs=0.1)


@pytest.mark.parametrize("estimate", WEIGHTS)
def test_weights_are_refused_without_overlap(estimate):
    source, target = np.random.default_rng(0).normal([[0], [8]], size=(2, 200))
    with pytest.raises(shift.NoOverlapError, match=r"only [01]% of the new rows lie among the old"):
        estimate(source, target)


def test_weights_of_a_frame_help_a_regressor():
    random = np.random.default_rng(0)
    old, new = random.normal(0, 1, 1000), random.normal(1, 0.5, 1000)
    frames = [pd.DataFrame({"x": x, "site": random.choice(["a", "b"], 1000)}) for x in (old, new)]
    plain, weighted = (
        LinearRegression().fit(old[:, None], old**2, weights).score(new[:, None], new**2)
        for weights in (None, shift.classifier_weights(frames[0], frames[1][["site", "x"]]))
    )
    assert plain < 0.1
    assert weighted > 0.8


def test_em_finds_the_peak_of_the_likelihood():
    _, probs = gaussian_classes(500, [0.8, 0.2], 0)
    peak = minimize_scalar(lambda q: -np.log(probs @ [q, 1 - q]).sum(), bounds=(0, 1)).x
    assert shift.em_priors(probs, [0.5, 0.5])[0] == pytest.approx(peak, abs=1e-4)
    assert shift.em_priors(probs, probs.mean(axis=0)) == pytest.approx(probs.mean(axis=0))


def test_bbse_is_exact_on_exact_counts_and_refuses_a_singular_matrix():
    labels, predicted = np.repeat([0, 1], 10), np.repeat([0, 1, 0, 1], [9, 1, 2, 8])
    new = np.repeat([0, 1], [41, 59])  # 0.9 * 0.3 + 0.2 * 0.7
    assert shift.bbse_priors(labels, predicted, new) == pytest.approx([0.3, 0.7])
    with pytest.raises(InputError, match="singular"):
        shift.bbse_priors(labels, np.zeros(20, int), new)


@given(st.integers(0, 10_000), st.integers(2, 6))
def test_adjusting_priors_undoes_itself_and_the_floor_is_under_their_distance(seed, classes):
    old, new, *probs = np.random.default_rng(seed).dirichlet(np.ones(classes), 7)
    there = shift.adjust_probs(probs, old, new)
    assert shift.adjust_probs(there, new, old) == pytest.approx(np.array(probs))
    assert 0 <= shift.invariance_floor(old, new) <= np.abs(old - new).sum() / 2


def test_calibration_recovers_a_temperature_and_biases():
    logits = np.random.default_rng(0).normal(size=(20_000, 3))
    found = Calibration.fit(logits, draw(softmax(2 * logits + [1, 0, -1], axis=1)))
    assert found.sharpness == pytest.approx(2, abs=0.06)
    assert found.biases - found.biases[1] == pytest.approx([1, 0, -1], abs=0.08)


@given(st.integers(0, 10_000), st.integers(1, 3))
def test_atc_gives_the_true_accuracy_on_the_source_even_with_ties(seed, digits):
    random = np.random.default_rng(seed)
    chance = random.random(40).round(digits)
    probs, labels = np.column_stack([chance, 1 - chance]), random.integers(0, 2, 40)
    accuracy = np.mean(probs.argmax(axis=1) == labels)
    assert shift.atc_accuracy(probs, labels, probs) == pytest.approx(accuracy)


def test_estimates_follow_a_shift_towards_hard_rows():
    labels, probs = gaussian_classes(20_000, [0.5, 0.5], 0)
    hard = np.random.default_rng(1).random(20_000) < 2.2 * (1 - probs.max(axis=1))
    truth = np.mean(probs[hard].argmax(axis=1) == labels[hard])
    oversure = softmax(3 * np.log(probs), axis=1)
    assert truth < 0.8
    estimate = shift.confidence_accuracy(oversure, labels, oversure[hard])
    assert estimate == pytest.approx(truth, abs=0.02)
    assert shift.atc_accuracy(oversure, labels, oversure[hard]) < 0.8


def test_the_estimate_allows_for_new_class_shares():
    old, new = [0.9, 0.1], [0.2, 0.8]
    (labels, ours), (truth, theirs) = gaussian_classes(9000, old, 0), gaussian_classes(9000, new, 1)
    ours, theirs = (shift.adjust_probs(probs, [1, 1], old) for probs in (ours, theirs))
    estimate = shift.confidence_accuracy(ours, labels, theirs, class_ratios=np.divide(new, old))
    assert estimate == pytest.approx(np.mean(theirs.argmax(axis=1) == truth), abs=0.025)


@given(st.integers(0, 10_000))
def test_alignments_match_the_moments(seed):
    random = np.random.default_rng(seed)
    old, new = random.normal(size=(2, 60, 3)) @ (np.eye(3) + 0.2 * random.random((2, 3, 3)))
    new = new * [1, 30, 0.1] + 5
    assert np.cov(shift.coral(old, new, ridge=0)(old).T) == pytest.approx(np.cov(new.T), abs=1e-2)
    moved = shift.match_moments(old, new)(old)
    assert moved.mean(axis=0) == pytest.approx(new.mean(axis=0), abs=1e-4)
    assert moved.std(axis=0) == pytest.approx(new.std(axis=0), rel=1e-4)


@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("rates", [(1, 1, 1), (1, 0.3, 0.1)])
def test_self_training_follows_moved_classes_whatever_their_shares(width, rates):
    (x, y), random = blobs(1500, dimensions=width, apart=6), np.random.default_rng(0)
    new = 600 + np.flatnonzero(random.random(900) < np.take(rates, y[600:]))
    moved = x[new] * random.uniform(0.7, 1.5, width) + random.normal(0, 5, width)
    found = shift.self_train(x[:600], np.array(list("abc"))[y[:600]], moved)
    assert np.mean(found.labels == np.array(list("abc"))[y[new]]) > 0.95
    assert found.shares == pytest.approx(np.bincount(y[new]) / len(new), abs=0.03)
    assert found.clustering > 0.3


def test_one_cloud_shows_no_clusters_and_constant_rows_do_not_break():
    old, new = np.random.default_rng(0).normal(size=(2, 500, 4))
    assert shift.self_train(old, old[:, 0] > 0, new + 2).clustering < 0.02
    assert shift.self_train(old, old[:, 0] > 0, np.ones((20, 4))).clustering == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: shift.em_priors(x, [1, 1]), "summing to 1"),
        (lambda x: shift.em_priors(np.full((3, 2), 0.5), [1, 1, 1]), "3 priors for 2 classes"),
        (lambda x: shift.invariance_floor([1, 1], [1, 1, 1]), "the same classes"),
        (lambda x: shift.atc_accuracy(np.eye(2), [0, 2], np.eye(2)), "from 0 to 1"),
        (lambda x: shift.coral(x, x[:, :1]), "shape"),
        (lambda x: shift.self_train(x, np.zeros(20), x), "only one class"),
        (lambda x: shift.self_train(x, [0, 1], x), "one label for each of the 20"),
        (lambda x: shift.classifier_weights(x, pd.DataFrame(x)), "two frames, or as two arrays"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call(np.random.default_rng(0).normal(size=(20, 2)))


def test_an_alignment_names_a_wrong_shape():
    x = np.random.default_rng(0).normal(size=(50, 4))
    with pytest.raises(InputError, match="4 numbers a row, not 2"):
        shift.match_moments(x, x)(x[:, :2])
    with pytest.raises(InputError, match="one weight for each"):
        shift.match_moments(x, x, weights=[1, 2])
