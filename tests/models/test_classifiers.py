import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from synthetic import blobs

from trueup.models.boosting import boosted_probs
from trueup.models.linear import CrossFitHead
from trueup.models.vectors import VectorScaler
from trueup.numerics.folds import assign_folds


@pytest.mark.parametrize("dimensions", [10, 700])
def test_the_head_without_noise_is_logistic_regression(dimensions):
    x, labels = blobs(600, dimensions=dimensions, apart=2.5)
    folds = assign_folds(labels)
    head = CrossFitHead(x * 1e3 + 50, labels, folds)
    probs = [head.fit_predict(np.eye(3)) for _ in range(3)][-1]
    scaled = (x - x.mean(axis=0)) / x.var(axis=0).sum() ** 0.5
    peer = LogisticRegression(C=1 / head.penalty, tol=1e-8)
    expected = cross_val_predict(
        peer, scaled, labels, cv=PredefinedSplit(folds), method="predict_proba"
    )
    np.testing.assert_allclose(probs, expected, atol=0.01)


def test_neither_model_sees_the_label_that_it_scores():
    random = np.random.default_rng(0)
    x, labels = random.normal(size=(400, 300)), random.integers(2, size=400)
    folds = assign_folds(labels)
    for probs in (
        CrossFitHead(x, labels, folds).fit_predict(np.eye(2)),
        boosted_probs(x, labels, folds),
    ):
        assert np.mean(probs.argmax(axis=1) == labels) < 0.6


def test_trees_learn_an_interaction_with_a_category():
    random = np.random.default_rng(0)
    x = np.column_stack([random.integers(6, size=1500), random.normal(size=1500)])
    labels = ((x[:, 0] % 2 == 0) ^ (x[:, 1] > 0.3)).astype(int)
    probs = boosted_probs(x, labels, assign_folds(labels), categorical=[0])
    assert np.mean(probs.argmax(axis=1) == labels) > 0.97


def test_scaling_keeps_geometry_but_tames_mixed_units():
    def condition(x):
        return VectorScaler.fit(x).encode(x)

    x = blobs(500)[0]
    ratio = condition(x * 1e-12).std(axis=0) / x.std(axis=0)
    np.testing.assert_allclose(ratio, ratio[0], rtol=1e-4)
    spread = condition(x * np.logspace(-6, 6, 10)).std(axis=0)
    assert spread.max() / spread.min() < 18
