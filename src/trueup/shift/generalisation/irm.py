"""Invariant risk minimisation (Arjovsky et al., 2019)."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from trueup.errors import InputError
from trueup.numerics.sampling import draw_in_turn, group_means, require_classes, row_groups
from trueup.training import Batch, Method, Run


def scale_slopes(logits: Tensor, batch: Batch) -> Tensor:
    """The (networks, batch) derivative of the cross-entropy of ``s * logits``, at ``s = 1``."""
    targets = torch.nn.functional.one_hot(batch.labels, logits.shape[2]).to(logits)
    if batch.partner is not None:
        targets = batch.share * targets + (1 - batch.share) * targets[batch.partner]
    return ((logits.softmax(dim=2) - targets) * logits).sum(dim=2)


class IRM(Method):
    """Seek logits that no environment would gain by rescaling (IRMv1).

    The penalty is the square of each environment's mean :func:`scale_slopes`. It is estimated
    without bias from all pairs of its rows in the batch, and wants batches of several hundred.

    Args:
        environments: Where each row came from. A shortcut must differ in strength between them.
        strength: The last weight of the penalty against the mean loss. It grows to this by equal
            factors: a sudden jump, as in the paper, often leaves a network with one answer.
        warmup: The share of the run in which that weight stays 1.
    """

    environments: Tensor

    def __init__(self, environments: Any, *, strength: float = 1e4, warmup: float = 0.2) -> None:
        super().__init__()
        if not (strength >= 1 and 0 <= warmup < 1):
            raise InputError("IRM needs a strength of 1 or more, and a warmup from 0 to under 1.")
        self._given, self.strength, self.warmup = environments, strength, warmup

    def setup(self, run: Run) -> None:
        """Number the environments."""
        require_classes(run.rows.labels, self)
        environments = row_groups(self._given, run.rows.labels, by_class=False)
        self._count = int(environments.max()) + 1
        if self._given is None or self._count < 2:
            raise InputError("IRM compares environments, so it needs rows from at least two.")
        self.register_buffer("environments", environments)

    def sample(self, order: Tensor, run: Run) -> Tensor:
        """Take the environments in turn."""
        return draw_in_turn(order, self.environments.cpu()[order])

    def penalty(self, logits: Tensor, batch: Batch, run: Run) -> Tensor:
        """The mean over the environments, summed over the networks."""
        slopes = scale_slopes(logits, batch)
        (means, squares), counts = group_means(
            torch.stack([slopes, slopes**2]), self.environments[batch.rows], self._count
        )
        pairs = (counts * means**2 - squares) / (counts - 1).clamp(min=1)
        grown = max(0, run.progress - self.warmup) / (1 - self.warmup)
        return self.strength**grown * pairs.mean(dim=1).sum()
