"""A traced network, and the bounds that each method gives on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from trueup.errors import InputError, unknown_name
from trueup.numerics.ascent import LinfBall
from trueup.robustness.certificates import semidefinite
from trueup.robustness.certificates.bounds import WORKING_VALUES, Enclosure, outward
from trueup.robustness.certificates.layers import Affine, Box, Layer, Weighted, values_along
from trueup.robustness.certificates.relaxations import Activation
from trueup.robustness.certificates.tracing import UnsupportedLayerError, trace
from trueup.robustness.task import Task
from trueup.robustness.victim import Victim

METHODS = ("interval", "crown-interval", "crown", "semidefinite")

_Bound = Callable[[Tensor, Tensor], float]


class Prover:
    """Bounds the lead of the true class on a task's rows.

    Attributes:
        cut_short: Whether some work was left undone for want of budget.

    Raises:
        UnsupportedLayerError: If the network cannot be bounded.
    """

    def __init__(self, victim: Victim, task: Task, budget: float) -> None:
        self._victim, self._task, self._budget, self.cut_short = victim, task, budget, False
        self._sample = task.inputs(torch.arange(3) % len(task))
        self._layers = trace(victim.net, self._sample.to(victim.dtype))
        if victim.random:
            raise UnsupportedLayerError("A certificate cannot bound a network that is random.")
        if victim.reading == "probabilities" and victim.output(self._sample).shape[1] == 1:
            raise UnsupportedLayerError(
                "A certificate cannot bound a single probability that no sigmoid gave."
            )
        self._widths = [value[0].numel() for value in values_along(self._layers, self._sample)]
        self._known: dict[tuple[_Bound, int, int], float] = {}

    def choose(self, methods: Iterable[str] | None) -> list[str]:
        """The methods to use, cheapest first."""
        if methods is None:
            try:
                return self.choose(METHODS)
            except InputError:
                return list(METHODS[:-1])
        names = [methods] if isinstance(methods, str) else list(methods)
        for name in names or [""]:
            if name not in METHODS:
                raise unknown_name("certificate", name, METHODS)
        if "semidefinite" in names:
            if self._task.kind is not LinfBall:
                raise InputError("The semidefinite bound is for norm='linf' only.")
            _ = self._two_layers
        return [name for name in METHODS if name in names]

    def rows_at_once(self, forms: int) -> int:
        """How many rows fit in memory, with this many linear forms each."""
        return max(WORKING_VALUES // (forms * max(self._widths)), 1)

    def can_tighten(self, rows: int) -> bool:
        """Whether the budget would pay for CROWN on this many rows."""
        return rows * _crown_cost(self._layers, self._widths) <= self._budget

    def correct(self, rows: slice) -> Tensor:
        """Whether the real network gets each row right. It must agree with its trace."""
        x = self._task.inputs(rows)
        traced = values_along(self._layers, x)[-1]

        def agrees(real: Tensor) -> bool:
            gaps = (real.log_softmax(dim=1) - traced.log_softmax(dim=1)).abs()
            return bool(gaps.max() <= 1e-2 * traced.abs().max() + 1e-5)

        # The victim's logits come from before a sigmoid of several outputs, the trace's after it.
        if not (agrees(self._victim.logits(x)) or agrees(self._victim.output(x))):
            raise UnsupportedLayerError(
                "A certificate cannot bound a network whose layers change from call to call."
            )
        return self._victim.predict(x) == self._task.labels[rows]

    def leads(self, method: str, rows: Tensor, wanted: Tensor) -> Tensor:
        """(rows, classes) lower bounds on the label's lead. Only the wanted ones need be good."""
        if method == "semidefinite":
            return self._by_gradient(rows, wanted)
        leads = torch.full_like(wanted, -math.inf, dtype=torch.float64)
        forms = {"interval": 1, "crown-interval": self._victim.classes, "crown": 64}[method]
        cost = _crown_cost(self._layers, self._widths) if method == "crown" else 0
        if affordable := self._afford(len(rows), cost):
            for part in torch.arange(affordable).split(self.rows_at_once(forms)):
                ball, labels = outward(self._task.ball(rows[part])), self._task.labels[rows[part]]
                enclosure = Enclosure(self._layers, ball, tighten=method == "crown")
                leads[part] = enclosure.margins(labels, linear=method != "interval")
        return leads

    def _afford(self, jobs: int, cost: float) -> int:
        """Pay for as many of the jobs as the budget allows."""
        if jobs * cost > self._budget:
            jobs, self.cut_short = int(max(self._budget, 0) // max(cost, 1)), True
        self._budget -= jobs * cost
        return jobs

    @cached_property
    def _two_layers(self) -> semidefinite.TwoLayers:
        return semidefinite.two_layers(self._layers, self._sample.double())

    def _by_gradient(self, rows: Tensor, wanted: Tensor) -> Tensor:
        """The lead at the row, less rounding, less the radius times a bound on the gradient."""
        ball, labels = outward(self._task.ball(rows)), self._task.labels[rows]
        drift = torch.zeros_like(ball.centre)  # of the network's values from the exact ones
        for layer, error in zip(self._layers, Enclosure(self._layers, ball).errors, strict=True):
            drift = _amplified(layer, drift) + (0 if error is None else error)
        logits = values_along(self._layers, ball.centre)[-1]
        at_row = (logits - drift).gather(1, labels[:, None]) - (logits + drift)
        # The estimate proves nothing. It rules out the rows on which the bound would be wasted.
        for bound in semidefinite.estimate, semidefinite.gradient_bound:
            steepness = torch.full_like(at_row, math.inf)
            places, rivals = wanted.nonzero().T
            pairs = torch.stack([labels[places], rivals], dim=1).sort().values.tolist()
            steepness[wanted] = at_row.new_tensor([self._steepness(bound, *pair) for pair in pairs])
            leads = at_row - torch.as_tensor(ball.radius)[:, None] * steepness
            wanted = wanted & ((leads > 0) | ~wanted).all(dim=1, keepdim=True)
        return leads

    def _steepness(self, bound: _Bound, one: int, other: int) -> float:
        if (key := (bound, one, other)) not in self._known:
            first, second = self._two_layers
            # Dense float32 products are about eight times as quick as CROWN's.
            cost = first.numel() * semidefinite.RANK * semidefinite.STEPS / 4
            paid = bound is semidefinite.estimate or self._afford(1, cost)
            self._known[key] = bound(first, second[one] - second[other]) if paid else math.inf
        return self._known[key]


def _crown_cost(layers: Sequence[Layer], widths: Sequence[int]) -> int:
    """The multiplications to tighten one row, if half of the units need it."""
    below = cost = mixed = 0
    for layer, inputs, outputs in zip(layers, widths, widths[1:], strict=False):
        if mixed > 1 and not isinstance(layer, Affine):
            cost += inputs * below
        mixed += not layer.elementwise
        below += outputs * (layer.terms if isinstance(layer, Weighted) else 1)
    return cost


def _amplified(layer: Layer, drift: Tensor) -> Tensor:
    """The most that a layer's output moves if its input moves by at most ``drift``."""
    if isinstance(layer, Activation):
        return layer.steepest * drift
    lower, upper = layer.interval(Box(-drift, drift))
    return (upper - lower) / 2
