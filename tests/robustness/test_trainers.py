import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, softplus

from trueup import InputError
from trueup.labels.methods import SAM, CoTeaching, Mixup
from trueup.robustness import evaluate
from trueup.robustness.trainers import (
    ATCL,
    AdversarialTraining,
    CausalAdv,
    ComplementaryLoss,
    FastTraining,
    KeepMostRobust,
    Trades,
)
from trueup.robustness.trainers.causal import style_basis
from trueup.robustness.trainers.complementary import complementary_loss
from trueup.training import Batch, Method, Run, train
from trueup.training.rows import Rows

EPS = 0.1
TRAINERS = {
    "pgd": lambda **options: AdversarialTraining(EPS, steps=3, **options),
    "trades": lambda **options: Trades(EPS, steps=3, **options),
    "fast": lambda **options: FastTraining(EPS, **options),
    "causal-pgd": lambda **options: CausalAdv(EPS, steps=3, **options),
    "causal-trades": lambda **options: CausalAdv(EPS, variant="trades", steps=3, **options),
}


def trap(rows, classes=2, seed=0):
    """Sturdy features that are right nine times in ten, and many frail ones that always are."""
    random = torch.Generator().manual_seed(seed)
    labels = torch.arange(rows) % classes
    shown = torch.where(torch.rand(rows, generator=random) < 0.9, labels, (labels + 1) % classes)
    frail = 0.45 + 0.1 * nn.functional.one_hot(labels, classes).repeat(1, 15)
    x = torch.cat([nn.functional.one_hot(shown, classes), frail], dim=1)
    return (x + 0.02 * torch.randn(x.shape, generator=random)).clamp(0, 1), labels


def network(classes=2):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16 * classes, 32), nn.ReLU(), nn.Linear(32, classes))


def trained(methods, data=None, classes=2, **options):
    net, options = network(classes), {"epochs": 12, "learning_rate": 0.01} | options
    train(net, data or trap(512), methods, batch_size=64, device="cpu", **options)
    return net


def robust(net, classes=2):
    return evaluate(net, *trap(100, classes, seed=1), eps=EPS).robust_accuracy


def same(first, second):
    pairs = zip(first.parameters(), second.parameters(), strict=True)
    return all(torch.allclose(a, b, atol=1e-5) for a, b in pairs)


def started(net, method, data):
    return Run(net, [method], Rows(data, torch.device("cpu")), 1), Batch(
        *data, torch.arange(len(data[1]))
    )


@pytest.mark.parametrize(("norm", "dual"), [("linf", 1), ("l2", 2)])
def test_a_linear_model_s_loss_has_its_closed_form(norm, dual):
    torch.manual_seed(0)
    net, (x, y) = nn.Linear(32, 1), trap(50)
    method = AdversarialTraining(EPS, norm=norm, bounds=None, steps=30, warm_up=0)
    run, batch = started(net, method, (x, y))
    expected = softplus(EPS * net.weight.norm(dual) - (2 * y - 1) * net(x)[:, 0]).mean()
    assert run(method.perturb(batch, run)).item() == pytest.approx(expected.item(), rel=1e-4)


def test_trades_adds_the_largest_divergence_of_a_linear_model():
    torch.manual_seed(0)
    net, (x, y) = nn.Linear(32, 1), trap(50)
    run, batch = started(net, Trades(EPS, beta=2, bounds=None, warm_up=0), (x, y))
    logit, reach = net(x)[:, 0], EPS * net.weight.abs().sum()
    clean = torch.distributions.Bernoulli(logits=logit)
    ends = torch.stack(
        [
            torch.distributions.kl_divergence(clean, type(clean)(logits=logit + move))
            for move in (-reach, reach)
        ]
    )
    penalty = run(batch) - softplus(-(2 * y - 1) * logit).mean()
    assert 2 * ends.amin(0).mean() - 1e-5 <= penalty <= 2 * ends.amax(0).mean() + 1e-5


def test_without_a_radius_or_its_weight_training_is_plain():
    plain = trained([], epochs=2)
    assert same(trained([AdversarialTraining(0)], epochs=2), plain)
    assert same(trained([Trades(EPS, beta=0)], epochs=2), plain)
    assert not same(trained([AdversarialTraining(EPS)], epochs=2), plain)


@pytest.mark.parametrize("base", ["pgd", "trades"])
def test_without_its_style_term_causal_training_is_its_base(base):
    methods = TRAINERS[f"causal-{base}"](strength=0, warm_up=0), TRAINERS[base](warm_up=0)
    assert same(*(trained([method], epochs=1) for method in methods))


def test_style_is_uncorrelated_with_the_class_scores():
    torch.manual_seed(0)
    covariance, weights = torch.randn(12, 50).cov(), torch.randn(3, 12)
    basis = style_basis(torch.linalg.qr(torch.randn(12, 12)).Q, covariance, weights)
    assert (basis @ covariance @ weights.T).abs().max() < 1e-5
    assert torch.linalg.matrix_rank(basis, atol=1e-4) == 9


