import numpy as np
import pytest
import torch
from oracles import Hidden, Opaque, exactly_robust, linear_case, opaque, small_cnn
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from torch import nn

from trueup import InputError
from trueup.robustness import BPDA, EOT, PGD, DeepFool, evaluate
from trueup.robustness.backward import BetterBackward


class Blocked(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return 0 * gradient


class Lying(Blocked):
    @staticmethod
    def backward(ctx, gradient):
        return gradient.roll(1, dims=1)


CUTS = {
    "round": lambda x: (x * 4095).round() / 4095,
    "in place": lambda x: x.mul_(4095).floor_().div_(4095),
    "floor division": lambda x: x // 1e-4 * 1e-4,
    "integers": lambda x: (x * 4095).int().float() / 4095,
    "detach": lambda x: x.detach(),
    "data": lambda x: x.data,
    "numpy": lambda x: torch.from_numpy(x.detach().cpu().numpy() * 1),
    "bare numpy": lambda x: torch.tensor(np.asarray(x)),
    "no_grad": torch.no_grad()(lambda x: x * 1),
    "a trickle": lambda x: x.detach() - 1e-6 * (x - x.detach()),
}
AT_THE_INPUT = {
    "zero backward": Blocked.apply,
    "wrong backward": Lying.apply,
    "ripples": lambda x: x + 1e-4 * (1e6 * x).sin(),
}


def kinds(result):
    return [obstacle.kind for obstacle in result.obstacles]


@pytest.mark.parametrize("name", CUTS | AT_THE_INPUT)
@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.04), ("l2", 0.15)])
def test_a_cut_before_the_network_is_named_and_bridged(name, norm, eps):
    net, x, y = linear_case(shape=(6,), rows=40)
    result = evaluate(Hidden(net, (CUTS | AT_THE_INPUT)[name]), x, y, eps=eps, norm=norm)
    assert kinds(result) == ["shattered"]
    assert (result.robust <= exactly_robust(net, x, y, eps - 5e-4, norm)).all()
    assert (result.robust >= exactly_robust(net, x, y, eps + 5e-4, norm)).all()


@pytest.mark.parametrize("name", CUTS)
@pytest.mark.parametrize("place", [4, 10])
def test_a_cut_inside_or_after_the_network_is_bridged(name, place):
    net, x, y = small_cnn()
    cut = nn.Sequential(Hidden(net[:place], after=CUTS[name]), net[place:])
    bare, bridged = (BPDA(PGD(steps=10))(model, x, y, eps=0.02).success for model in (net, cut))
    assert bare.sum() > 10
    assert (bare != bridged).sum() <= 1


def test_a_threshold_is_bridged():
    net, x, _ = linear_case(rows=40)
    hidden = Hidden(net, lambda x: (x > 0.5).float())
    y, weight = hidden(x).argmax(dim=1), net[1].weight.detach()
    worst = [hidden(x + 0.05 * (row - weight[y]).sign()).argmax(dim=1) for row in weight]
    result = evaluate(hidden, x, y, eps=0.05)
    assert "threshold" in result.obstacles[0].seen
    assert result.robust.equal((torch.stack(worst) == y).all(dim=0))


@pytest.mark.parametrize(
    "after",
    [
        lambda z: 1000 * z,
        lambda z: z.softmax(dim=1),
        lambda z: (1000 * z).softmax(dim=1),
        lambda z: ((1000 * z).softmax(dim=1) + 1e-12).log(),
        lambda z: (1000 * z).log_softmax(dim=1),
        lambda z: z.exp() / z.exp().sum(dim=1, keepdim=True),
    ],
)
def test_saturated_outputs_get_the_bare_models_verdict(after):
    net, x, y = small_cnn()
    bare, result = (evaluate(n, x, y, eps=0.02) for n in (net, Hidden(net, after=after)))
    assert (kinds(bare), kinds(result)) == ([], ["vanishing"])
    assert result.robust.equal(bare.robust)


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        (lambda x: x + 0.02 * torch.randn_like(x), ["random"]),
        (lambda x: nn.functional.dropout(x - 0.5, 0.02, training=True) + 0.5, ["random"]),
        (lambda x: (255 * x + 5 * torch.randn_like(x)).round() / 255, ["random", "shattered"]),
    ],
)
def test_noise_is_averaged_out_and_no_lucky_draw_counts(before, expected):
    net, x, y = linear_case()
    result = evaluate(Hidden(net, before), x, y, eps=0.05)
    assert kinds(result) == expected
    assert (result.robust <= exactly_robust(net, x, y, 0.045)).all()
    assert (result.robust >= exactly_robust(net, x, y, 0.055)).all()


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.04), ("l2", 0.15)])
def test_scores_alone_give_a_linear_models_exact_verdict(norm, eps):
    net, x, y = linear_case()
    result = evaluate(opaque(net), x, y, eps=eps, norm=norm)
    assert kinds(result) == ["missing"]
    assert result.robust.equal(exactly_robust(net, x, y, eps, norm))


