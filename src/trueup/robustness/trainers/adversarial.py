"""PGD training and TRADES."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from trueup.robustness.trainers.base import Attacker, divergence
from trueup.training import Batch, Run


class AdversarialTraining(Attacker):
    """Train on the worst input near each row (Madry et al., 2018). See :class:`Attacker`."""

    def perturb(self, batch: Batch, run: Run) -> Batch:
        """Replace the inputs by their worst case."""
        return batch._replace(inputs=self.attack(batch, run))


class Trades(Attacker):
    """Fit the clean rows, and keep the prediction steady around them (Zhang et al., 2019).

    The loss is ``CE(x, y) + beta * max KL(p(x) || p(x'))``. The attack needs no labels.

    Args:
        eps: The radius.
        beta: The weight of steadiness against accuracy.
        options: See :class:`Attacker`.
    """

    def __init__(self, eps: float, *, beta: float = 6.0, **options: Any) -> None:
        super().__init__(eps, **options)
        self.beta = beta

    def penalty(self, logits: Tensor, batch: Batch, run: Run) -> Tensor:
        """The divergence at the worst case, with gradients through both of its sides."""
        if not run.replaying:
            clean = logits.detach().mean(dim=0)
            with torch.no_grad():
                self._worst = self.attack(batch, run, lambda moved: divergence(clean, moved))
        return self.beta * divergence(logits, run.logits(self._worst)).mean(dim=1).sum()
