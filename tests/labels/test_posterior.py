import numpy as np
import pytest
from cleanlab.filter import find_label_issues
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize
from synthetic import blobs, draw, f1, scatter

from trueup import InputError
from trueup.labels import anchor_transition, denoised_probs, find_label_errors

LOPSIDED = np.array([[0.7, 0.3, 0.0], [0.0, 0.9, 0.1], [0.0, 0.0, 1.0]])


def test_an_asymmetric_transition_matrix_is_recovered_the_right_way_round():
    x, truth = blobs(6000)
    labels = draw(LOPSIDED[truth])
    probs = denoised_probs(labels, x)
    errors = find_label_errors(labels, probs)
    np.testing.assert_allclose(anchor_transition(labels, probs), LOPSIDED, atol=0.035)
    np.testing.assert_allclose(errors.transition, LOPSIDED, atol=0.025)
    assert errors.noise_rate == pytest.approx(np.mean(labels != truth), abs=0.005)
    assert np.mean(errors.suggested == truth) > 0.995


def test_scores_match_bayes_rule_on_a_known_model():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=20_000)
    x = (3 * (truth - 0.5) + random.normal(size=20_000))[:, None]
    labels = scatter(truth, 0.15)
    positive = 1 / (1 + np.exp(-3 * x[:, 0]))
    own = np.where(labels == 1, positive, 1 - positive)
    exact = (1 - own) * 0.15 / ((1 - own) * 0.15 + own * 0.85)
    scores = find_label_errors(labels, denoised_probs(labels, x), tilt=0).scores
    assert np.abs(scores - exact).mean() < 0.01


@pytest.mark.parametrize(("classes", "apart"), [(2, 1.0), (2, 2.0), (5, 2.0), (10, 3.0)])
def test_overlap_is_not_error(classes, apart):
    x, labels = blobs(5000, classes, apart=apart)
    errors = find_label_errors(labels, denoised_probs(labels, x))
    assert np.mean(errors.predicted != labels) > 0.12
    assert errors.flagged.mean() < 0.01


def test_errors_are_still_found_among_overlapping_classes():
    x, truth = blobs(5000, 10, apart=3.5)
    labels = scatter(truth, 0.2)
    errors = find_label_errors(labels, denoised_probs(labels, x))
    assert errors.noise_rate == pytest.approx(0.2, abs=0.04)
    assert f1(errors.flagged, labels != truth) > 0.75


def test_it_beats_cleanlab_on_real_digits_with_look_alike_errors():
    x, truth = load_digits(return_X_y=True)
    labels = draw((0.75 * np.eye(10) + 0.25 * np.eye(10)[[6, 7, 3, 8, 9, 6, 5, 1, 3, 4]])[truth])
    peer = cross_val_predict(
        LogisticRegression(C=10, max_iter=500), normalize(x), labels, method="predict_proba"
    )
    ours = f1(find_label_errors(labels, denoised_probs(labels, x)).flagged, labels != truth)
    assert ours > 0.9
    assert ours > f1(find_label_issues(labels, peer, n_jobs=1), labels != truth) + 0.05


@given(st.integers(0, 1000), st.integers(2, 6), st.integers(4, 200), st.booleans())
def test_any_probabilities_give_a_coherent_verdict(seed, classes, rows, hard):
    random = np.random.default_rng(seed)
    probs = random.dirichlet(np.full(classes, 0.3), rows)
    probs = np.eye(classes)[probs.argmax(axis=1)] if hard else probs
    labels = draw(0.8 * probs + 0.2 / classes, seed)
    errors = find_label_errors(labels, probs)
    assert ((errors.scores >= 0) & (errors.scores <= 1)).all()
    np.testing.assert_allclose(errors.transition.sum(axis=1), 1, atol=1e-4)
    np.testing.assert_array_equal(errors.suggested != labels, errors.flagged)


@pytest.mark.parametrize(
    ("labels", "probs", "cause"),
    [
        (["a", "b"], np.eye(2), "class numbers"),
        ([0, 1, 1], np.eye(2), "3 rows"),
        ([0, 2], np.eye(2), "3 classes"),
        ([0, 1], [[np.nan, 1], [0, 1]], "NaN"),
        ([0, 1], [[-3.0, 1], [0, 1]], "logits"),
    ],
)
def test_bad_arrays_are_refused(labels, probs, cause):
    with pytest.raises(InputError, match=cause):
        find_label_errors(labels, probs)
