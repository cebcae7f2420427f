"""Prove that no input near a row changes a network's answer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from trueup.errors import InputError, unknown_name
from trueup.numerics.ascent import LinfBall
from trueup.progress import progress_bar
from trueup.robustness.attacks.base import Network
from trueup.robustness.certificates.bounds import WORKING_VALUES, Enclosure, outward
from trueup.robustness.certificates.layers import ROUNDOFF, Box, Layer
from trueup.robustness.certificates.relaxations import Activation
from trueup.robustness.certificates.semidefinite import (
    TwoLayers,
    estimate,
    gradient_bound,
    two_layers,
)
from trueup.robustness.certificates.tracing import UnsupportedLayerError, trace
from trueup.robustness.session import session
from trueup.robustness.task import Bounds, Task
from trueup.robustness.victim import Victim

METHODS = ("interval", "crown-interval", "crown", "semidefinite")
_TIE = 64 * ROUNDOFF  # a lead that a final softmax or sigmoid cannot round away, per unit of log


@dataclass(frozen=True, eq=False)
class Certificate:
    """What was proved. The per-row fields are NumPy arrays unless ``x`` was a tensor.

    Attributes:
        certified: Whether the row keeps its true class under every allowed change. A row that is
            not certified may still be robust.
        correct: Whether the unchanged row gets its true class.
        margin: A lower bound on the true logit's lead over all others, under every allowed change.
            Work on a row stops once that is positive. It is ``-inf`` for a row that is not correct.
        proofs: How many rows each method was the first to certify.
    """

    certified: Any
    correct: Any
    margin: Any
    proofs: dict[str, int]

    @property
    def certified_accuracy(self) -> float:
        """The share of rows that are certified: a lower bound on the robust accuracy."""
        return int(self.certified.sum()) / len(self.certified)

    @property
    def clean_accuracy(self) -> float:
        """The share of rows that are correct."""
        return int(self.correct.sum()) / len(self.correct)


def certify(
    net: Network,
    x: Any,
    y: Any,
    *,
    eps: float,
    norm: str = "linf",
    bounds: Bounds = (0, 1),
    methods: Iterable[str] | None = None,
) -> Certificate:
    """Prove, row by row, that no input within ``eps`` gets another class than the true one.

    The bounds are found in float64, and allow for the network's rounding errors in float32.

    Args:
        net: A chain of supported layers. It runs in eval mode and is left as it was.
        x: Shape ``(rows, ...)``, a tensor or a NumPy array.
        y: The true class numbers.
        eps: The radius, in the units of ``x``.
        norm: ``"linf"`` or ``"l2"``.
        bounds: The valid range: numbers, arrays that broadcast to one row, or ``None``.
        methods: Some of ``"interval"``, ``"crown-interval"``, ``"crown"`` and ``"semidefinite"``;
            by default all that apply. Each sees only the rows that the cheaper ones left open.

    Raises:
        UnsupportedLayerError: If the network does something that cannot be bounded.
        InputError: If another argument cannot be used.

    Examples:
        >>> net = torch.nn.Linear(1, 1)  # class 1 above 0.5
        >>> _ = net.weight.data.fill_(1), net.bias.data.fill_(-0.5)
        >>> certify(net, [[0.1], [0.45], [0.9]], [0, 0, 1], eps=0.1).certified.tolist()
        [True, False, True]
    """
    if eps is None:
        raise InputError("eps must be a finite number of at least 0, not None.")
    threat = {"eps": eps, "norm": norm, "bounds": bounds, "batch_size": 256}
    with session(net, x, y, seed=0, **threat) as (victim, task), torch.no_grad():
        prover = _Prover(victim, task)
        chosen = prover.choose(methods)
        correct = torch.cat([prover.check(rows) for rows in task.batches()])
        margin = torch.full_like(correct, -math.inf, dtype=torch.float64)
        proofs, tie = dict.fromkeys(chosen, 0), _TIE * math.log(2 * victim.classes)
        with progress_bar("Certifying", int(correct.sum())) as advance:
            for rows in correct.nonzero()[:, 0].split(prover.rows_at_once(1)):
                own = functional.one_hot(task.labels[rows], victim.classes).bool()
                leads, size = torch.where(own, math.inf, -math.inf).double(), len(rows)
                for method in chosen:
                    if len(rows):
                        leads = leads.fmax(prover.leads(method, rows, leads <= tie))
                        margin[rows] = leads.amin(dim=1)
                        still_open = margin[rows] <= tie
                        proofs[method] += int((~still_open).sum())
                        rows, leads = rows[still_open], leads[still_open]
                advance(size)
    return Certificate(task.export(margin > tie), task.export(correct), task.export(margin), proofs)


class _Prover:
    """A traced network, and the bounds that each method gives on it."""

    def __init__(self, victim: Victim, task: Task) -> None:
        self._victim, self._task = victim, task
        self._sample = task.inputs(torch.arange(3) % len(task))
        self._layers = trace(victim.net, self._sample.to(victim.dtype))
        if victim.random:
            raise UnsupportedLayerError("A certificate cannot bound a network that is random.")
        if victim.reading == "probabilities" and victim.output(self._sample).shape[1] == 1:
            raise UnsupportedLayerError(
                "A certificate cannot bound a single probability that no sigmoid gave."
            )
        self._widest = max(value[0].numel() for value in _values(self._layers, self._sample))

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
        return max(WORKING_VALUES // (forms * self._widest), 1)

    def check(self, rows: slice) -> Tensor:
        """Whether the real network gets each row right. It must agree with its trace."""
        x = self._task.inputs(rows)
        real, traced = self._victim.logits(x), _values(self._layers, x)[-1]
        gaps = (real.log_softmax(dim=1) - traced.log_softmax(dim=1)).abs()
        if not gaps.max() <= 1e-2 * traced.abs().max() + 1e-5:
            raise UnsupportedLayerError(
                "A certificate cannot bound a network whose layers change from call to call."
            )
        return self._victim.predict(x) == self._task.labels[rows]

    def leads(self, method: str, rows: Tensor, wanted: Tensor) -> Tensor:
        """(rows, classes) lower bounds on the label's lead. Only the wanted ones need be good."""
        if method == "semidefinite":
            return self._semidefinite(rows, wanted)
        forms = {"interval": 1, "crown-interval": self._victim.classes, "crown": 64}[method]
        parts = []
        for part in rows.split(self.rows_at_once(forms)):
            ball = outward(self._task.ball(part))
            enclosure = Enclosure(self._layers, ball, tighten=method == "crown")
            parts.append(enclosure.margins(self._task.labels[part], linear=method != "interval"))
        return torch.cat(parts)

    @cached_property
    def _two_layers(self) -> TwoLayers:
        return two_layers(self._layers, self._sample.double())

    @cached_property
    def _steepness(self) -> Callable[..., float]:
        first, second = self._two_layers
        return cache(lambda bound, one, other: bound(first, second[one] - second[other]))

    def _semidefinite(self, rows: Tensor, wanted: Tensor) -> Tensor:
        """The lead at the row, less the radius times a bound on the gradient, less rounding."""
        ball, labels = outward(self._task.ball(rows)), self._task.labels[rows]
        around = Enclosure(self._layers, ball)
        drift = torch.zeros_like(ball.centre)  # of the network's values from the exact ones
        for layer, error in zip(self._layers, around.errors, strict=True):
            drift = _amplified(layer, drift) + (0 if error is None else error)
        worst = _values(self._layers, ball.centre)[-1]
        at_row = (worst - drift).gather(1, labels[:, None]) - (worst + drift)
        for bound in estimate, gradient_bound:  # the first rules out rows that are not worth it
            steepness = torch.full_like(at_row, math.inf)
            for row, rival in wanted.nonzero().tolist():
                steepness[row, rival] = self._steepness(bound, *sorted((int(labels[row]), rival)))
            leads = at_row - torch.as_tensor(ball.radius)[:, None] * steepness
            wanted = wanted & ((leads > 0) | ~wanted).all(dim=1, keepdim=True)
        return leads


def _amplified(layer: Layer, drift: Tensor) -> Tensor:
    """The most that a layer's output moves if its input moves by at most ``drift``."""
    if isinstance(layer, Activation):
        return layer.steepest * drift
    lower, upper = layer.interval(Box(-drift, drift))
    return (upper - lower) / 2


def _values(layers: Sequence[Layer], x: Tensor) -> list[Tensor]:
    """The input, and each layer's output."""
    values = [x]
    for layer in layers:
        values.append(layer(values[-1]))
    return values
