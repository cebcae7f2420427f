import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

from trueup import InputError
from trueup.models.penultimate import penultimate_features
from trueup.numerics.two_sample import mmd
from trueup.robustness import PGD, sammd
from trueup.robustness.sammd import SemanticKernel, Whitening, sammd_test
from trueup.training import train


def normal(rows, width=6, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, width))


def unwhitened(width):
    return Whitening(np.eye(width), np.zeros(width))


def stored(natural, batch, **options):
    return sammd_test(None, None, features=(natural, batch), **options)


@pytest.fixture(scope="module")
def digits():
    """A network, and rows that it has not seen."""
    x, y = (torch.tensor(part) for part in load_digits(return_X_y=True))
    order = torch.randperm(len(x), generator=torch.manual_seed(0))
    x, y = x[order].float() / 16, y[order]
    net = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    train(net, (x[600:], y[600:]), epochs=15, learning_rate=0.01, device="cpu")
    return net, x[:600], y[:600]


def test_the_kernel_is_the_papers():
    (f, x), (g, z) = (np.split(normal(1, seed=seed)[0], [2]) for seed in (0, 1))
    semantic, plain = np.exp(-((f - g) ** 2).sum() / 3), np.exp(-((x - z) ** 2).sum() / 20)
    found = SemanticKernel(unwhitened(2), 3, 20, 0.1)(normal(1), normal(1, seed=1))
    assert found.item() == pytest.approx((0.9 * semantic + 0.1) * plain)


def test_whitening_gives_the_mahalanobis_length_under_a_shrunken_covariance():
    natural, move = normal(50) * [9, 5, 1, 1, 0.1, 0], normal(1, seed=1)
    covariance = np.cov(natural.T)
    shrunken = covariance / np.trace(covariance / 6) + np.eye(6)
    expected = move @ np.linalg.solve(shrunken, move.T)
    assert (Whitening.fit(natural)(move) ** 2).sum() == pytest.approx(expected.item())


@pytest.mark.parametrize("moved", [slice(0, 3), slice(3, 6)], ids=["features", "inputs"])
def test_learning_beats_the_median_widths_on_fresh_rows(moved):
    def sets(seed):
        first, second = normal(200, seed=seed), normal(200, seed=seed + 1)
        second[:, moved] *= 0.5
        return first, second

    def merit(kernel):
        found = mmd(*sets(2), kernel)
        return found.statistic / found.variance**0.5

    assert merit(SemanticKernel.learn(*sets(0), 3)) > 1.1 * merit(
        SemanticKernel(unwhitened(3), 4, 4, 0)
    )


def test_every_row_is_tested_by_a_kernel_that_has_not_seen_it(monkeypatch):
    learn, test, seen = SemanticKernel.learn, sammd.two_sample_test, []

    def noted(function):
        def call(first, second, *others, **options):
            seen.append({*first[:, 0], *second[:, 0]})
            return function(first, second, *others, **options)

        return call

    monkeypatch.setattr(SemanticKernel, "learn", noted(learn))
    monkeypatch.setattr(sammd, "two_sample_test", noted(test))
    stored(normal(47), normal(23, seed=1))
    assert not seen[0] & seen[1]
    assert not seen[2] & seen[3]
    assert len(seen[1] | seen[3]) == 70


def test_attacked_digits_are_found_and_natural_ones_pass(digits):
    net, x, y = digits
    attacked = PGD()(net, x[400:500], y[400:500], eps=0.1).adversarial
    assert sammd_test(x[:400], attacked, net).p_value == 0.002
    assert not sammd_test(x[:400], x[400:500], net).differs


def test_stored_features_give_the_same_answer_as_the_network(digits):
    net, x, _ = digits
    features = net[:2](x[:100]), net[:2](x[100:150])
    from_store = sammd_test(x[:100].numpy(), x[100:150].numpy(), features=features)
    assert sammd_test(x[:100], x[100:150], net) == from_store


@pytest.mark.parametrize("burst", [1, 4])
def test_false_alarms_stay_near_the_level(burst):
    sets = ((normal(60, seed=s), normal(80 // burst, seed=s + 999)) for s in range(200))
    found = [stored(a, b.repeat(burst, axis=0), draws=119, seed=i) for i, (a, b) in enumerate(sets)]
    assert 0.01 <= np.mean([each.differs for each in found]) <= 0.09


def test_a_batch_of_a_few_long_scenes_is_not_reliable():
    assert stored(normal(100), normal(100, seed=1)).reliable
    assert not stored(normal(100), normal(4, seed=1).repeat(25, axis=0)).reliable


class Tangled(nn.Module):
    """Its head is declared first, is called as a function, and is not the last layer to run."""

    def __init__(self):
        super().__init__()
        self.head, self.side = nn.Parameter(torch.randn(3, 7)), nn.Linear(7, 2)
        self.body = nn.Sequential(nn.Linear(4, 7), nn.BatchNorm1d(7), nn.Dropout())

    def forward(self, x):
        hidden = self.body(x)
        return {"logits": nn.functional.linear(hidden, self.head), "side": self.side(hidden)}


def test_features_are_found_whatever_the_layout_and_the_network_is_left_alone():
    net, x = Tangled().double(), torch.randn(5, 4)
    found = penultimate_features(net, x)
    assert net.training
    assert not net.body[1].running_mean.any()
    assert np.allclose(found, net.eval().body(x.double()).detach(), atol=1e-6)
    named = penultimate_features(net, x.numpy(), layer="body.0")
    assert np.allclose(named, net.body[0](x.double()).detach(), atol=1e-6)


def test_features_of_a_convolutional_head_and_of_no_layer_at_all():
    x = torch.rand(2, 1, 4, 4)
    body = nn.Sequential(nn.Conv2d(1, 5, 3), nn.ReLU())
    net = nn.Sequential(body, nn.Conv2d(5, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    assert np.allclose(penultimate_features(net, x), body(x).flatten(1).detach())
    assert np.allclose(penultimate_features(nn.Flatten(), x), x.flatten(1))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: stored(x, x[:19]), "A set of 19 is too small to test"),
        (lambda x: sammd_test(x, x[:1], nn.Linear(6, 2)), "too small to test"),
        (lambda x: sammd_test(x, x), "either the network or features"),
        (lambda x: sammd_test(x, x, "net"), "must be a torch.nn.Module"),
        (lambda x: sammd_test(x, x, nn.Linear(5, 2)), "fails on inputs of shape"),
        (lambda x: sammd_test(x, x, Tangled(), layer="bodi"), "Did you mean 'body'"),
        (lambda x: sammd_test(x, x, features=(x, x[:25])), "features of 25 rows for 30"),
        (lambda x: stored(x, x * np.nan), "NaN"),
        (lambda x: stored(x, x, level=0.001), "level must be"),
    ],
)
def test_bad_input_is_named(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse(normal(30))
