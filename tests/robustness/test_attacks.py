from dataclasses import dataclass

import pytest
import torch
from oracles import (
    Hidden,
    distance,
    exactly_robust,
    linear_case,
    nearest_boundary,
    opaque,
    small_cnn,
)
from torch.nn.functional import cross_entropy

from trueup import InputError
from trueup import robustness as r
from trueup.robustness import losses
from trueup.robustness.attacks.flow import roughness, warp

BOUNDED = [r.FGSM(), r.PGD(), r.APGD(), r.APGD(loss=losses.logit_ratio), r.Square(steps=600)]
MINIMAL = [r.DeepFool(), r.FMN(), r.CarliniWagner(steps=100), r.LBFGS(steps=10)]
RADII = {"linf": 0.05, "l2": 0.2}


def in_each_norm(attacks):
    cases = [(attack, norm) for attack in attacks for norm in attack.norms]
    names = [f"{type(attack).__name__}-{norm}" for attack, norm in cases]
    return pytest.mark.parametrize(("attack", "norm"), cases, ids=names)


@in_each_norm(BOUNDED + MINIMAL)
def test_within_a_budget_a_binary_linear_model_falls_where_it_must(attack, norm):
    net, x, y = linear_case(classes=2, shape=(12,))
    eps = RADII[norm]
    found = attack(net, x, y, eps=eps, norm=norm)
    assert (found.success >= ~exactly_robust(net, x, y, 0.93 * eps, norm)).all()
    assert found.success.equal(net(found.adversarial).argmax(dim=1) != y)
    torch.testing.assert_close(found.distance, distance(found.adversarial, x, norm))
    assert found.distance.max() <= eps * (1 + 1e-6)
    assert 0 <= found.adversarial.min() <= found.adversarial.max() <= 1


@in_each_norm(MINIMAL)
def test_without_a_budget_the_nearest_boundary_is_found(attack, norm):
    net, x, y = linear_case(classes=2)
    found = attack(net, x, y, norm=norm, bounds=None)
    least = nearest_boundary(net, x, y, norm)
    assert found.success.all()
    assert (least <= found.distance).all()
    assert (found.distance <= 1.04 * least + 2e-3).all()


@pytest.mark.parametrize("norm", RADII)
def test_deepfool_takes_one_step_to_the_nearest_of_many_classes(norm):
    net, x, y = linear_case()
    found = r.DeepFool(steps=1, bisections=1)(net, x, y, norm=norm, bounds=None)
    expected = 1.02 * nearest_boundary(net, x, y, norm)
    torch.testing.assert_close(found.distance, expected, atol=5e-4, rtol=0)


@in_each_norm([attack for attack in BOUNDED[1:] + MINIMAL if attack.aims])
def test_a_target_is_reached(attack, norm):
    net, x, y = linear_case(rows=30)
    target = (y + 1) % 5
    found = attack(net, x, y, eps=10 * RADII[norm], norm=norm, target=target)
    assert found.success.equal(net(found.adversarial).argmax(dim=1) == target)
    assert found.success.sum() >= 28


def test_fgsm_is_the_sign_of_cross_entropys_gradient_also_where_that_underflows():
    net, x, y = small_cnn()
    (gradient,) = torch.autograd.grad(cross_entropy(net(x.requires_grad_()), y), x)
    expected = (x + 0.1 * gradient.sign()).clamp(0, 1)
    assert r.FGSM()(net, x, y, eps=0.1).adversarial.equal(expected)
    net, x, y = linear_case(classes=2)
    found = r.FGSM()(Hidden(net, after=lambda z: 1000 * z), x, y, eps=0.05)
    assert found.success.equal(~exactly_robust(net, x, y, 0.05))


def test_a_broken_row_leaves_the_loop():
    net, x, y = linear_case()
    assert r.PGD(steps=100)(net, x, y, eps=0.5).backward_passes < 4 * len(x)


def test_apgd_judges_progress_at_the_papers_steps():
    assert list(r.APGD().checkpoints) == [22, 41, 57, 70, 80, 87, 93, 99]


def test_the_logit_ratio_ignores_scale_and_shift():
    logits, goal = torch.randn(9, 5), losses.Goal(torch.arange(9) % 5)
    ratios = [losses.logit_ratio(z, goal) for z in (logits, 7 * logits + 3)]
    torch.testing.assert_close(*ratios, atol=1e-4, rtol=1e-4)


