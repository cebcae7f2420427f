"""Watermarking against a descent written out by hand, and for its effect."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from torch import nn

from trueup import InputError
from trueup.models.networks import mlp
from trueup.ood import Detector
from trueup.ood.watermark import Watermarked, watermark
from trueup.training import train

X, Y = (torch.tensor(part) for part in load_digits(return_X_y=True))
X = X.float()[:, None] / 16  # one channel


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), *mlp(64, 10, hidden=32))
    train(network, (X[::2], Y[::2]), epochs=15, learning_rate=0.01)
    return network.eval()


@pytest.mark.parametrize("radius", [0, 1])
@pytest.mark.parametrize("form", ["softmax", "energy"])
def test_a_step_follows_the_sign_of_the_papers_gradient(network, form, radius):
    x, y = X[:100], Y[:100]
    spread = x.std(correction=0)

    def gradient(standard):
        standard = standard.clone().requires_grad_()
        known, blank = network(x + spread * standard), network(x.mean() + spread * standard[None])
        if form == "softmax":
            extra = -blank.log_softmax(dim=1).mean()
        else:
            extra = (-0.2 * known).exp().mean() + (0.7 * blank).exp().mean()
        return torch.autograd.grad(nn.functional.cross_entropy(known, y) + 2 * extra, standard)[0]

    first = gradient(torch.zeros(1, 64))
    expected = -0.01 * spread * gradient(radius * first / first.norm()).sign()
    marked = watermark(network, x, y, form=form, noise=0, strength=2, radius=radius, epochs=1)
    torch.testing.assert_close(marked.pattern, expected)


def test_a_blank_watermark_changes_nothing(network):
    assert Watermarked(network, torch.zeros(1, 64))(X).equal(network(X))


@pytest.mark.parametrize("score", ["energy", "knn", "odin"])
def test_a_detector_scores_the_marked_inputs(network, score):
    marked = watermark(network, X[:200], Y[:200], epochs=1)
    ours = Detector(marked, score=score).fit(X[::2], Y[::2]).scores(X[1::2])
    shifted = X + marked.pattern
    expected = Detector(network, score=score).fit(shifted[::2], Y[::2]).scores(shifted[1::2])
    np.testing.assert_allclose(ours, expected, rtol=1e-3)


def test_the_network_is_left_as_it_was():
    network = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(64), nn.Linear(64, 10))
    network(X).sum().backward()
    state = {name: value.clone() for name, value in network.state_dict().items()}
    gradient = network[2].weight.grad.clone()
    watermark(network, X.numpy(), Y.numpy(), epochs=1)
    assert all(value.equal(state[name]) for name, value in network.state_dict().items())
    assert network[2].weight.grad.equal(gradient)
    assert network[1].training
    assert network[2].weight.requires_grad


@pytest.mark.parametrize("form", ["softmax", "energy"])
def test_it_helps_its_score_tell_noise_from_digits(network, form):
    torch.manual_seed(1)
    inputs = torch.cat([X[1::2], X.mean() + X.std() * torch.randn(500, 1, 64)])

    def auroc(scorer):
        logits = scorer(inputs).detach().double()
        sureness = logits.logsumexp(1) if form == "energy" else logits.log_softmax(1).amax(1)
        return roc_auc_score(np.arange(len(inputs)) >= len(X[1::2]), -sureness)

    marked = watermark(network, X[::2], Y[::2], form=form, strength=3, epochs=30)
    assert auroc(marked) > auroc(network) + 0.02


def test_the_pattern_follows_the_units_of_the_inputs():
    torch.manual_seed(0)
    plain, scaled = nn.Linear(64, 10), nn.Linear(64, 10)
    scaled.load_state_dict({"weight": plain.weight / 64, "bias": plain.bias})
    small, large = (
        watermark(net, X[:, 0] * unit, Y, epochs=1).pattern
        for net, unit in [(plain, 1), (scaled, 64)]
    )
    torch.testing.assert_close(large, 64 * small)


def test_huge_logits_do_not_overflow_the_energy_form():
    layer = nn.Linear(64, 10)
    layer.weight.data *= 1000
    pattern = watermark(layer, X[:, 0], Y, form="energy", epochs=1).pattern
    assert pattern.isfinite().all()
    assert pattern.any()


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (X, {"form": "enrgy"}, "Did you mean 'energy'"),
        (X, {"noise": -1}, "at least 0"),
        (X.byte(), {}, "must be floats"),
        (X[:5], {}, "one label for each input"),
    ],
)
def test_bad_input_is_named(network, inputs, options, message):
    with pytest.raises(InputError, match=message):
        watermark(network, inputs, Y, **options)


def test_a_last_softmax_and_half_precision_change_little(network):
    squashed, half = nn.Sequential(network, nn.Softmax(1)), deepcopy(network).bfloat16()
    plain, same, close = (
        watermark(model, X[:100], Y[:100], epochs=1) for model in (network, squashed, half)
    )
    assert same.pattern.equal(plain.pattern)
    assert (close.pattern == plain.pattern).float().mean() > 0.8
    assert np.isfinite(Detector(close, "energy").scores(X)).all()
