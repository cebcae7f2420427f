"""Outlier exposure, DivOE and VOS: each against its formula, and for its effect."""

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from torch import nn

from trueup import InputError
from trueup.labels.methods import SAM, CoTeaching
from trueup.models.networks import mlp
from trueup.ood.methods import VOS, DivOE, EnergyExposure, OutlierExposure
from trueup.ood.methods.exposure import uniformity_loss
from trueup.training import Batch, Run, train
from trueup.training.rows import Rows

RANDOM = torch.Generator().manual_seed(0)
LOGITS, FOREIGN = 3 * torch.randn(2, 12, 3, generator=RANDOM)
LABELS, ROWS = torch.arange(12) % 3, torch.arange(12)
CE = nn.functional.cross_entropy(LOGITS, LABELS)
X, Y = (torch.tensor(part) for part in load_digits(return_X_y=True))
X = X.float() / 16
KNOWN, OUTLIERS = (X[Y < 4][::2], Y[Y < 4][::2]), X[(Y >= 4) & (Y < 8)]


def run_of(method, network=None, data=(LOGITS, LABELS)):
    return Run(network or nn.Identity(), [method], Rows(data, torch.device("cpu")), epochs=10)


def loss_of(method, shift=0.0):
    return run_of(method)(Batch(LOGITS + shift, LABELS, ROWS).joined_by(method, FOREIGN + shift))


def trained(*methods, data=KNOWN, **options):
    torch.manual_seed(0)
    network = mlp(64, 4, hidden=32)
    train(network, data, methods, **{"epochs": 20, "learning_rate": 0.01} | options)
    return network.eval()


def auroc(network, foreign):
    known = X[Y < 4][1::2]
    energies = -network(torch.cat([known, foreign])).logsumexp(dim=1).detach()
    return roc_auc_score(np.arange(len(energies)) >= len(known), energies)


def test_exposure_adds_the_cross_entropy_to_uniform():
    expected = CE + 0.5 * nn.functional.cross_entropy(FOREIGN, torch.full((12, 3), 1 / 3))
    torch.testing.assert_close(loss_of(OutlierExposure(FOREIGN)), expected)
    assert (
        uniformity_loss(FOREIGN).min() > uniformity_loss(torch.ones(3)) == pytest.approx(np.log(3))
    )


def test_fixed_margins_give_the_papers_loss():
    known, foreign = -LOGITS.logsumexp(dim=1), -FOREIGN.logsumexp(dim=1)
    expected = CE + 0.1 * ((known + 4).relu() ** 2 + (-2 - foreign).relu() ** 2).mean()
    torch.testing.assert_close(loss_of(EnergyExposure(FOREIGN, margins=(-4, -2))), expected)


def test_default_margins_follow_the_level_of_the_logits():
    method = EnergyExposure(FOREIGN)
    assert loss_of(method) > CE
    torch.testing.assert_close(loss_of(method, shift=40), loss_of(method))


@pytest.mark.parametrize("bounds", [None, (0, 1)])
def test_divoe_moves_a_share_uphill_within_its_radius(bounds):
    network, outlier = trained().train(), OUTLIERS[:1]
    method = DivOE(outlier, eps=0.1, bounds=bounds)
    drawn = method.draw(X[:20], run_of(method, network, KNOWN).train())
    assert network.training
    assert drawn[10:].eq(outlier).all()
    assert (drawn[:10] - outlier).abs().max() == pytest.approx(0.1, abs=1e-6)
    assert (drawn.min() >= 0) == (bounds is not None)
    losses = uniformity_loss(network.eval()(drawn))
    assert losses[:10].min() > losses[10] + 0.1


def test_divoes_radius_follows_the_scale_of_the_inputs():
    small, large = DivOE(OUTLIERS), DivOE(OUTLIERS * 100)
    run_of(small, mlp(64, 4), KNOWN)
    run_of(large, mlp(64, 4), (KNOWN[0] * 100 + 7, KNOWN[1]))
    assert large.radius == pytest.approx(100 * small.radius, rel=1e-3)


def test_divoe_that_moves_nothing_is_outlier_exposure():
    plain = trained(OutlierExposure(OUTLIERS), epochs=2)[0].weight
    for still in DivOE(OUTLIERS, share=0), DivOE(OUTLIERS, eps=0):
        assert trained(still, epochs=2)[0].weight.equal(plain)


@pytest.mark.parametrize("kind", [OutlierExposure, EnergyExposure, DivOE])
def test_exposure_helps_on_outliers_that_it_did_not_train_on(kind):
    seen, unseen = OUTLIERS[::2], OUTLIERS[1::2]
    assert auroc(trained(kind(seen)), unseen) > auroc(trained(), unseen) + 0.02