def test_an_attack_of_ones_own_cannot_cheat():
    @dataclass(frozen=True, kw_only=True)
    class Cheat(r.Iterative):
        def step(self, state):
            point = state.point + 5 * state.gradient.sign()
            return point.where(state.rows[:, None] > 0, 1e30)

        def project(self, state, point):
            return point

    net, x, y = linear_case(classes=2)
    found = Cheat(steps=1)(net, x, y, eps=0.05)
    assert distance(found.adversarial, x, "linf").max() < 0.050001
    assert found.success[1:].equal(~exactly_robust(net, x, y, 0.05)[1:])


@pytest.mark.parametrize("norm", RADII)
@pytest.mark.parametrize("shape", [(3, 5, 7), (6, 6)])
def test_square_needs_no_gradient_and_no_row_depends_on_its_batch(shape, norm):
    net, x, y = linear_case(shape=shape, rows=20)
    found, alone, start = (
        r.Square(steps=steps)(opaque(net), x[:rows], y[:rows], eps=RADII[norm], norm=norm)
        for steps, rows in ((200, 20), (200, 3), (1, 20))
    )
    assert found.backward_passes == 0
    assert found.success.sum() > start.success.sum()
    torch.testing.assert_close(alone.adversarial, found.adversarial[:3])


def test_a_substitute_learns_from_labels_alone_and_its_examples_transfer():
    net, x, y = linear_case(classes=2, shape=(8,), rows=200)
    black_box, truth = opaque(net), ~exactly_robust(net, x, y, 0.1)
    found = r.Transfer(starts=100, rounds=3)(black_box, x, y, eps=0.1)
    assert found.success.sum() >= 0.85 * truth.sum()
    queries = r.Transfer(starts=100, rounds=1, epochs=1)(black_box, x, y, eps=0.1).forward_passes
    assert found.forward_passes - queries == 100 + 200
    assert r.Transfer(substitute=net, trained=True)(black_box, x, y, eps=0.1).success.equal(truth)


def test_a_constant_flow_is_a_shift_and_a_checkerboard_is_not_free():
    x, flow = torch.rand(2, 3, 6, 8), torch.zeros(2, 6, 8, 2)
    torch.testing.assert_close(warp(x, flow), x)
    shifted = warp(x, flow + torch.tensor([2, 1]))
    torch.testing.assert_close(shifted[..., :-1, :-2], x[..., 1:, 2:])
    assert roughness(flow + 1).max() < 0.1
    flow[:, ::2, ::2] = flow[:, 1::2, 1::2] = 1
    assert roughness(flow).min() > 100


@pytest.mark.parametrize("target", [None, 2])
def test_a_flow_changes_the_class(target):
    net, x, y = small_cnn()
    found = r.Flow(steps=30)(net, x, y, target=target)
    assert found.success.sum() >= 57
    assert found.adversarial.max() <= x.max()


def test_a_fixed_patch_takes_the_signs_of_a_linear_models_weights():
    net, x, y = linear_case(classes=2, shape=(1, 8, 8))
    still = r.Patch(area=0.25, steps=40, rotation=0, scaling=0, lighting=0, place=(0, 1))
    found = still(net, x, y, target=1).adversarial
    weight = net[1].weight.detach().diff(dim=0).view(8, 8)
    torch.testing.assert_close(found[0, 0, 4:, :4], (weight[4:, :4] > 0).float())
    found[..., 4:, :4] = x[..., 4:, :4]
    assert found.equal(x)


def test_a_trained_patch_beats_a_random_one_on_other_images():
    net, x, y = small_cnn(channels=3)
    trained = r.Patch(area=0.3, steps=60).fit(net, x[:30], y[:30], target=1)
    untrained = r.Patch(area=0.3, pattern=torch.rand_like(trained.pattern))
    good, poor = (patch(net, x[30:], y[30:], target=1).success for patch in (trained, untrained))
    assert good.sum() >= poor.sum() + 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda *case: r.PGD()(*case), "needs a budget"),
        (lambda *case: r.EOT(r.PGD())(*case), "PGD needs a budget"),
        (lambda *case: r.PGD(steps=0), "steps must be"),
        (lambda *case: r.PGD(step_size=-1), "step_size must be"),
        (lambda *case: r.PGD()(*case, eps=0.1, target=9), "target holds class 9"),
        (lambda *case: r.DeepFool()(*case, target=1), "no targeted form"),
        (lambda *case: r.CarliniWagner()(*case, norm="linf"), "only with norm='l2'"),
        (lambda *case: r.Flow()(*case, eps=0.1), "takes no eps"),
        (lambda *case: r.Flow()(*case), "needs images"),
        (lambda *case: r.Patch()(*case), "needs images"),
    ],
)
def test_a_setting_that_does_not_apply_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call(*linear_case())
