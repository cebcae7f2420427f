import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from trueup.errors import InputError
from trueup.models.networks import small_cnn
from trueup.numerics.ascent import BALLS
from trueup.robustness import evaluate
from trueup.robustness.certificates import UnsupportedLayerError, certify
from trueup.robustness.certificates import bounds as propagation
from trueup.robustness.certificates.bounds import Enclosure, outward
from trueup.robustness.certificates.layers import Box
from trueup.robustness.certificates.tracing import trace

ACTIVATIONS = [
    nn.ReLU(inplace=True),
    nn.LeakyReLU(0.2),
    nn.LeakyReLU(3.0),
    nn.ELU(),
    nn.ELU(2.0),
    nn.SELU(),
    nn.Softplus(),
    nn.Softsign(),
    nn.Sigmoid(),
    nn.Tanh(),
    nn.Hardtanh(-0.2, 0.3),
    nn.ReLU6(),
]


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Handwritten(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(2, 3, 3), nn.Linear(12, 3)
        self.register_buffer("mean", torch.tensor([0.4, 0.6]).view(1, 2, 1, 1))

    def forward(self, x):
        x = functional.max_pool2d(self.conv((x - self.mean.to(x)) / 0.3).relu(), 2)
        x = functional.dropout(1 - 2 * x.view(x.size(0), -1), training=self.training)
        return functional.log_softmax(self.head(x), dim=1)


def normalised(channels):
    layer = nn.BatchNorm2d(channels)
    for values in layer.weight.data, layer.bias.data, layer.running_mean:
        values.normal_()
    layer.running_var.uniform_(0.5, 2)
    return layer


def headed(*layers):
    body = nn.Sequential(*layers, nn.Flatten()).eval()
    return nn.Sequential(body, nn.Dropout(), nn.Linear(body(torch.rand(2, 2, 6, 6)).shape[1], 3))


NETWORKS = {
    "strided": lambda: headed(
        nn.Conv2d(2, 4, 3, 2), nn.ReLU(), nn.Conv2d(4, 4, 2, 2, 2, 2, groups=2), nn.ReLU()
    ),
    "padded": lambda: headed(
        nn.Conv2d(2, 2, 3, padding="same", bias=False),
        nn.Tanh(),
        nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect"),
        nn.ConstantPad2d(1, -0.5),
        nn.ReLU(),
    ),
    "max-pooled": lambda: headed(nn.Conv2d(2, 3, 2), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()),
    "overlapping": lambda: headed(
        nn.Conv2d(2, 3, 1), nn.MaxPool2d(3, 1, 1), normalised(3), nn.AdaptiveMaxPool2d(4)
    ),
    "averaged": lambda: headed(
        normalised(2), nn.Conv2d(2, 3, 1), nn.ReLU(), nn.AvgPool2d(3, 1), nn.AdaptiveAvgPool2d(3)
    ),
    "indexed": lambda: headed(
        Apply(lambda x: x[:, [0, 0, 1]].permute(0, 2, 3, 1).mean(dim=1)),
        nn.Linear(3, 4),
        nn.ELU(),
        nn.Conv1d(6, 2, 2),
    ),
    "handwritten": Handwritten,
    "small_cnn": lambda: nn.Sequential(nn.ZeroPad2d(2), small_cnn(2, 3, width=2)),
}


def dense(*widths, activation=None):
    layers = [nn.Linear(widths[0], widths[1])]
    for pair in itertools.pairwise(widths[1:]):
        layers += [activation or nn.ReLU(), nn.Linear(*pair)]
    return nn.Sequential(*layers)


def leads(logits, labels):
    return logits.gather(1, labels[:, None]) - logits


def least_lead(logits, labels):
    return leads(logits, labels).scatter(1, labels[:, None], torch.inf).amin(dim=1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("norm", "dual"), [("linf", 1), ("l2", 2)])
@pytest.mark.parametrize("method", ["interval", "crown-interval", "crown"])
def test_one_affine_layer_is_bounded_exactly(norm, dual, method):
    net, x = nn.Linear(7, 4), torch.randn(200, 7)
    y = net(x).argmax(dim=1)
    slopes = (net.weight[y, None] - net.weight).norm(dual, dim=2)
    exact = least_lead(net(x) + 0.1 * slopes, y).detach()

    result = certify(net, x, y, eps=0.1, norm=norm, bounds=None, methods=[method])

    assert torch.allclose(result.margin.float(), exact, atol=2e-5)
    assert torch.equal(result.certified, exact > 0)
    assert 0.2 < result.certified_accuracy < 0.95


def test_bounds_for_each_coordinate_shrink_the_ball():
    net = nn.Linear(2, 1)
    net.load_state_dict({"weight": torch.ones(1, 2), "bias": torch.tensor([-0.9])})
    x, limits = np.array([[0.5, 0.5]]), (np.array([0.5, 0.45]), np.array([9, 9]))
    assert not certify(net, x, [1], eps=0.2).certified[0]
    assert certify(net, x, [1], eps=0.2, bounds=limits).margin == pytest.approx([0.05], abs=1e-5)


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_each_activation_lies_between_its_lines(activation):
    layer = trace(nn.Sequential(activation, nn.Linear(2, 2)), torch.zeros(2, 2))[0]
    ends = torch.tensor([-30, -7, -1, -0.3, -0.2, -1e-9, 0, 0.1, 0.2, 0.3, 1, 6, 7, 30]).double()
    lower, upper = torch.combinations(ends, with_replacement=True).T
    below, above = layer.lines(Box(lower, upper))
    x = torch.lerp(lower, upper, torch.linspace(0, 1, 301).double()[:, None])
    y = activation(x.clone())
    assert (below.slope * x + below.offset <= y + 1e-8).all()
    assert (above.slope * x + above.offset >= y - 1e-8).all()
    assert (y.diff(dim=0) <= layer.steepest * x.diff(dim=0) + 1e-8).all()


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_searched_outputs_stay_inside_the_bounds(name, norm):
    net, x, y = NETWORKS[name]().eval(), torch.rand(6, 2, 6, 6), torch.arange(6) % 3
    radii = torch.tensor([0, 1e-3, 0.01, 0.05, 0.2, 0.5])
    ball = BALLS[norm](x, radii, torch.tensor(0.0), torch.tensor(1.0))
    found = leads(net(x), y).detach()
    for rival in range(3):
        point = x
        for _ in range(8):
            lead = leads(net(point := point.detach().requires_grad_()), y)
            found = found.minimum(lead.detach())
            point = ball.ascend(
                point, -torch.autograd.grad(lead[:, rival].sum(), point)[0], radii / 3
            )
    with torch.no_grad():
        for tighten, linear in (False, False), (False, True), (True, True):
            enclosure = Enclosure(trace(net, x), outward(ball), tighten=tighten)
            margins = enclosure.margins(y, linear=linear)
            assert (margins <= found + 1e-6).all()
            assert (margins[0] >= found[0] - 5e-3).all()
        assert (margins[1] >= found[1] - 5e-3).all()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.integers(0, 10**6),
    st.sampled_from(ACTIVATIONS),
    st.integers(1, 3),
    st.sampled_from(["linf", "l2"]),
    st.sampled_from([0.01, 0.05, 0.2]),
)
def test_no_attack_and_no_point_of_a_grid_breaks_a_certified_row(
    seed, activation, depth, norm, eps
):
    torch.manual_seed(seed)
    net, x = dense(2, *[8] * depth, 3, activation=activation), torch.rand(24, 2)
    with torch.no_grad():
        for layer in net[::2]:
            layer.weight.mul_(3)
        net[-1].bias.sub_(net(x).mean(dim=0))  # so that the classes meet among the rows
        y = net(x).argmax(dim=1)
        moves = eps * torch.cartesian_prod(*[torch.linspace(-1, 1, 31)] * 2)
        if norm == "l2":
            moves = moves.renorm(2, 0, eps)
        points = (x + moves[:, None]).clamp(0, 1).flatten(0, 1)
        grid = least_lead(net(points), y.repeat(len(moves))).view(len(moves), -1).amin(dim=0)

    result = certify(net, x, y, eps=eps, norm=norm)

    assert (result.margin <= grid).all()
    assert not (result.certified & ~evaluate(net, x, y, eps=eps, norm=norm).robust).any()


