import subprocess
import sys
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import Hidden, distance, exactly_robust, linear_case, small_cnn
from torch import nn

from trueup import InputError
from trueup.robustness import APGD, evaluate


@settings(max_examples=20)
@given(
    classes=st.integers(2, 14),
    norm=st.sampled_from(["linf", "l2"]),
    bounds=st.sampled_from([(0, 1), (-3, 5), (0, 255)]),
    share=st.floats(0.01, 0.1),
    seed=st.integers(0, 1000),
)
def test_a_linear_model_gets_its_exact_verdict(classes, norm, bounds, share, seed):
    net, x, y = linear_case(classes, seed=seed, low=bounds[0], high=bounds[1])
    eps = share * (bounds[1] - bounds[0]) * (4 if norm == "l2" else 1)
    result = evaluate(net, x, y, eps=eps, norm=norm, bounds=bounds)
    assert result.robust.equal(exactly_robust(net, x, y, eps, norm, bounds))
    assert result.robust.equal(net(result.adversarial).argmax(dim=1) == y)
    assert distance(result.adversarial, x, norm).max() <= eps * (1 + 1e-6)
    assert bounds[0] <= result.adversarial.min() <= result.adversarial.max() <= bounds[1]


def test_a_distant_class_with_a_steep_slope_is_found():
    net, x, _ = linear_case(6, shape=(400,))
    net[1].weight.data[5] *= 30
    net[1].bias.data[5] = -net[1].weight.data[5].sum() / 2
    x -= (
        (net(x)[:, 5:].detach() + 40) * net[1].weight.data[5] / net[1].weight.data[5].square().sum()
    )
    x = x.clamp(0, 1)
    y = net(x).argmax(dim=1)
    assert evaluate(net, x, y, eps=0.005).robust.equal(exactly_robust(net, x, y, 0.005))


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.02), ("l2", 0.2)])
def test_no_row_that_apgd_breaks_is_left_and_it_costs_less(norm, eps):
    net, x, y = small_cnn(channels=3)
    eps /= 2
    result, apgd = evaluate(net, x, y, eps=eps, norm=norm), APGD()(net, x, y, eps=eps, norm=norm)
    assert 0 < result.robust.sum() < len(x)
    assert not (result.robust & apgd.success).any()
    assert not result.obstacles


def test_rows_far_from_breaking_get_little_of_the_budget():
    net, x, y = linear_case()
    assert evaluate(net, x, y, eps=1e-4).backward_passes < 10 * len(x)


def test_a_verdict_depends_neither_on_the_batch_nor_on_the_run():
    net, x, y = small_cnn()
    whole, again = (evaluate(net, x, y, eps=0.02) for _ in range(2))
    assert whole.adversarial.equal(again.adversarial)
    assert evaluate(net, x, y, eps=0.02, batch_size=np.int64(7), seed=np.int64(0)).robust.equal(
        whole.robust
    )
    assert evaluate(net, x[:9], y[:9], eps=0.02).robust.equal(whole.robust[:9])


def test_the_network_sees_a_batch_at_most_and_passes_are_counted():
    net, x, y = linear_case(rows=300)
    forward, backward = [], []

    def count(x):
        forward.append(len(x))
        if x.requires_grad:
            x.register_hook(lambda gradient: backward.append(len(gradient)))
        return x

    result = evaluate(Hidden(net, count), x, y, eps=0.03, batch_size=16)
    assert max(forward) == 16
    assert result.forward_passes == sum(forward)
    assert 0 <= result.backward_passes - sum(backward) <= 16  # one probe goes round the hook


def test_accuracy_against_radius_is_exact_at_the_radii_asked_for():
    net, x, y = linear_case()
    y[:5] = (y[:5] + 1) % 5
    result = evaluate(net, x, y, eps=0.08, radii=[0.02, 0.04])
    for radius in 0, 0.02, 0.04, 0.08:
        assert result.accuracy_at(radius) == int(exactly_robust(net, x, y, radius).sum()) / len(x)
    assert result.clean_accuracy == 0.95
    assert result.robust_accuracy == result.accuracy_at(0.08)


def test_arrays_come_back_as_arrays_and_stay_unchanged():
    net, x, y = linear_case()
    np.save("x.npy", x.double().numpy())
    stored = np.load("x.npy", mmap_mode="r")[::-1]
    result = evaluate(Hidden(net, lambda x: x.mul_(1)), stored, y.numpy()[::-1], eps=0.03)
    assert result.adversarial.dtype == np.float64
    assert np.array_equal(result.robust[::-1], exactly_robust(net, x, y, 0.03))


def test_bounds_may_differ_by_feature_or_be_absent():
    net, x, y = linear_case()
    low, high = torch.zeros(24), torch.ones(24)
    x[:, :12] = low[:12] = high[:12] = 0.5
    y = net(x).argmax(dim=1)
    result = evaluate(net, x, y, eps=0.1, bounds=(low.numpy(), high))
    assert result.adversarial[:, :12].eq(0.5).all()
    assert result.robust.equal(exactly_robust(net, x, y, 0.1, bounds=(low, high)))
    free = evaluate(net, x, y, eps=0.3, norm="l2", bounds=None)
    assert free.robust.equal(exactly_robust(net, x, y, 0.3, "l2", (-torch.inf, torch.inf)))