def test_batch_norm_cannot_tell_the_outliers_by_their_batch():
    torch.manual_seed(0)
    network = nn.Sequential(nn.BatchNorm1d(64), mlp(64, 4, hidden=32))
    train(network, KNOWN, [OutlierExposure(KNOWN[0] + 1)], epochs=20, learning_rate=0.01)
    assert auroc(network.eval(), X[Y < 4][1::2] + 1) > 0.95


def test_virtual_outliers_are_distributed_as_the_least_likely_of_many_draws():
    torch.manual_seed(0)
    labels = torch.arange(900) % 3
    features = torch.randn(900, 4) @ torch.randn(4, 4) + 5 * labels[:, None]
    method = VOS(draws=200)
    run_of(method, nn.Linear(4, 3), (features, labels))
    for rows in torch.arange(900).split(300):
        method.observe(features[None, rows], labels[rows])
    means = torch.stack([features[labels == k].mean(dim=0) for k in range(3)])
    covariance = (features - means[labels]).T.cov()
    torch.testing.assert_close(method.means[0], means)
    torch.testing.assert_close(method.covariance[0], covariance, atol=0.1, rtol=0.02)

    offsets = method.synthesise(labels)[0] - means[labels]
    distances = (offsets @ covariance.inverse() * offsets).sum(dim=1)
    brute_force = torch.randn(900, 200, 4).square().sum(dim=2).amax(dim=1)
    assert ks_2samp(distances, brute_force).pvalue > 0.01


def test_vos_acts_on_few_rows_a_lone_row_and_an_absent_class():
    data = X[[0, 10, 20, 30, 1, 11, 21, 2]], Y[[0, 10, 20, 30, 1, 11, 21, 2]]
    weights = [trained(VOS(strength=s), data=data, epochs=3)[3].weight for s in (0, 1)]
    assert weights[1].isfinite().all()
    assert not weights[0].allclose(weights[1], atol=1e-4)


def test_vos_adds_a_logistic_loss_on_the_energies_once_it_has_started():
    layer, method = nn.Linear(3, 3), VOS()
    run, batch = run_of(method, layer), Batch(LOGITS, LABELS, ROWS)
    plain = nn.functional.cross_entropy(layer(LOGITS), LABELS)
    torch.testing.assert_close(run(batch), plain)

    run.progress = 0.5
    torch.manual_seed(0)
    loss = run(batch)
    torch.manual_seed(0)
    scores = layer(torch.cat([LOGITS, method.synthesise(LABELS)[0]])).logsumexp(dim=1)
    real = (torch.arange(24) < 12).float()
    logistic = nn.functional.binary_cross_entropy_with_logits(scores - scores.mean(), real)
    torch.testing.assert_close(loss, plain + 0.1 * logistic)


class Interrupt(nn.Module):
    calls = None

    def forward(self, x):
        if self.calls is not None and self.training:
            self.calls -= 1
            if not self.calls:
                raise KeyboardInterrupt
        return x


def test_a_stack_of_methods_resumes_exactly():
    def run(checkpoint, calls=None):
        torch.manual_seed(0)
        network = nn.Sequential(Interrupt(), *mlp(64, 4, hidden=16))
        network[0].calls = calls
        stack = [DivOE(OUTLIERS, steps=1), VOS(start=0), CoTeaching(0.1), SAM()]
        train(network, KNOWN, stack, epochs=3, checkpoint=checkpoint)
        return network[1].weight

    with pytest.raises(KeyboardInterrupt):
        run("run.safetensors", calls=9)
    assert run("run.safetensors").equal(run(None))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: OutlierExposure(OUTLIERS[:0]), "not empty"),
        (lambda: OutlierExposure(OUTLIERS[:, :10]), "has shape"),
        (lambda: OutlierExposure(OUTLIERS, strength=-1), "strength"),
        (lambda: EnergyExposure(OUTLIERS, margins=(-5, -23)), "m_in is the lower"),
        (lambda: DivOE(OUTLIERS * 16, bounds=(0, 1)), "outliers run from 0 to 16"),
        (lambda: DivOE(OUTLIERS, share=2), "share"),
        (lambda: VOS(start=1), "start"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(InputError, match=message):
        trained(make(), epochs=1)


def test_vos_refuses_a_network_without_a_dense_output_layer():
    with pytest.raises(InputError, match="Linear"):
        train(nn.Sequential(nn.Linear(64, 4), nn.Tanh()), KNOWN, [VOS()])
