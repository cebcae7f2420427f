"""Prove that no input near a row changes a network's answer."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from trueup.numerics.ascent import Bounds
from trueup.progress import progress_bar
from trueup.robustness.attacks.base import Network
from trueup.robustness.certificates.layers import ROUNDOFF
from trueup.robustness.certificates.prover import Prover
from trueup.robustness.session import session
from trueup.robustness.task import checked_radius

_TRIAL = 32  # rows on which a method must prove something, if the budget is tight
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
        cut_short: Whether the budget left work undone, which might have certified more rows.
    """

    certified: Any
    correct: Any
    margin: Any
    proofs: dict[str, int]
    cut_short: bool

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
    budget: float = math.inf,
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
        budget: Roughly the most multiplications that the last two may take, over all rows. If that
            is tight, a method that proves none of its first 32 rows is dropped too.

    Raises:
        UnsupportedLayerError: If the network does something that cannot be bounded.
        InputError: If another argument cannot be used.

    Examples:
        >>> net = torch.nn.Linear(1, 1)  # class 1 above 0.5
        >>> _ = net.weight.data.fill_(1), net.bias.data.fill_(-0.5)
        >>> certify(net, [[0.1], [0.45], [0.9]], [0, 0, 1], eps=0.1).certified.tolist()
        [True, False, True]
    """
    eps = checked_radius(eps, "eps")
    threat = {"eps": eps, "norm": norm, "bounds": bounds, "batch_size": 256}
    with session(net, x, y, seed=0, **threat) as (victim, task), torch.no_grad():
        prover = Prover(victim, task, budget)
        chosen = prover.choose(methods)
        correct = torch.cat([prover.correct(rows) for rows in task.batches(prover.rows_at_once(1))])
        margin = torch.full_like(correct, -math.inf, dtype=torch.float64)
        tried, proofs = dict.fromkeys(chosen, 0), dict.fromkeys(chosen, 0)
        tie, waiting = _TIE * math.log(2 * victim.classes), correct.nonzero()[:, 0]
        thrifty, size = not prover.can_tighten(len(waiting)), prover.rows_at_once(1)
        with progress_bar("Certifying", len(waiting)) as advance:
            for block in *waiting[:_TRIAL].split(size), *waiting[_TRIAL:].split(size):
                own = functional.one_hot(task.labels[block], victim.classes).bool()
                rows, leads = block, torch.where(own, math.inf, -math.inf).double()
                for method in chosen:
                    if not len(rows):
                        break
                    fruitless = tried[method] >= _TRIAL and not proofs[method]
                    if thrifty and fruitless and method != "interval":
                        prover.cut_short = True
                        continue
                    leads = leads.fmax(prover.leads(method, rows, leads <= tie))
                    margin[rows] = leads.amin(dim=1)
                    still_open = margin[rows] <= tie
                    tried[method] += len(rows)
                    proofs[method] += int((~still_open).sum())
                    rows, leads = rows[still_open], leads[still_open]
                advance(len(block))
    certified, correct, margin = map(task.export, (margin > tie, correct, margin))
    return Certificate(certified, correct, margin, proofs, prover.cut_short)
