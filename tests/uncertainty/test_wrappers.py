"""The parts of a network's uncertainty, against closed forms and planted noise."""

import copy

import numpy as np
import pytest
import torch
from scipy.stats import entropy
from torch import nn

from trueup import InputError
from trueup.models.networks import mlp
from trueup.shift.generalisation import JTT
from trueup.uncertainty import (
    ConformalSets,
    Density,
    Dropout,
    Ensemble,
    MeanVariance,
    Reconstruction,
)

X = np.random.default_rng(1).normal(size=(600, 3)).astype(np.float32)
QUICK = {"epochs": 25, "learning_rate": 0.01}


@pytest.fixture(autouse=True)
def random():
    torch.manual_seed(0)
    return np.random.default_rng(0)


def test_constant_heads_find_the_mean_and_variance_of_each_output(random):
    y, zeros = random.normal([1, -2], [0.1, 3], (50, 2)), np.zeros((50, 1), np.float32)
    wrapper = MeanVariance(nn.Linear(1, 2), regression=True)
    found = wrapper.fit(zeros, y, epochs=400, learning_rate=0.03).estimate(zeros[:1])
    np.testing.assert_allclose(found.prediction[0], y.mean(axis=0), atol=0.02)
    np.testing.assert_allclose(found.noise[0], y.var(axis=0), rtol=0.03)
    assert np.isnan(found.model).all()


def test_a_regressor_tells_noisy_rows_from_unseen_ones(random):
    x = random.uniform(-1, 1, (800, 1)).astype(np.float32)
    y = np.sin(3 * x[:, 0]) + random.normal(0, np.where(x[:, 0] > 0, 0.5, 0.1))
    network = mlp(1, 1, hidden=32, dropout=0)
    before = copy.deepcopy(network.state_dict())
    ensemble = Ensemble(MeanVariance(network, regression=True), 3)
    ensemble.fit(x, y, epochs=40, batch_size=64, learning_rate=0.02)
    found = ensemble.estimate(np.float32([[-0.5], [0.5], [5]]))
    np.testing.assert_allclose(found.noise[:2] ** 0.5, [0.1, 0.5], atol=0.07)
    assert found.model[2] > 20 * found.model[:2].max()
    np.testing.assert_allclose(found.total, found.noise + found.model)
    torch.testing.assert_close(network.state_dict(), before)


@pytest.mark.parametrize("wrap", [lambda net: Ensemble(net, 2), Dropout, MeanVariance])
def test_a_classifiers_noise_is_the_entropy_of_its_labels(wrap, random):
    y = np.where(X[:, 0] > 0, random.integers(2, size=600), 0)
    wrapper = wrap(mlp(3, 1, hidden=16, dropout=0)).fit(X, y, **QUICK)
    found = wrapper.estimate(np.float32([[-1.5, 0, 0], [1, 0, 0]]))
    np.testing.assert_allclose(found.noise, [0, np.log(2)], atol=0.08)
    np.testing.assert_allclose(found.total, entropy(found.prediction, axis=1), atol=1e-6)


def test_disagreement_is_the_mutual_information_and_twins_have_none():
    members = [nn.Linear(3, 4), nn.Sequential(nn.Linear(3, 4), nn.Softmax(1))]
    with torch.no_grad():
        probs = np.stack([members[0](torch.tensor(X)).softmax(1), members[1](torch.tensor(X))])
    expected = entropy(probs, probs.mean(axis=0), axis=2).mean(axis=0)
    np.testing.assert_allclose(Ensemble(members).estimate(X).model, expected, atol=1e-6)
    assert Ensemble(members[:1] * 2).estimate(X).model.max() < 1e-12


def test_dropout_gives_a_linear_output_its_known_variance():
    layer = nn.Linear(3, 1)
    found = Dropout(layer, 0.2, passes=3000, regression=True).estimate(X[:4])
    expected = 0.2 / 0.8 * ((X[:4] * layer.weight.detach().numpy()) ** 2).sum(axis=1)
    np.testing.assert_allclose(found.model, expected, rtol=0.12)
    assert not hasattr(layer, "dropout")


def test_dropout_leaves_batch_norm_alone_and_repeats():
    wrapper = Dropout(nn.Sequential(nn.BatchNorm1d(3), mlp(3, 2)))
    first, second = wrapper.estimate(X[:1] + 50), wrapper.estimate(X[:1] + 50)
    assert first.model == second.model > 0
    assert not wrapper.network[0].running_mean.any()


def test_dropout_reaches_into_a_transformer():
    network = nn.Sequential(
        nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), nn.Flatten(), nn.Linear(12, 2)
    )
    assert Dropout(network).estimate(torch.randn(5, 3, 4)).model.min() > 1e-5


@pytest.mark.parametrize("wrap", [lambda net: Ensemble(net, 2), Dropout, lambda net: net])
def test_a_fitted_wrapper_loads_into_a_new_one(wrap):
    fitted, new = (wrap(MeanVariance(mlp(3, 1, hidden=4), regression=True)) for _ in range(2))
    new.load_state_dict(fitted.fit(X, X[:, 0], epochs=1).state_dict())
    np.testing.assert_equal(vars(new.estimate(X[:5])), vars(fitted.estimate(X[:5])))


@pytest.mark.parametrize("kind", [Density, lambda: Reconstruction(latents=2, epochs=5)])
def test_surprise_is_in_nats_and_keeps_rising(kind, random):
    points = 1000 * random.normal(size=(3000, 2)) @ random.normal(size=(2, 8))
    points += random.normal(0, 100, points.shape)
    score = kind().fit(points[:1000].repeat(2, axis=0))  # copies must not vouch for each other
    assert np.mean(score.surprise(points[1000:]) > 2) == pytest.approx(np.exp(-2), abs=0.06)
    near, far = score.surprise(np.outer([1e4, 1e5], np.ones(8)))
    assert 6 < near < far


def test_a_networks_features_ignore_what_it_does():
    network = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 1))
    network[0].weight.data[:, 2] = 0
    ignored, noticed = Density(network).fit(X).surprise(np.float32([[0, 0, 50], [50, 0, 0]]))
    assert ignored < 2 < 8 < noticed


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: MeanVariance(nn.Linear(3, 1)).estimate(X), "must be fitted"),
        (lambda: Ensemble(nn.Linear(3, 1)).estimate(X), "must be fitted"),
        (lambda: Density().surprise(X), "must be fitted"),
        (lambda: ConformalSets().predict([0.5]), "must be fitted"),
        (lambda: Dropout(mlp(3, 1), regression=True).fit(X, X[:, 0], [JTT()]), "for classifiers"),
        (lambda: Ensemble(nn.Linear(3, 1), 1), "two members"),
        (lambda: Ensemble(Dropout(nn.Linear(3, 1))), "can be wrapped"),
        (lambda: Dropout(nn.Linear(3, 2), regression=True).fit(X, X[:, 0]), "needs 2 finite"),
        (lambda: Dropout(nn.Linear(2, 2)).estimate(X), "fails on inputs"),
        (lambda: Density().fit(X[:10]), "50 distinct"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
