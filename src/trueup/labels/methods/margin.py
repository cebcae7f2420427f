"""Area under the margin: find wrong labels from how training goes (Pleiss et al., 2020)."""

from __future__ import annotations

import torch
from torch import Tensor

from trueup.training import Batch, Method, Run


class AreaUnderMargin(Method):
    """Average ``logit[label] - largest other logit`` over the first epochs; low is suspect.

    The paper sets its cut from rows moved to an extra class, which needs an extra logit. Here a
    row is flagged if its mean margin is negative.

    Args:
        watch: The epochs to average over; by default a tenth of the run, and at least 2.
        drop: Train without the flagged rows after that.
    """

    margins: Tensor
    visits: Tensor

    def __init__(self, *, watch: int | None = None, drop: bool = False) -> None:
        super().__init__()
        self.watch, self.drop = watch, drop

    @property
    def scores(self) -> Tensor:
        """Minus each row's mean margin, so that higher is more suspect."""
        return -self.margins / self.visits.clamp(min=1)

    @property
    def flagged(self) -> Tensor:
        """The rows whose label lost on average."""
        return self.scores > 0

    def setup(self, run: Run) -> None:
        """Make the running sums."""
        self.register_buffer("margins", torch.zeros(len(run.rows)))
        self.register_buffer("visits", torch.zeros(len(run.rows)))

    def penalty(self, logits: Tensor, batch: Batch, run: Run) -> None:
        """Record the margins; add nothing."""
        if self._watching(run) and not run.replaying:
            mean, own = logits.detach().mean(dim=0), batch.labels[:, None]
            margins = mean.gather(1, own)[:, 0] - mean.scatter(1, own, -torch.inf).amax(dim=1)
            self.margins.index_add_(0, batch.rows, margins)
            self.visits.index_add_(0, batch.rows, torch.ones_like(margins))

    def weigh(self, losses: Tensor, batch: Batch, run: Run) -> Tensor | None:
        """Drop the flagged rows, if asked to."""
        return (
            (self.margins[batch.rows] >= 0).float()
            if self.drop and not self._watching(run)
            else None
        )

    def _watching(self, run: Run) -> bool:
        return run.epoch < (self.watch or max(2, run.epochs // 10))
