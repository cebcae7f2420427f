import copy
import itertools

import numpy as np
import pytest
import torch
from scipy import optimize
from torch import nn
from torch.nn import functional

from trueup.errors import InputError
from trueup.labels.methods import CoTeaching, Mixup
from trueup.robustness import evaluate
from trueup.robustness.certificates import (
    CertifiedTraining,
    SemidefiniteTraining,
    Sparsity,
    UnsupportedLayerError,
    certify,
    interval_init,
)
from trueup.robustness.certificates.semidefinite import (
    dual_point,
    estimate,
    gradient_bound,
    two_layers,
)
from trueup.robustness.certificates.tracing import trace
from trueup.training import Method, train

EPS = 0.1
METHODS = {
    "interval": lambda: CertifiedTraining(EPS),
    "crown": lambda: CertifiedTraining(EPS, crown=True, clean=0.2),
    "semidefinite": lambda: SemidefiniteTraining(EPS),
}
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def tempting(rows):
    """One robust feature that is mostly right, and many brittle ones that are right."""
    y = torch.arange(rows) % 2
    side = 2 * y[:, None] - 1
    sturdy = 0.4 * side * torch.where(torch.rand(rows, 1) < 0.93, 1, -1)
    brittle = 0.05 * side + 0.02 * torch.randn(rows, 31)
    return (0.5 + torch.cat([sturdy, brittle], dim=1)).clamp(0, 1), y


class Centre(nn.Module):
    def forward(self, x):
        return (x - 0.5) * 4


def network(classes=2):
    return nn.Sequential(Centre(), nn.Linear(32, 24), nn.ReLU(), nn.Linear(24, classes))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", METHODS)
def test_training_makes_rows_certifiable_and_no_attack_breaks_them(name, device):
    data, (x, y), plain = tempting(512), tempting(200), network()
    hardened = copy.deepcopy(plain)
    options = {"epochs": 10, "batch_size": 64, "learning_rate": 0.02, "device": device}
    train(plain, data, **options)
    train(hardened, data, [METHODS[name]()], **options)

    only = ["semidefinite"] if name == "semidefinite" else ["interval"]
    result = certify(hardened.to(device), x, y, eps=EPS, methods=only)

    assert certify(plain, x, y, eps=EPS).certified_accuracy < 0.5
    assert result.certified_accuracy > 0.85
    assert not (result.certified & ~evaluate(hardened, x, y, eps=EPS).robust).any()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_convolutional_network_with_batch_norm_and_dropout_trains(norm, device):
    x, y = tempting(512)
    x, eps = x.view(-1, 2, 4, 4), {"linf": EPS, "l2": 0.2}[norm]
    layers = [nn.Conv2d(2, 8, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(8), nn.ReLU()]
    net = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.1), nn.Linear(32, 2))
    method = CertifiedTraining(eps, norm=norm, crown=True)
    train(net, (x, y), [method], epochs=8, batch_size=64, learning_rate=0.02, device=device)
    x, y = x[:100], y[:100]
    result = certify(net.to(device), x, y, eps=eps, norm=norm)
    assert result.certified_accuracy > 0.8
    assert not (result.certified & ~evaluate(net, x, y, eps=eps, norm=norm).robust).any()


@pytest.mark.parametrize(("norm", "dual"), [("linf", 1), ("l2", 2)])
def test_a_linear_models_loss_has_its_closed_form(norm, dual):
    (x, y), net = tempting(64), nn.Linear(32, 1)
    lead = (2 * y - 1) * net(x)[:, 0]
    expected = functional.softplus(EPS * net.weight.norm(dual) - lead).mean().item()
    method = CertifiedTraining(EPS, norm=norm, bounds=None, ramp=0)
    history = train(net, (x, y), [method], epochs=1, device="cpu")
    assert history.losses == pytest.approx([expected], rel=1e-5)


def test_a_radius_of_zero_is_plain_training():
    data, net = tempting(128), network()
    plain = train(copy.deepcopy(net), data, epochs=3, device="cpu")
    history = train(net, data, [CertifiedTraining(0)], epochs=3, device="cpu")
    assert history.losses == pytest.approx(plain.losses)


def test_the_radius_ramps_from_step_to_step():
    method, radii = CertifiedTraining(EPS, ramp=0.48), []

    class Watch(Method):
        def after_backward(self, backward, run):
            radii.append(method.radius(run))

    train(network(), tempting(100), [method, Watch()], epochs=10, batch_size=10)
    assert radii[0] == 0
    assert 0 < np.diff(radii[2:50]).min() <= np.diff(radii).max() < EPS / 30
    assert radii[49:] == pytest.approx([EPS] * 51)


