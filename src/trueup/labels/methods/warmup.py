"""Methods that first train plainly, to learn about the noise."""

from __future__ import annotations

import torch
from torch import Tensor

from trueup.labels.transition import anchor_transition
from trueup.numerics.arrays import Floats, Ints
from trueup.training import Method, Run


class WarmedUp(Method):
    """A method that starts after some epochs, before the network has memorised wrong labels.

    If it estimates the noise, a fifth of the rows sit the warm-up out and the estimate comes from
    them: among rows that it has trained on, a network is surest of those whose label it shares.

    Args:
        estimates: Whether it will call :func:`estimate_transition`.
        warmup: Plain epochs; by default a tenth of the run, and at least 1.
    """

    def __init__(self, warmup: int | None = None, *, estimates: bool = False) -> None:
        super().__init__()
        self.warmup, self.estimates = warmup, estimates

    def sample(self, order: Tensor, run: Run) -> Tensor:
        """Leave out the witnesses during the warm-up."""
        return order[~_witnesses(run)[order]] if self.estimates and self.warming_up(run) else order

    def warmup_epochs(self, run: Run) -> int:
        """The number of plain epochs."""
        return max(1, run.epochs // 10) if self.warmup is None else self.warmup

    def warming_up(self, run: Run) -> bool:
        """Whether this epoch is still a plain one."""
        return run.epoch < self.warmup_epochs(run)

    def after_epoch(self, run: Run) -> None:
        """Call :meth:`start` when the warm-up ends."""
        if run.epoch + 1 == self.warmup_epochs(run):
            self.start(run)

    def start(self, run: Run) -> None:
        """Learn what the method needs from the warmed-up network."""


def beliefs(run: Run) -> tuple[Ints, Floats]:
    """The training labels, and the networks' mean probabilities for their rows."""
    return run.rows.labels.cpu().numpy(), run.predict().softmax(dim=2).mean(dim=0).cpu().numpy()


def estimate_transition(run: Run) -> Tensor:
    """``T[true, given]`` from the rows that sat out the warm-up."""
    labels, probs = beliefs(run)
    unseen = _witnesses(run).numpy()
    return torch.from_numpy(anchor_transition(labels[unseen], probs[unseen]))


def _witnesses(run: Run) -> Tensor:
    """The same fifth of the rows for every method, so that stacked methods share them."""
    return torch.randperm(len(run.rows), generator=torch.Generator().manual_seed(0)) % 5 == 0
