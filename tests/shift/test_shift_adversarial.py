import numpy as np
import pytest
import torch
from torch import nn

from trueup.errors import InputError
from trueup.shift.adversarial import DANN, RUDA, ramp, reverse_gradient
from trueup.training import train


def domains(share, move):
    """Two of the eight columns move in the target, where ``share`` of the rows are of class 1."""
    random = np.random.default_rng(0)
    old, new = random.random(500) < 0.5, random.random(500) < share
    source, target = (random.normal(2.0 * y[:, None] - 1, size=(500, 8)) for y in (old, new))
    target[:, :2] += move
    return (source, old.astype(int)), torch.tensor(target).float(), torch.tensor(new)


def trained(data, methods, epochs=20):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(8, 4), nn.Linear(4, 2))
    train(network, data, methods, epochs=epochs, batch_size=50, learning_rate=0.01)
    return network


def accuracy(network, x, y):
    return (network(x).argmax(dim=1) == y).float().mean().item()


def test_the_reversal_is_the_identity_forwards():
    x = torch.randn(5, requires_grad=True)
    (reversed_ := reverse_gradient(x, 0.3)).sum().backward()
    assert torch.equal(reversed_, x)
    assert x.grad.tolist() == pytest.approx([-0.3] * 5)
    assert (ramp(0), ramp(1)) == pytest.approx((0, 1), abs=1e-4)


def test_without_strength_dann_is_plain_training():
    data, target, _ = domains(0.5, 8)
    plain, idle = trained(data, [], 2), trained(data, [DANN(target, strength=0)], 2)
    assert torch.allclose(plain(target), idle(target), atol=1e-4)


@pytest.mark.parametrize("method", [DANN, RUDA])
def test_the_network_learns_to_ignore_the_columns_that_moved(method):
    data, target, truth = domains(0.5, 8)
    assert accuracy(trained(data, [], 5), target, truth) < 0.65
    assert accuracy(trained(data, [method(target)]), target, truth) > 0.95


def test_the_weights_of_ruda_find_the_class_ratios():
    (source, labels), target, _ = domains(0.85, 0)
    weights = torch.zeros(500)

    class Watched(RUDA):
        def weigh(self, losses, batch, run):
            weights[batch.rows] = (found := super().weigh(losses, batch, run))[0]
            return found

    trained((source, labels), [Watched(target)])
    by_class = [weights[labels == label].mean().item() for label in (0, 1)]
    assert by_class == pytest.approx([0.15 / 0.5, 0.85 / 0.5], rel=0.25)


def test_bad_options_are_named():
    data, target, _ = domains(0.5, 8)
    with pytest.raises(InputError, match="strength"):
        DANN(target, strength=-1)
    with pytest.raises(InputError, match=r"new rows has shape \(1,\)"):
        trained(data, [RUDA(target[:, :1])], 1)
