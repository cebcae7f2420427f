"""Methods that first train plainly, to learn about the noise."""

from __future__ import annotations

import torch
from torch import Tensor

from trueup.labels.transition import anchor_transition
from trueup.training import Method, Run

_ROUNDS = 10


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


def class_beliefs(probs: Tensor) -> Tensor:
    """Turn probabilities of the given label into beliefs about the true class.

    Where a wrong label is nearly as common as the right one, the top probability is often the
    wrong one's, but a class still has its own profile over all labels. So this is k-means under
    cross-entropy, started from the top probabilities.
    """
    beliefs = probs
    for _ in range(_ROUNDS):
        profiles = torch.eye(probs.shape[1]).to(probs).index_add(0, beliefs.argmax(dim=1), probs)
        profiles = (profiles / profiles.sum(dim=1, keepdim=True)).clamp(min=1e-6)
        beliefs = (probs @ profiles.log().T).softmax(dim=1)
    return beliefs


def noisy_probs(run: Run) -> Tensor:
    """The networks' mean probabilities for the training rows, on the CPU."""
    return run.predict().softmax(dim=2).mean(dim=0).cpu()


def estimate_transition(run: Run) -> Tensor:
    """``T[true, given]`` from the rows that sat out the warm-up, where their class is clear."""
    probs = noisy_probs(run)
    beliefs = class_beliefs(probs)
    clear = _witnesses(run) & (beliefs.argmax(dim=1) == probs.argmax(dim=1))
    labels = run.rows.labels.cpu()
    return torch.from_numpy(anchor_transition(labels[clear].numpy(), beliefs[clear].numpy()))


def _witnesses(run: Run) -> Tensor:
    """The same fifth of the rows for every method, so that stacked methods share them."""
    return torch.randperm(len(run.rows), generator=torch.Generator().manual_seed(0)) % 5 == 0
