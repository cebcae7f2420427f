import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics
from synthetic import draw

from trueup.labels.unbiased import unbiased_labels
from trueup.numerics.metrics import paired_scores
from trueup.uncertainty import alarm_threshold, fit_sharpness, set_thresholds

RANDOM = np.random.default_rng(0)
LOGITS = 2 * RANDOM.normal(size=(20_000, 3)) + [1, 0, -1]
PROBS = softmax(LOGITS, axis=1)
TRUTH = draw(PROBS)
T = np.array([[0.7, 0.3, 0.0], [0.0, 0.8, 0.2], [0.1, 0.0, 0.9]])
NOISY = draw(T[TRUTH], seed=1)
GUESSES = [draw(PROBS, seed=2), PROBS.argmax(axis=1)]


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("accuracy", metrics.accuracy_score),
        ("balanced-accuracy", metrics.balanced_accuracy_score),
        ("macro-f1", lambda y, guess: metrics.f1_score(y, guess, average="macro")),
    ],
)
def test_metrics_match_scikit_learn_and_are_recovered_from_noisy_labels(name, oracle):
    expected = [oracle(TRUTH, guess) for guess in GUESSES]
    np.testing.assert_allclose(paired_scores(name, np.eye(3)[TRUTH], GUESSES)[0], expected)
    np.testing.assert_allclose(
        paired_scores(name, unbiased_labels(NOISY, T), GUESSES)[0], expected, atol=0.012
    )


def test_the_interval_is_that_of_a_paired_difference():
    differences = (GUESSES[1] == TRUTH).astype(int) - (GUESSES[0] == TRUTH)
    margins = paired_scores("accuracy", np.eye(3)[TRUTH], GUESSES)[1]
    np.testing.assert_allclose(margins, [0, 1.96 * differences.std() / 20_000**0.5], rtol=0.15)


def test_a_singular_matrix_still_gives_bounded_labels():
    assert np.abs(unbiased_labels(NOISY, np.full((3, 3), 1 / 3))).max() <= 5


def test_the_temperature_is_recovered_from_noisy_labels():
    assert fit_sharpness(LOGITS / 3, T.T[NOISY]) == pytest.approx(3, rel=0.06)


def test_set_thresholds_are_split_conformal_and_allow_for_noise():
    own = np.sort(PROBS[np.arange(99), TRUTH[:99]])
    assert set_thresholds(PROBS[:99], np.eye(3)[TRUTH[:99]])[[900, 990, 995]].tolist() == [
        own[9],
        own[0],
        0,
    ]
    least = set_thresholds(PROBS, unbiased_labels(NOISY, T))[900]
    assert 0.9 <= np.mean(PROBS[np.arange(20_000), TRUTH] >= least) < 0.92


def test_the_alarm_threshold_is_the_conformal_rank():
    assert alarm_threshold(np.arange(1.0, 100), 0.05) == 95
    assert alarm_threshold(np.arange(18.0), 0.05) == np.inf