def test_each_method_certifies_rows_that_the_one_before_left():
    net, x = dense(10, 30, 30, 30, 3), torch.rand(300, 10)
    net[-1].bias.data -= net(x).mean(dim=0).detach()
    y = net(x).argmax(dim=1)
    result = certify(net, x, y, eps=0.004)
    assert list(result.proofs) == ["interval", "crown-interval", "crown"]
    assert min(result.proofs.values()) > 0
    assert sum(result.proofs.values()) == result.certified.sum()
    assert result.certified_accuracy > evaluate(net, x, y, eps=0.004).robust_accuracy - 0.03


def test_a_budget_stops_the_costly_methods_and_says_so():
    net, x = dense(10, 30, 30, 30, 3), torch.rand(300, 10)
    net[-1].bias.data -= net(x).mean(dim=0).detach()
    y = net(x).argmax(dim=1)
    none, some, whole = (certify(net, x, y, eps=0.004, budget=b) for b in (0, 3e6, 1e9))
    assert none.proofs["crown"] == 0 < some.proofs["crown"] < whole.proofs["crown"]
    assert (none.cut_short, some.cut_short, whole.cut_short) == (True, True, False)
    assert none.proofs["crown-interval"] == whole.proofs["crown-interval"]
    hopeless = certify(net, x, y, eps=0.5, methods="crown-interval", budget=0)
    assert hopeless.cut_short
    assert hopeless.margin.isfinite().sum() == 32


