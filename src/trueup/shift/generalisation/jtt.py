"""Just train twice (Liu et al., 2021)."""

from __future__ import annotations

import torch
from torch import Tensor

from trueup.errors import InputError
from trueup.numerics.sampling import draw_weighted, require_classes
from trueup.training import Method, Run

_MOST_REPEATS = 100
_ERROR_ODDS = 2 / 3  # at even odds, whatever the first training learnt would be worthless


class JTT(Method):
    """Train briefly, then start again with the rows that were got wrong drawn more often.

    It needs no groups: a briefly trained network leans on shortcuts, so its errors are mostly rows
    where they fail. Wrong labels are among them, and are amplified too.

    Args:
        repeats: How much more often. By default, enough for those rows to be 40% of an epoch,
            and at most 100.
        first: The epochs of the first training; by default a tenth of the run, and at least 1.

    Attributes:
        missed: The rows that the first training got wrong.
    """

    missed: Tensor
    start: Tensor

    def __init__(self, repeats: float | None = None, *, first: int | None = None) -> None:
        super().__init__()
        if not ((repeats is None or repeats >= 1) and (first is None or first >= 1)):
            raise InputError("JTT's repeats and first must be at least 1.")
        self.repeats, self.first = repeats, first

    def setup(self, run: Run) -> None:
        """Make room for the errors and for the first weights."""
        require_classes(run.rows.labels, self)
        if self._first_epochs(run) >= run.epochs:
            raise InputError(f"JTT trains twice, so it needs more epochs than {run.epochs}.")
        self.register_buffer("missed", torch.zeros(len(run.rows), dtype=torch.bool))
        self.register_buffer("start", torch.zeros(sum(w.numel() for w in _weights(run))))

    @torch.no_grad()
    def sample(self, order: Tensor, run: Run) -> Tensor:
        """Begin each training from the same weights, and favour the errors in the second."""
        weights, first = _weights(run), self._first_epochs(run)
        if run.epoch == 0:
            self.start.copy_(torch.cat([weight.flatten() for weight in weights]))
        if run.epoch < first:
            return order
        if run.epoch == first:
            self.missed.copy_(run.predict().mean(dim=0).argmax(dim=1) != run.rows.labels)
            starts = self.start.split([weight.numel() for weight in weights])
            for weight, start in zip(weights, starts, strict=True):
                weight.copy_(start.view_as(weight))
        missed = self.missed.cpu()[order]
        enough = (_ERROR_ODDS * (~missed).sum() / missed.sum()).clamp(1, _MOST_REPEATS).item()
        return draw_weighted(order, torch.where(missed, self.repeats or enough, 1))

    def _first_epochs(self, run: Run) -> int:
        return self.first or max(1, run.epochs // 10)


def _weights(run: Run) -> list[Tensor]:
    return [weight for weight in run.networks.parameters() if weight.requires_grad]