def test_plain_training_falls_into_the_trap():
    assert robust(trained([])) < 0.3


@pytest.mark.parametrize("name", TRAINERS)
def test_every_trainer_learns_the_sturdy_features(name):
    assert robust(trained([TRAINERS[name]()])) > 0.8


@pytest.mark.parametrize("other", [lambda: CoTeaching(0.1), lambda: Mixup(0.2), SAM])
@pytest.mark.parametrize("name", ["pgd", "trades"])
def test_they_stack_with_the_methods_for_wrong_labels(name, other):
    assert robust(trained([other(), TRAINERS[name]()])) > 0.8


@pytest.mark.parametrize("name", [*TRAINERS, "atcl", "keep"])
def test_a_resumed_run_ends_as_an_unbroken_one(name):
    class Interruption(Method):
        armed = False

        def sample(self, order, run):
            if Interruption.armed and run.epoch == 2:
                raise KeyboardInterrupt
            return order

    makers = {"atcl": lambda: ATCL(EPS), "keep": lambda: KeepMostRobust(trap(20), EPS)} | TRAINERS

    def run(**options):
        return trained([makers[name](), Interruption()], trap(128), epochs=3, **options)

    Interruption.armed = True
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint="run.safetensors")
    Interruption.armed = False
    assert same(run(checkpoint="run.safetensors"), run())


def test_the_attack_leaves_batch_norm_and_frozen_weights_alone():
    net = nn.Sequential(nn.Linear(32, 8).requires_grad_(False), nn.BatchNorm1d(8), nn.Linear(8, 2))
    train(net, trap(128), [AdversarialTraining(EPS)], epochs=1, batch_size=64)
    assert net[1].num_batches_tracked == 2
    assert [p.requires_grad for p in net.parameters()] == [False] * 2 + [True] * 4


def test_a_collapse_brings_back_the_sound_weights_and_more_steps():
    class Ripple(nn.Module):
        """Once switched on, gradients point nowhere, and one step mostly misses the troughs."""

        def __init__(self):
            super().__init__()
            self.register_buffer("depth", torch.tensor(0.0))

        def forward(self, x):
            wave = torch.cos(8 * math.pi * x[:, :4]).sum(dim=1, keepdim=True)
            return 1 + self.depth * (wave + 2.8)

    net, method = Ripple(), FastTraining(0.25, warm_up=0)
    run, _ = started(net, method, (torch.full((300, 4), 0.5), torch.ones(300, dtype=torch.long)))
    method.after_epoch(run)
    assert method.collapses == 0
    net.depth.fill_(5)
    method.after_epoch(run)
    method.sample(torch.arange(300), run)
    assert (method.collapses, net.depth, method.steps) == (1, 0, 4)


def test_the_most_robust_epoch_is_kept():
    class Spoil(Method):
        def after_epoch(self, run):
            self.seen.append(copy.deepcopy(run.networks[0]))
            if run.epoch == 9:
                nn.init.normal_(run.networks[0][0].weight, std=30)

    spoil, keep = Spoil(), KeepMostRobust(trap(100, seed=2), EPS)
    spoil.seen = []
    net = trained([TRAINERS["pgd"](), spoil, keep])
    assert keep.accuracies[-1] < keep.accuracies.max()
    assert same(net, spoil.seen[np.flatnonzero(keep.accuracies == keep.accuracies.max())[-1]])


def test_the_complementary_loss_at_its_two_ends():
    torch.manual_seed(0)
    logits, excluded, guessed = torch.randn(6, 4), torch.tensor([0, 1, 2] * 2), torch.full((6,), 3)
    expected = -3 * (1 - logits.softmax(1)[range(6), excluded]).log()
    assert torch.allclose(complementary_loss(logits, excluded, guessed, 1), expected, atol=1e-5)
    expected = 3 * cross_entropy(logits, guessed, reduction="none")
    assert torch.allclose(complementary_loss(logits, excluded, guessed, 0), expected)
    assert complementary_loss(1e4 * logits, excluded).isfinite().all()


def test_atcl_learns_robustly_from_what_rows_are_not():
    x, y = trap(2_048, classes=3)
    data = x, (y + 1 + torch.arange(2_048) // 3 % 2) % 3
    method = ATCL(EPS, steps=3)
    assert (
        robust(trained([method], data, 3), 3)
        > 0.8
        > 0.3
        > robust(trained([ComplementaryLoss()], data, 3), 3)
    )
    assert (method.beliefs.argmax(dim=1) == y).float().mean() > 0.9


@pytest.mark.parametrize(
    ("x", "method", "message"),
    [
        (trap(8)[0], AdversarialTraining(8), "Did you mean 8/255"),
        (trap(8)[0] * 3, Trades(EPS), "outside the bounds"),
        (trap(8)[0], AdversarialTraining(EPS, norm="l1"), "no norm named"),
    ],
)
def test_a_threat_that_misfits_the_rows_is_refused(x, method, message):
    with pytest.raises(InputError, match=message):
        trained([method], (x, trap(8)[1]))