def test_the_result_does_not_depend_on_how_the_work_is_split(monkeypatch):
    net, x = NETWORKS["strided"](), torch.rand(8, 2, 6, 6)
    y = net.eval()(x).argmax(dim=1)
    whole = certify(net, x, y, eps=0.4, methods=["crown"]).margin
    monkeypatch.setattr(propagation, "WORKING_VALUES", 1)
    alone = [certify(net, x[[i]], y[[i]], eps=0.4, methods="crown").margin for i in range(8)]
    assert torch.allclose(torch.cat(alone), whole)


def test_a_lead_that_float32_loses_is_not_certified():
    net = nn.Sequential(nn.Linear(1, 1), nn.ReLU(), nn.Linear(1, 1))
    weights = {
        "0.weight": [[1.0]],
        "0.bias": [2.0**24],
        "2.weight": [[1.0]],
        "2.bias": [-(2.0**24)],
    }
    net.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    assert net(torch.tensor([[2.0], [0.9]])).flatten().tolist() == [2, 0]  # exactly, 2 and 0.9
    result = certify(net, [[2.0]], [1], eps=1.1, bounds=None)
    assert result.correct[0]
    assert not result.certified[0]


def test_ties_and_wrong_rows_are_not_certified():
    x = np.array([[0.5, 0.5], [0.2, 0.8], [0.2, 0.8]])
    result = certify(nn.Identity(), x * 3, [0, 0, 1], eps=0, bounds=None)
    assert result.correct.tolist() == [True, False, True]
    assert result.certified.tolist() == [False, False, True]


@pytest.mark.parametrize("classes", [1, 3])
def test_a_final_softmax_or_sigmoid_changes_nothing(classes):
    net, x = dense(4, 8, classes), torch.rand(50, 4)
    net[-1].bias.data -= net(x).mean(dim=0).detach()
    y = net(x).argmax(dim=1) if classes > 1 else (net(x)[:, 0] > 0).long()
    ending = [nn.Softmax(dim=1)] if classes > 1 else [nn.Sigmoid(), Apply(torch.squeeze)]
    bare, squashed = (certify(n, x, y, eps=0.03) for n in (net, nn.Sequential(net, *ending)))
    assert torch.equal(bare.margin, squashed.margin)
    assert 0.2 < bare.certified_accuracy < 1


