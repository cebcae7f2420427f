"""Train a network so that its certificates hold."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from trueup.errors import InputError
from trueup.numerics.ascent import Bounds
from trueup.robustness.certificates.bounds import Enclosure
from trueup.robustness.certificates.semidefinite import TwoLayers, ascend, start, two_layers
from trueup.robustness.certificates.tracing import trace
from trueup.robustness.task import checked_radius, checked_task
from trueup.training import Batch, Method, Run

_WARM_UP = 0.02  # the share of the run at radius 0


class _WorstCase(Method, ABC):
    """Cross-entropy of the worst logits that a bound allows, within a radius that grows."""

    def __init__(self, eps: float, ramp: float, clean: float) -> None:
        super().__init__()
        if not (0 <= ramp <= 1 - _WARM_UP and 0 <= clean <= 1):
            raise InputError(f"ramp must be from 0 to {1 - _WARM_UP}, and clean from 0 to 1.")
        self.eps, self.ramp, self.clean = checked_radius(eps, "eps"), ramp, clean

    @abstractmethod
    def margins(self, network: int, x: Tensor, labels: Tensor, logits: Tensor, run: Run) -> Tensor:
        """(rows, classes) lower bounds on the label's lead, within :meth:`radius`."""

    def setup(self, run: Run) -> None:
        """Require inputs that can be bounded, and that no later method changes them."""
        _floats(next(run.rows.in_order(2))[0], self)
        for later in run.methods[run.methods.index(self) + 1 :]:
            if later.overrides("perturb"):
                raise InputError(f"List {type(later).__name__} before {type(self).__name__}.")

    def ramped(self, run: Run) -> float:
        """How much of the ramp is behind, from 0 to 1."""
        return min(max((run.progress - _WARM_UP) / self.ramp, 0), 1) if self.ramp else 1.0

    def radius(self, run: Run) -> float:
        """The present radius. It grows slowly at first, and then linearly."""
        return self.eps * _ease_in(self.ramped(run))

    def perturb(self, batch: Batch, run: Run) -> Batch:
        """Note the inputs; change nothing."""
        self._inputs = batch.inputs
        return batch

    def criterion(self, logits: Tensor, labels: Tensor, rows: Tensor, run: Run) -> Tensor:
        """The worst-case loss, blended with the plain one."""
        plain = super().criterion(logits, labels, rows, run)
        if not self.radius(run):
            return plain
        x = self._inputs
        margins = [self.margins(at, x, labels, own, run) for at, own in enumerate(logits)]
        worst = super().criterion(-torch.stack(margins), labels, rows, run)
        clean = 1 - (1 - self.clean) * self.ramped(run)
        return torch.lerp(worst, plain, clean) if clean else worst  # saves a backward pass


def _ease_in(share: float, knee: float = 0.25) -> float:
    """From 0 to 1: a fourth power up to the knee, and its tangent from there."""
    height = knee / (4 - 3 * knee)
    return height * ((share / knee) ** 4 if share < knee else 1 + 4 * (share / knee - 1))


class CertifiedTraining(_WorstCase):
    """Train on interval bounds (Gowal et al., 2018), or CROWN-IBP (Zhang et al., 2020).

    Args:
        eps: The radius to train at, in the units of the inputs.
        norm: ``"linf"`` or ``"l2"``.
        bounds: The valid range: numbers, arrays that broadcast to one row, or ``None``.
        ramp: The share of the run over which the radius grows from 0.
        clean: The weight of the plain loss, which falls from 1 to this along the ramp.
        crown: Start the ramp on linear bounds and hand over to intervals along it. A step on the
            ramp costs several times as much.
    """

    def __init__(
        self,
        eps: float,
        *,
        norm: str = "linf",
        bounds: Bounds = (0, 1),
        ramp: float = 0.5,
        clean: float = 0.0,
        crown: bool = False,
    ) -> None:
        super().__init__(eps, ramp, clean)
        self.norm, self.bounds, self.crown = norm, bounds, crown

    def setup(self, run: Run) -> None:
        """Check the threat and the network before any time is spent."""
        super().setup(run)
        x, labels, _ = next(run.rows.in_order())
        threat: dict[str, Any] = {"eps": self.eps, "norm": self.norm, "bounds": self.bounds}
        task = checked_task(x, labels, batch_size=len(x), device=x.device, **threat)
        self._kind, self._limits = task.kind, (task.low, task.high)
        with torch.no_grad():
            trace(run.networks[0], x[:3])
        self._by_batch = any(
            isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d)
            for module in run.networks.modules()
        )

    def margins(self, network: int, x: Tensor, labels: Tensor, logits: Tensor, run: Run) -> Tensor:
        """By intervals, blended on the ramp with linear bounds if asked."""
        layers = trace(run.networks[network], x if self._by_batch else x[:2], training=True)
        enclosure = Enclosure(
            layers, self._kind(x, self.radius(run), *self._limits), rounding=False
        )
        margins = enclosure.margins(labels, linear=False)
        if self.crown and self.ramped(run) < 1:
            return torch.lerp(enclosure.margins(labels, linear=True), margins, self.ramped(run))
        return margins


