"""What an attack is after, and the losses that it climbs to get there.

A loss takes logits and a :class:`Goal`, and gives one value per row: the higher, the nearer the
attack is to success.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Goal:
    """The class that each row should leave, or reach if ``targeted``."""

    classes: Tensor
    targeted: bool = False

    def split(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The named class's logit, and the logits with that one at minus infinity."""
        index = self.classes[:, None]
        return logits.gather(1, index)[:, 0], logits.scatter(1, index, -torch.inf)

    def lead(self, named: Tensor, rival: Tensor) -> Tensor:
        """How far the attack is ahead, given the named class's score and its rival's."""
        return named - rival if self.targeted else rival - named

    def met(self, prediction: Tensor) -> Tensor:
        """Whether each predicted class is what the attack wants."""
        return (prediction == self.classes) == self.targeted

    def __getitem__(self, rows: Tensor | slice) -> Goal:
        return replace(self, classes=self.classes[rows])


Loss = Callable[[Tensor, Goal], Tensor]


def margin(logits: Tensor, goal: Goal) -> Tensor:
    """The lead over the strongest rival class; positive once the attack has succeeded."""
    named, others = goal.split(logits)
    return goal.lead(named, others.max(dim=1).values)


def log_odds(logits: Tensor, goal: Goal) -> Tensor:
    """``log((1 - p) / p)`` for the class to leave, or its negative for the class to reach.

    Its gradient points exactly where cross-entropy's does, but does not underflow as p nears 1.
    """
    named, others = goal.split(logits)
    return goal.lead(named, others.logsumexp(dim=1))


def logit_ratio(logits: Tensor, goal: Goal) -> Tensor:
    """The margin over the gap between the first and third logit (DLR; Croce and Hein, 2020).

    It ignores the scale of the logits. With two classes, or a target, it is the margin.
    """
    if logits.shape[1] < 3 or goal.targeted:
        return margin(logits, goal)
    top = logits.topk(3).values
    return margin(logits, goal) / (top[:, 0] - top[:, 2] + 1e-12)