@pytest.mark.parametrize(
    "after",
    [
        lambda z: z[:, 1:] - z[:, :1],
        lambda z: z[:, 1] - z[:, 0],
        lambda z: (z[:, 1:] - z[:, :1]).squeeze(),
        lambda z: (1000 * (z[:, 1:] - z[:, :1])).sigmoid().squeeze(1),
        lambda z: 1 / (1 + (z[:, :1] - z[:, 1:]).exp()),
        lambda z: SimpleNamespace(logits=z),
        lambda z: {"logits": z},
        lambda z: (z, None),
    ],
)
def test_two_classes_are_read_from_any_usual_output(after):
    net, x, y = linear_case(classes=2)
    result = evaluate(Hidden(net, after=after), x, y, eps=0.05)
    assert result.correct.all()
    assert result.robust.equal(exactly_robust(net, x, y, 0.05))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_network_may_have_another_precision(dtype):
    net, x, y = linear_case()
    result = evaluate(deepcopy(net).to(dtype), x, y, eps=0.04)
    assert (result.robust != exactly_robust(net, x, y, 0.04)).sum() <= 3


def test_a_radius_of_zero_changes_nothing():
    net, x, y = linear_case()
    result = evaluate(net, x, y, eps=0)
    assert result.adversarial.equal(x)
    assert result.robust.all()


def test_a_model_wrong_on_every_row_is_not_attacked():
    net, x, y = linear_case()
    result = evaluate(net, x, (y + 1) % 5, eps=0.1)
    assert result.clean_accuracy == result.robust_accuracy == result.backward_passes == 0
    assert result.adversarial.equal(x)


@pytest.mark.parametrize("fails", [False, True])
def test_a_training_network_is_attacked_in_eval_mode_and_given_back_as_it_was(fails):
    net, x, y = small_cnn()
    expected = evaluate(net, x, y, eps=0.02).robust
    net.train()[-1].eval()
    net[0].bias.requires_grad = False
    net[0].weight.grad = torch.ones_like(net[0].weight)
    calls = []

    def count(x):
        calls.append(net[1].num_batches_tracked.add_(1))
        if fails and len(calls) == 15:
            raise KeyboardInterrupt
        return x

    def state():
        flags = [m.training for m in net.modules()] + [p.requires_grad for p in net.parameters()]
        tensors = *net.state_dict().values(), net[0].weight.grad, torch.get_rng_state()
        return flags, [tensor.tolist() for tensor in tensors], net[-2].weight.grad

    before = state()
    if fails:
        with pytest.raises(KeyboardInterrupt):
            evaluate(Hidden(net, count), x, y, eps=0.02)
    else:
        assert evaluate(Hidden(net, count), x, y, eps=0.02).robust.equal(expected)
    assert state() == before


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_may_be_called_with_gradients_off(mode):
    net, x, y = linear_case()
    with mode():
        result = evaluate(net, x.clone(), y.clone(), eps=0.03)
    assert result.robust.equal(exactly_robust(net, x, y, 0.03))
    assert not result.obstacles


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"eps": 8}, "Did you mean 8/255"),
        ({"eps": -0.1}, "at least 0"),
        ({"eps": float("nan")}, "finite"),
        ({"eps": "8/255"}, "finite number"),
        ({"radii": [0.5]}, "must not exceed"),
        ({"norm": "l_inf"}, "Did you mean 'linf'"),
        ({"bounds": (1, 0)}, "low must not exceed"),
        ({"bounds": (0, [1, 1])}, "broadcast"),
        ({"seed": -1}, "seed"),
        ({"batch_size": 0}, "batch_size"),
        ({"x": torch.randn(100, 24)}, "outside the bounds.*normalised"),
        ({"x": torch.full((100, 24), torch.nan)}, "Row 0 of x holds NaN"),
        ({"x": torch.rand(100, 7)}, r"fails on inputs of shape \(8, 7\)"),
        ({"x": torch.rand(0, 24)}, "empty"),
        ({"x": [["a"]] * 100}, "real numbers"),
        ({"y": [0, 1]}, "one class for each of 100 rows"),
        ({"y": ["cat"] * 100}, "class numbers"),
        ({"y": [0.5] * 100}, "class numbers"),
        ({"y": [5] * 100}, "only 5 classes"),
        ({"net": "resnet"}, "must be a torch.nn.Module"),
        ({"net": lambda x: {}["weights"]}, "fails on inputs.*KeyError"),
        ({"net": lambda x: x * torch.nan}, "NaN"),
        ({"net": lambda x: x.argmax(dim=1)}, "integers"),
        ({"net": lambda x: x.view(-1, 6, 4)}, "one score per row and class"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    net, x, y = linear_case()
    with pytest.raises(InputError, match=message):
        evaluate(**{"net": net, "x": x, "y": y, "eps": 0.1, **change})


def test_nan_near_a_row_is_never_read_as_robust():
    net, x, y = linear_case()
    with pytest.raises(InputError, match="NaN"):
        evaluate(Hidden(net, lambda v: v + 0 * (v + 1e-3).sqrt()), x, y, eps=0.1, bounds=None)


def test_a_recurrent_network_is_attacked():
    torch.manual_seed(0)
    x, net = torch.rand(30, 5, 3), nn.GRU(3, 4, batch_first=True)
    net = Hidden(net, lambda x: 8 * x - 4, lambda output: output[1][0])
    result = evaluate(net, x, net(x).argmax(dim=1), eps=0.5)
    assert result.robust_accuracy < 0.1


def test_the_package_imports_without_torch():
    code = "import sys; from trueup.robustness import Evaluation; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("wrap", [lambda net: lambda x: net(x), lambda net: net.forward])
def test_a_network_behind_a_function_is_attacked_in_eval_mode_and_given_back(wrap):
    net, x, y = small_cnn()
    expected, before = evaluate(net, x, y, eps=0.02).robust, deepcopy(net.state_dict())
    assert evaluate(wrap(net.train()), x, y, eps=0.02).robust.equal(expected)
    assert all(module.training for module in net.modules())
    assert all(parameter.requires_grad for parameter in net.parameters())
    torch.testing.assert_close(net.state_dict(), before)