def test_a_sigmoid_of_several_logits_may_round_them_to_a_tie():
    result = certify(nn.Sigmoid(), [[-1.0, 1], [14, 40]], [1, 1], eps=0.5, bounds=None)
    assert result.correct.all()
    assert result.certified.tolist() == [True, False]


def swallow(x):
    try:
        return x.sin_()
    except ValueError:
        return x


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.GELU(), "'gelu', in GELU"),
        (nn.LayerNorm(4), "'layer_norm', in LayerNorm"),
        (nn.LeakyReLU(-1.0), "negative slope, in LeakyReLU"),
        (nn.BatchNorm1d(4, track_running_stats=False), "running statistics, in BatchNorm1d"),
        (nn.Softmax(dim=1), "'linear' after a softmax"),
        (Apply(lambda x: x + x.relu()), "skip connection, in Apply"),
        (Apply(lambda x: x * x), "'mul'"),
        (Apply(lambda x: 1 / (x + 9)), "'r.*div'"),
        (Apply(lambda x: torch.div(x, 2, rounding_mode="floor")), "'div' as called"),
        (Apply(lambda x: x if x.max() < 99 else -x), "'max'"),
        (Apply(lambda x: x.half().float()), "'half'"),
        (Apply(lambda x: x.to(torch.bfloat16).float()), "bfloat16"),
        (Apply(lambda x: x[torch.arange(len(x)).roll(1)]), "across rows"),
        (Apply(lambda x: x + 1e-9 * torch.randn(4)), "random"),
        (Apply(lambda x: functional.dropout(x, 0.5)), "stays random"),
        (Apply(lambda x: x if len(x) < 10 else 5 - x), "from call to call"),
        (Apply(lambda x: torch.from_numpy(x.numpy())), "'numpy'"),
        (Apply(swallow), "'sin'"),
    ],
)
def test_what_cannot_be_bounded_is_refused_by_name(layer, message):
    net = nn.Sequential(nn.Linear(4, 4), layer, nn.Linear(4, 2))
    with pytest.raises(UnsupportedLayerError, match=message):
        certify(net, torch.rand(20, 4), [0] * 20, eps=0.1)


def test_a_hook_is_part_of_the_network():
    net = nn.Linear(1, 1)
    net.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.zeros(1)})
    assert certify(net, [[2.0]], [1], eps=1, bounds=None).certified[0]
    net.register_forward_hook(lambda module, inputs, output: output - 1.5)
    assert not certify(net, [[2.0]], [1], eps=1, bounds=None).certified[0]


def test_the_network_and_the_rows_are_left_as_they_were():
    net, x = nn.Sequential(nn.ReLU(inplace=True), NETWORKS["averaged"]()), torch.randn(4, 2, 6, 6)
    before = x.clone(), {name: value.clone() for name, value in net.train().state_dict().items()}
    certify(net, x, [0, 1, 2, 0], eps=0.1, bounds=None)
    assert all(module.training for module in net.modules())
    torch.testing.assert_close((x, dict(net.state_dict())), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": 8}, "8/255"),
        ({"eps": None}, "eps must"),
        ({"eps": 0.1, "bounds": (2, 3)}, "outside the bounds"),
        ({"eps": 0.1, "methods": ["crwn"]}, "Did you mean 'crown'"),
        ({"eps": 0.1, "methods": []}, "Choose from"),
        ({"eps": 0.1, "methods": ["semidefinite"], "norm": "l2"}, "linf"),
        ({"eps": 0.1, "methods": ["semidefinite"]}, "Activation, Activation"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(InputError, match=message):
        certify(dense(2, 3, 3, 2), torch.rand(4, 2), [0, 1, 0, 1], **options)