@pytest.mark.parametrize("name", METHODS)
def test_an_interrupted_run_resumes_exactly(name, tmp_path):
    class Interrupt(Method):
        armed = False

        def sample(self, order, run):
            if Interrupt.armed and run.epoch == 1:
                raise KeyboardInterrupt
            return order

    def run(**options):
        net = copy.deepcopy(start)
        methods = [Interrupt(), CoTeaching(), Mixup(), METHODS[name]()]
        train(net, data, methods, epochs=6, batch_size=32, device="cpu", **options)
        return net.state_dict()

    data, start = tempting(96), network(3)
    whole, Interrupt.armed = run(), True
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=tmp_path / "run")
    Interrupt.armed = False
    torch.testing.assert_close(run(checkpoint=tmp_path / "run"), whole, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("methods", "middle", "message"),
    [
        (lambda: [CertifiedTraining(EPS)], nn.SiLU(), "'silu', in SiLU"),
        (lambda: [SemidefiniteTraining(EPS)], nn.Identity(), "no activation"),
        (lambda: [CertifiedTraining(EPS), Mixup()], nn.ReLU(), "List Mixup before"),
        (lambda: [CertifiedTraining(8)], nn.ReLU(), "8/255"),
        (lambda: [CertifiedTraining(EPS, bounds=(1, 2))], nn.ReLU(), "outside the bounds"),
        (lambda: [CertifiedTraining(EPS, ramp=1)], nn.ReLU(), "ramp must"),
        (lambda: [SemidefiniteTraining(-1)], nn.ReLU(), "eps must"),
    ],
)
def test_what_cannot_be_trained_is_refused_at_the_start(methods, middle, message):
    with pytest.raises(InputError, match=message):
        train(nn.Sequential(nn.Linear(32, 4), middle, nn.Linear(4, 2)), tempting(8), methods())


def published_matrix(first, difference):
    """The paper's M, with the inputs first."""
    products = (first.double().T * difference).numpy()
    block = np.c_[products.sum(axis=1), products]
    return np.block(
        [[np.zeros((len(block),) * 2), block], [block.T, np.zeros((len(block.T),) * 2)]]
    )


@pytest.mark.parametrize("seed", range(8))
def test_the_semidefinite_bound_holds_for_every_pattern_of_active_units(seed):
    torch.manual_seed(seed)
    first, difference = torch.randn(8, 2 + 2 * seed), torch.randn(8)
    difference[0] = first[1] = first[:, 1] = 0
    patterns = torch.tensor(list(itertools.product([0.0, 1.0], repeat=8)))
    steepest = ((patterns * difference) @ first).abs().sum(dim=1).max()
    bound = gradient_bound(first, difference)
    assert steepest <= bound <= 1.79 * steepest  # Grothendieck's inequality
    assert estimate(first, difference) <= bound * (1 + 1e-6)

    c = dual_point(first, difference).numpy()
    top = np.linalg.eigvalsh(published_matrix(first, difference) - np.diag(c))[-1]
    assert top <= 0
    assert bound == pytest.approx(c.clip(0).sum() / 4)


def test_the_semidefinite_bound_matches_a_general_solver():
    first, difference = torch.randn(5, 6), torch.randn(5)
    matrix = published_matrix(first, difference)

    def barrier(c, weight):
        values, vectors = np.linalg.eigh(np.diag(c) - matrix)
        if values[0] <= 0:
            return 1e9, np.zeros_like(c)
        return c.sum() - weight * np.log(values).sum(), 1 - weight * (vectors**2 / values).sum(1)

    c = np.abs(matrix).sum(axis=1) + 1
    for weight in np.geomspace(1, 1e-4, 9):
        c = optimize.minimize(barrier, c, args=(weight,), jac=True).x
    assert gradient_bound(first, difference) == pytest.approx(c.sum() / 4, rel=1e-3)


def test_a_network_without_weights_has_a_bound_of_zero():
    assert gradient_bound(torch.zeros(3, 4), torch.ones(3)) == 0


def test_layers_round_the_activation_are_multiplied_out():
    inner = [nn.Linear(6, 5), nn.BatchNorm1d(5), nn.Sigmoid(), nn.Linear(5, 4), nn.Linear(4, 3)]
    net, x = nn.Sequential(nn.Flatten(), *inner).eval(), torch.rand(3, 2, 3)
    net[2].running_var.fill_(4)
    first, second = two_layers(trace(net, x), x)
    assert torch.allclose(first, net[1].weight / 2 / 4, atol=1e-6)
    assert torch.allclose(second, net[5].weight @ net[4].weight, atol=1e-6)
    with pytest.raises(UnsupportedLayerError, match="Convolution"):
        two_layers(trace(nn.Sequential(nn.Conv1d(2, 2, 1), net), x), x)


def test_interval_init_keeps_an_interval_as_wide_through_a_layer_and_its_relu():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(8, 64, 3), nn.Linear(400, 300), nn.Linear(300, 2))
    last = net[2].weight.clone()
    interval_init(net)
    for layer in net[:2]:  # a ReLU then halves the width, on average
        assert layer.weight.abs().flatten(1).sum(dim=1).mean().item() == pytest.approx(2, rel=0.05)
    assert net[2].weight.equal(last)


def test_sparsity_adds_the_norm_of_the_weights_to_the_loss():
    data, net = tempting(64), network()
    norm = sum(p.abs().sum().item() for name, p in net.named_parameters() if "weight" in name)
    plain, sparse = (
        train(copy.deepcopy(net), data, methods, epochs=1).losses[0]
        for methods in ([], [Sparsity(0.01)])
    )
    assert sparse - plain == pytest.approx(0.01 * norm, rel=1e-4)