class SemidefiniteTraining(_WorstCase):
    """Train a two-layer network on its semidefinite bound, for the L-infinity norm.

    Raghunathan et al. (2018) add each pair of classes' bound to the loss with a weight. Here
    ``eps`` times the bound is added to the rival's logit, as in the certificate, so the weights set
    themselves. The bound follows the network by one step of its own solver for each batch.

    Args:
        eps: The radius to train at, in the units of the inputs.
        ramp: The share of the run over which the radius grows from 0.
        clean: The weight of the plain loss, which falls from 1 to this along the ramp.
        rank: Of the solver's vectors. Too low a rank trains on an underestimate.
    """

    vectors: Tensor

    def __init__(self, eps: float, *, ramp: float = 0.2, clean: float = 0.0, rank: int = 8) -> None:
        super().__init__(eps, ramp, clean)
        if rank < 1:
            raise InputError(f"rank must be at least 1, not {rank}.")
        self.rank = rank

    def setup(self, run: Run) -> None:
        """Check the network, and make the solver's vectors."""
        super().setup(run)
        with torch.no_grad():
            first, _ = _read(run.networks[0], next(run.rows.in_order(3))[0], training=False)
        vectors = start(run.classes * (run.classes - 1) // 2, len(first), self.rank)
        self.register_buffer("vectors", torch.stack([vectors] * len(run.networks)))

    def margins(self, network: int, x: Tensor, labels: Tensor, logits: Tensor, run: Run) -> Tensor:
        """The lead at the row, less the radius times the bound on its gradient."""
        first, second = _read(run.networks[network], x, training=True)
        one, other = torch.triu_indices(run.classes, run.classes, 1, device=x.device)
        vectors = self.vectors[network].to(first, copy=True)
        better, pulls, _ = ascend(first, second[one] - second[other], vectors)
        if not run.replaying:
            self.vectors[network] = better
        steepness = first.new_zeros(run.classes, run.classes).index_put((one, other), pulls.sum(0))
        steepness = (steepness + steepness.T) / 2
        return logits.gather(1, labels[:, None]) - logits - self.radius(run) * steepness[labels]


def _read(network: nn.Module, x: Tensor, *, training: bool) -> TwoLayers:
    return two_layers(trace(network, x, training=training), x)


class NoiseTraining(Method):
    """Add Gaussian noise to every input, to prepare a network for ``SmoothedClassifier``.

    Args:
        sigma: The noise's standard deviation, in the units of the inputs.
    """

    def __init__(self, sigma: float) -> None:
        super().__init__()
        self.sigma = checked_radius(sigma, "sigma")

    def perturb(self, batch: Batch, run: Run) -> Batch:
        """Add fresh noise."""
        x = _floats(batch.inputs, self)
        return batch._replace(inputs=x.add(torch.randn_like(x), alpha=self.sigma))


def _floats(inputs: Any, method: Method) -> Tensor:
    if not (isinstance(inputs, Tensor) and inputs.is_floating_point()):
        raise InputError(f"{type(method).__name__} needs inputs that are tensors of floats.")
    return inputs
