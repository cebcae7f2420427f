"""Calibration, deferral and conformal prediction, on arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss, log_loss
from synthetic import draw

from trueup import InputError
from trueup.labels.unbiased import unbiased_labels
from trueup.uncertainty import (
    ConformalIntervals,
    ConformalSets,
    Reliability,
    at_coverage,
    class_thresholds,
    deferral_curve,
    fit_sharpness,
    measure_calibration,
)


def calibrated(rows, classes=3, seed=0, lean=0.0):
    logits = 2 * np.random.default_rng(seed).normal(size=(rows, classes))
    logits[:, 0] += lean
    probs = softmax(logits, axis=1)
    return probs, draw(probs, seed + 1000)


def test_the_measures_are_scikit_learns():
    probs, labels = calibrated(1000, 2)
    found = measure_calibration(probs, labels, bins=10)
    right = probs.argmax(axis=1) == labels
    accuracy, confidence = calibration_curve(right, probs.max(1), n_bins=10, strategy="quantile")
    np.testing.assert_allclose(found.overall.accuracy, accuracy)
    assert found.overall.error == pytest.approx(abs(accuracy - confidence).mean())
    assert found.log_loss == pytest.approx(log_loss(labels, probs))
    assert found.brier == pytest.approx(2 * brier_score_loss(labels, probs[:, 1]))


def test_calibrated_probabilities_have_even_p_values_and_the_error_of_chance():
    found = [measure_calibration(*calibrated(400, seed=seed)).by_class for seed in range(100)]
    assert 0.4 < np.mean([each.p_value for each in found]) < 0.62
    assert np.mean([each.error / each.chance for each in found]) == pytest.approx(1, abs=0.08)


def test_a_lean_to_one_class_shows_only_by_class():
    probs, labels = calibrated(20_000, 2)
    found = measure_calibration(softmax(np.log(probs) + np.array([0, 0.5]), axis=1), labels)
    assert found.overall.excess < 0.01 < 0.04 < found.by_class.excess


def test_equal_confidences_share_a_bin_whatever_their_order():
    confidence, right = (
        np.repeat([0.5, 0.9], 500),
        np.arange(1000) % 500 < np.repeat([250, 450], 500),
    )
    found = Reliability.of(confidence, right, bins=7)
    assert (found.rows.tolist(), found.error) == ([500, 500], pytest.approx(0))


def test_weighted_rows_count_as_copies_in_the_temperature():
    probs, labels = calibrated(600)
    logits, one_hot, weights = np.log(probs) * 3, np.eye(3)[labels], np.tile([0, 2], 300)
    rows = np.repeat(np.arange(600), weights)
    found = fit_sharpness(logits, one_hot, weights)
    assert found == pytest.approx(fit_sharpness(logits[rows], one_hot[rows]))
    assert found == pytest.approx(1 / 3, rel=0.2)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), min_size=1), st.floats(0, 1))
def test_deferral_is_the_mean_of_the_rows_that_are_kept(rows, share):
    right, doubts = np.array(rows).T
    curve = deferral_curve(right, doubts)
    at = curve.at(share)
    kept = doubts <= curve.thresholds[at]
    assert curve.scores[at] == pytest.approx(right[kept].mean())
    assert curve.deferred[at] == pytest.approx(1 - kept.mean())
    assert curve.deferred[at] <= share + 1e-9
    assert curve.area == pytest.approx(np.mean([right[doubts <= d].mean() for d in doubts]))


@pytest.mark.parametrize("score", ["probability", "adaptive"])
def test_leaving_each_row_out_covers_exactly_the_promised_number(score):
    probs, _ = calibrated(40)
    labels, covered = probs.argsort(axis=1)[:, 1], 0  # so that no scores tie
    for row in range(40):
        others = np.delete(probs, row, 0), np.delete(labels, row)
        covered += ConformalSets(score=score).fit(*others).predict(probs[[row]])[0, labels[row]]
    assert covered == 36


def test_sets_cover_each_class_and_group_where_plain_ones_do_not():
    probs, labels = calibrated(40_000, lean=3)
    groups = np.where(np.arange(40_000) % 10, "known", None)
    strange = groups != "known"
    probs[strange] = probs[strange, ::-1]
    old, new = slice(20_000), slice(20_000, None)

    def coverage(by, sets, groups=(None, None)):
        held = sets.fit(probs[old], labels[old], groups[0]).predict(probs[new], groups[1])
        return np.bincount(by[new], held[np.arange(20_000), labels[new]]) / np.bincount(by[new])

    assert coverage(strange, ConformalSets()).min() < 0.7
    assert coverage(labels, ConformalSets()).min() < 0.87
    for found in (
        coverage(labels, ConformalSets(per_class=True)),
        coverage(strange, ConformalSets(), (groups[old], groups[new])),
    ):
        np.testing.assert_allclose(found, 0.9, atol=0.025)


def test_a_tiny_or_new_group_rules_nothing_out():
    probs, groups = np.full(17, 0.99), ["eight"] * 8 + ["nine"] * 9
    sets = ConformalSets().fit(probs, np.ones(17), groups)
    assert sets.predict(probs[:3], ["eight", "nine", "new"]).sum(axis=1).tolist() == [2, 1, 2]
    intervals = ConformalIntervals().fit(np.zeros(17), np.arange(17), groups)
    assert intervals.predict([0, 0, 0], ["eight", "nine", 7])[:, 1].tolist() == [np.inf, 16, np.inf]


def test_intervals_follow_the_spread():
    random = np.random.default_rng(0)
    spread = random.uniform(0.1, 5, 5000)
    intervals = ConformalIntervals(0.95).fit(
        spread, spread + random.normal(0, spread), spread=spread
    )
    np.testing.assert_allclose(intervals.predict([0], spread=[10]), [[-19.6, 19.6]], rtol=0.04)


def test_class_thresholds_are_the_conformal_ones_and_see_through_noise():
    probs, truth = calibrated(20_000, lean=2)
    clean = at_coverage(class_thresholds(probs, np.eye(3)[truth]), 0.9)
    np.testing.assert_allclose(clean, -ConformalSets(per_class=True).fit(probs, truth).bounds_[0])
    transition = 0.7 * np.eye(3) + 0.1
    estimates = unbiased_labels(draw(transition[truth], 5), transition)
    noisy = at_coverage(class_thresholds(probs, estimates), 0.9)
    covered = np.bincount(truth, probs[np.arange(20_000), truth] >= noisy[truth]) / np.bincount(
        truth
    )
    assert ((covered > 0.89) & (covered < 0.96)).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: measure_calibration([[2, -1]], [0]), "from 0 to 1"),
        (lambda: measure_calibration([[np.nan, 1]], [0]), "from 0 to 1"),
        (lambda: measure_calibration([0.5], ["cat"]), "class number"),
        (lambda: deferral_curve([1, 0], [0.5]), "each row"),
        (lambda: ConformalSets(90), "between 0 and 1"),
        (lambda: ConformalSets().fit([0.5], [1], ["a"]).predict([0.5]), "both"),
        (lambda: ConformalIntervals().fit([1, 2], [1]), "actual"),
        (lambda: ConformalIntervals().fit([1], [1], spread=[0]), "above 0"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_sharpness_takes_class_numbers():
    random = np.random.default_rng(0)
    logits = random.normal(size=(4000, 3))
    labels = (2 * logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_sharpness(logits, labels) == pytest.approx(2, abs=0.15)