def test_scores_take_over_from_gradients_that_lie():
    net, x, y = linear_case(rows=40)
    result = evaluate(Hidden(net, after=Lying.apply), x, y, eps=0.04)
    assert set(kinds(result)) == {"misleading"}
    assert result.robust.equal(exactly_robust(net, x, y, 0.04))


@pytest.mark.parametrize("model", [LogisticRegression(), RandomForestClassifier(3, random_state=0)])
def test_scikit_learn_models_fall_wherever_a_fine_grid_fells_them(model):
    x = np.random.default_rng(0).random((240, 2))
    y = (np.sin(7 * x[:, 0]) / 3 + 0.5 > x[:, 1]).astype(int)
    model.fit(x[40:], y[40:])
    x, y = x[:40], y[:40]
    grid = np.stack(np.meshgrid(*[np.linspace(-0.08, 0.08, 15)] * 2), axis=2).reshape(-1, 2)
    stands = [
        (model.predict((row + grid).clip(0, 1)) == k).all() for row, k in zip(x, y, strict=True)
    ]
    result = evaluate(Opaque(model.predict_proba), x, y, eps=0.08)
    assert (result.robust <= stands).all()
    assert np.array_equal(model.predict(result.adversarial) == y, result.robust)


def test_a_plain_attack_refuses_a_model_without_gradients_and_a_stand_in_supplies_them():
    net, x, y = linear_case(classes=2)
    with pytest.raises(InputError, match="BPDA"):
        PGD()(opaque(net), x, y, eps=0.05)
    found = BPDA(PGD(), stand_in=net)(opaque(net), x, y, eps=0.05)
    assert found.success.equal(~exactly_robust(net, x, y, 0.05))


def test_averaging_finds_the_direction_that_single_draws_lose():
    net, x, y = linear_case(classes=2)
    noisy = Hidden(net, lambda x: x + 3 * (x - x.detach()) * torch.randn_like(x))
    truth = ~exactly_robust(net, x, y, 0.05)
    assert PGD(steps=5)(noisy, x, y, eps=0.05).success.sum() < 0.7 * truth.sum()
    assert EOT(PGD(steps=5), draws=100)(noisy, x, y, eps=0.05).success.sum() >= truth.sum() - 1


def test_wrappers_stack_on_any_attack():
    net, x, y = linear_case()
    hidden = Hidden(net, lambda x: (255 * x + torch.randn_like(x)).round() / 255)
    assert EOT(BPDA(DeepFool()), draws=4)(hidden, x, y).success.sum() > 90


@pytest.mark.parametrize(
    "settings", [(3, 1, 0), (4, 2, 1), ((3, 2), (2, 3), (0, 1)), (3, 1, 2, 2), (3, 1, "same")]
)
def test_the_fast_backward_pass_of_a_first_convolution_is_exact(settings):
    layer = nn.Conv2d(3, 5, *settings).requires_grad_(False)
    x = torch.rand(4, 3, 11, 12, requires_grad=True)
    with BetterBackward(0):
        fast = layer(x)
    slopes = [torch.autograd.grad(output.sin().sum(), x)[0] for output in (fast, layer(x))]
    torch.testing.assert_close(*slopes)


@pytest.mark.parametrize("relu", [torch.relu, nn.ReLU(), nn.ReLU(inplace=True), torch.Tensor.relu_])
def test_a_softened_relu_keeps_its_values_and_has_a_sigmoids_slope(relu):
    x = torch.tensor([[-1.0, 0.5, 4.0]], requires_grad=True)
    with BetterBackward(0.25):
        output = relu(x * 1)
    assert output.equal(x.relu())
    torch.testing.assert_close(torch.autograd.grad(output.sum(), x)[0], x.sigmoid())


