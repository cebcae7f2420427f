"""Re-weighting, balanced batches and DB-VAE."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils.class_weight import compute_sample_weight
from test_generalisation import SITES, assert_resumes
from torch import nn

from trueup import InputError
from trueup.bias.methods import (
    DBVAE,
    BalancedBatches,
    LossReweighting,
    SampleReweighting,
    learn_rarity,
)
from trueup.bias.methods.density import RULES, bin_shares, nearby_shares, places
from trueup.models.autoencoder import VAE, gaussian_divergence
from trueup.numerics.sampling import draw_in_turn, draw_weighted
from trueup.shift.generalisation import GroupDRO
from trueup.training import Method, train

LABELS = np.repeat([0, 1, 2], [480, 96, 24])
KINDS = [SampleReweighting, LossReweighting, BalancedBatches]


class Tally(Method):
    """The total weight of each row in an epoch, from the gradient of the loss."""

    def setup(self, run):
        self.mass = torch.zeros(len(run.rows))

    def criterion(self, logits, labels, rows, run):
        losses = logits[..., 0] * 0
        losses.register_hook(lambda grad: self.add(rows, grad[0] * len(rows)))
        return losses

    def add(self, rows, weights):
        self.mass.index_add_(0, rows.cpu(), weights.cpu())


def masses(*stack, epochs=1):
    x = np.random.default_rng(0).normal(size=(600, 1))
    train(nn.Linear(1, 3), (x, LABELS), [*stack, tally := Tally()], epochs=epochs, batch_size=60)
    return tally.mass.numpy() / epochs


def hidden_group(rows, share, seed):
    """A share of class 1 lies apart from the rest, and nearer to class 0."""
    random = np.random.default_rng(seed)
    y, x = random.integers(2, size=rows), random.normal(size=(rows, 6))
    rare = (random.random(rows) < share) & (y == 1)
    x[:, 0] += np.where(rare, -1, 4 * y - 2)
    x[:, 1] += 4 * rare
    return x.astype(np.float32), y, y + rare


def test_loss_weights_are_scikit_learns():
    expected = compute_sample_weight("balanced", LABELS)
    np.testing.assert_allclose(masses(LossReweighting()), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "kinds", [*itertools.product(KINDS, repeat=2), *((k,) for k in KINDS)], ids=str
)
def test_one_method_or_two_give_each_class_an_equal_say(kinds):
    np.testing.assert_allclose(np.bincount(LABELS, masses(*(k() for k in kinds))), 200, atol=12)


@pytest.mark.parametrize("kind", KINDS)
def test_groups_are_balanced_alone_or_by_class(kind):
    groups = np.where(np.arange(600) % 6, "many", None)
    few = groups != "many"
    alone, crossed = masses(kind(groups, by_class=False)), masses(kind(groups))
    np.testing.assert_allclose(np.bincount(few, alone), 300, atol=12)
    np.testing.assert_allclose(np.bincount(2 * LABELS + few, crossed), 100, atol=12)


def test_group_dro_and_db_vae_do_not_upset_the_balance():
    for stack in ([LossReweighting(), GroupDRO(LABELS)], [BalancedBatches(), DBVAE()]):
        np.testing.assert_allclose(np.bincount(LABELS, masses(*stack, epochs=3)), 200, atol=15)


@given(st.lists(st.integers(0, 6), min_size=1, max_size=60), st.integers(1, 20))
def test_every_batch_holds_the_groups_alike(groups, size):
    groups = torch.tensor(groups)
    order = draw_in_turn(torch.arange(len(groups)), groups)
    assert len(order) == len(groups)
    for batch in order.split(size):
        counts = groups[batch].bincount(minlength=7)[groups.unique()]
        assert counts.max() - counts.min() <= 1


@given(st.lists(st.integers(0, 50), min_size=1, max_size=60).filter(any))
def test_a_row_is_drawn_as_often_as_expected_to_within_one(weights):
    weights = torch.tensor(weights).double()
    counts = draw_weighted(torch.arange(len(weights)), weights).bincount(minlength=len(weights))
    assert ((counts - weights / weights.mean()).abs() < 1).all()


@pytest.mark.parametrize("kind", [*KINDS, DBVAE])
def test_the_method_stacks_and_resumes_to_the_same_weights(kind, monkeypatch):
    assert_resumes(lambda: [DBVAE() if kind is DBVAE else kind(SITES)], monkeypatch)


def test_the_rules_flatten_a_histogram_unless_alpha_is_large():
    points = torch.randn(500, 1, generator=torch.Generator().manual_seed(0))
    counts, edges = np.histogram(points[:, 0], 10)
    bins = np.digitize(points[:, 0], edges[1:-1])
    np.testing.assert_allclose(bin_shares(points)[:, 0], counts[bins] / 500, rtol=1e-6)
    for rule in ("max", "product"):
        mass = np.bincount(bins, RULES[rule](points, 0))[counts > 0]
        np.testing.assert_allclose(mass, mass.mean(), rtol=1e-4)
    for rule in RULES.values():
        weights = rule(points, 1e4)
        assert weights.max() / weights.min() < 1.001


def test_nearby_shares_follow_the_density():
    points = torch.randn(900, 1, generator=torch.Generator().manual_seed(0))
    shares = nearby_shares(points)
    assert shares.mean().item() == pytest.approx(0.1, abs=0.005)
    assert np.corrcoef(shares, (-(points[:, 0] ** 2) / 2).exp())[0, 1] > 0.95


def test_places_are_whitened_but_unused_dimensions_stay_small():
    draws = torch.randn(2000, 4, generator=torch.Generator().manual_seed(0))
    found = places(draws[:, :3] * torch.tensor([1e-3, 1, 2]) + 5, draws[:, 3] ** 2)
    torch.testing.assert_close(found.std(dim=0), torch.tensor([0.0, 1, 1, 1]), atol=0.03, rtol=0)
    assert not places(torch.ones(1, 3), torch.ones(1)).any()


def test_the_divergence_is_pytorchs():
    means, logs = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0))
    normal = torch.distributions.Normal
    expected = torch.distributions.kl_divergence(normal(means, (logs / 2).exp()), normal(0, 1))
    torch.testing.assert_close(gaussian_divergence(means, logs), expected.sum(dim=1))


@pytest.mark.parametrize("shape", [(7,), (4, 5), (1, 8, 8), (3, 28, 28), (2, 33, 9), (1, 1, 40)])
def test_the_autoencoder_gives_back_the_shape_and_units(shape):
    x = 1000 + torch.rand(6, *shape)
    vae = VAE(x, 3)
    rebuilt = vae.decode(vae.encode(x)[0])
    assert (rebuilt.shape, vae(x).shape) == (x.shape, (6,))
    assert (rebuilt - x).abs().max() < 2


def test_db_vae_halves_the_variance_of_groups_that_it_is_not_told():
    x, y, groups = hidden_group(4000, 0.02, seed=0)
    new, truth, new_groups = hidden_group(4000, 0.5, seed=1)

    def variance(*stack):
        torch.manual_seed(0)
        train(net := nn.Linear(6, 2), (x, y), stack, epochs=10, learning_rate=0.02)
        right = net(torch.tensor(new)).argmax(dim=1).numpy() == truth
        return np.var(np.bincount(new_groups, right) / np.bincount(new_groups))

    method = DBVAE()
    assert variance(method) < variance() / 2
    weights = method.weights.cpu().numpy()
    assert weights[groups == 2].mean() > 4
    assert method.effective_rows == pytest.approx(weights.sum() ** 2 / (weights**2).sum(), rel=1e-4)


def test_only_the_named_classes_are_resampled_and_odd_images_are_rarest():
    y = np.arange(200) % 2
    x = np.random.default_rng(0).random((200, 1, 12, 12), np.float32)
    x[:6, :, :6] += 2
    weights = learn_rarity(x, y, epochs=10, classes=[1]).weights
    assert (weights[::2] == 1).all()
    assert weights[1:6:2].min() > 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"alpha": -1}, "from 0"),
        ({"rule": "maximum"}, "max"),
        ({"classes": [3]}, "0 to 2"),
        ({"latents": 0}, "at least one"),
    ],
)
def test_bad_settings_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        masses(DBVAE(**options))