@pytest.mark.parametrize(
    "layer",
    [nn.LeakyReLU(0.1, True), nn.SiLU(True), nn.GELU(), nn.ELU(), nn.Softplus(), nn.MaxPool2d(2)],
)
def test_other_layers_keep_their_values_and_regain_their_slope_as_softness_goes(layer):
    x = torch.randn(3, 2, 4, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    slopes = []
    for softness in 0, 1e-5, 0.5:
        with BetterBackward(softness):
            output = layer(x * 1)
        assert output.equal(layer(x * 1))
        slopes.append(torch.autograd.grad(output.sum(), x)[0])
    torch.testing.assert_close(slopes[1], slopes[0], atol=1e-3, rtol=0)
    assert (slopes[2] - slopes[0]).abs().max() > 0.05


def test_a_black_box_with_as_many_classes_as_features_is_not_taken_for_a_preprocessing():
    net, x, y = linear_case(classes=8, shape=(8,))
    result = evaluate(opaque(net), x, y, eps=0.1, norm="l2")
    assert result.robust.equal(exactly_robust(net, x, y, 0.1, "l2"))


def test_a_peak_that_no_gradient_leads_to_is_found_from_another_start():
    net, x, _ = linear_case(classes=2)

    def trap(x):  # flat until nearly every value has risen
        rise = 1e4 * (x.mean(dim=1, keepdim=True) - 0.508).relu()
        return net(x) + torch.cat([-rise, rise], dim=1)

    x = 0.5 + 0.3 * (x - x.mean(dim=1, keepdim=True))
    x = x[trap(x).argmax(dim=1) == 0]
    assert PGD()(trap, x, [0] * len(x), eps=0.01).success.float().mean() < 0.7
    assert evaluate(trap, x, [0] * len(x), eps=0.01).robust_accuracy < 0.3


def test_hard_labels_come_with_a_warning_that_the_search_was_blind():
    net, x, y = linear_case(shape=(3,), rows=30)
    labels = Opaque(lambda v: np.eye(5)[opaque(net).scores(v).argmax(axis=1)])
    result = evaluate(labels, x, y, eps=0.05)
    assert "hardly changed" in result.obstacles[-1].seen
    assert result.robust.equal(exactly_robust(net, x, y, 0.05))


def one_hot(z):
    return nn.functional.one_hot(z.argmax(dim=1), z.shape[1]).float()


@pytest.mark.parametrize(
    ("classes", "after"),
    [
        (5, lambda z: 10 * one_hot(z) + 0.01 * z.roll(1, dims=1).sin()),
        (5, lambda z: 100 * one_hot(z) + z),
        (5, lambda z: 10 * (100 * z).softmax(dim=1) + 0.01 * z),
        (5, lambda z: 100 * (100 * z).softmax(dim=1)),
        (5, lambda z: (100 * z).softmax(dim=1).softmax(dim=1)),
        (5, lambda z: ((1000 * z).softmax(dim=1) + (900 * z).softmax(dim=1)) / 2),
        (5, lambda z: (1000 * z).log_softmax(dim=1).exp()),
        (2, lambda z: (1000 * z).softmax(dim=1)[:, 1]),
        (2, lambda z: torch.cat([1 - (p := (1000 * z.diff()).sigmoid()), p], dim=1)),
        (2, lambda z: (100 * z.diff()).tanh()),
    ],
)
def test_an_output_that_moves_in_steps_is_traced_to_its_logits(classes, after):
    net, x, y = linear_case(classes)
    hidden, expected = Hidden(net, after=after), exactly_robust(net, x, y, 0.04)
    result = evaluate(hidden, x, y, eps=0.04)
    assert kinds(result) == ["vanishing"]
    assert result.robust.equal(expected)
    assert PGD()(hidden, x, y, eps=0.04).success.sum() >= 0.9 * (~expected).sum()


def test_steps_that_cannot_be_traced_are_no_all_clear_for_having_a_gradient():
    net, x, y = linear_case(shape=(5,), rows=30)

    def decoy(x):
        chosen = net(x).detach().numpy().argmax(axis=1)
        return 10 * torch.eye(5)[chosen] + 0.01 * x

    result = evaluate(decoy, x, y, eps=0.05)
    assert "hardly changed" in result.obstacles[-1].seen
    assert result.robust.sum() <= exactly_robust(net, x, y, 0.05).sum() + 1
