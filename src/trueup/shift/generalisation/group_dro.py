"""Group distributionally robust optimisation (Sagawa et al., 2020)."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from trueup.errors import InputError
from trueup.numerics.sampling import draw_in_turn, group_means, row_groups
from trueup.training import Batch, Method, Run


class GroupDRO(Method):
    """Minimise the loss of the worst group.

    Batches hold all groups alike. Each step multiplies group g's share by ``exp(step * loss[g])``,
    and descends on the groups' losses weighted by their shares. A network that can memorise its
    small groups has no worst group left to learn from, so regularise it or stop early.

    Args:
        groups: A value for each row, or columns of them.
        by_class: Count each class within a group as a group, as the paper does.
        step: How fast the shares move. At 0 they stay equal.
    """

    groups: Tensor
    log_shares: Tensor

    def __init__(self, groups: Any, *, by_class: bool = True, step: float = 0.01) -> None:
        super().__init__()
        if not step >= 0:
            raise InputError(f"GroupDRO's step must be 0 or more, not {step}.")
        self._given, self.by_class, self.step = groups, by_class, step

    @property
    def shares(self) -> Tensor:
        """The weight of each group, by its number in ``groups``."""
        return self.log_shares.softmax(dim=0)

    def setup(self, run: Run) -> None:
        """Number the groups, and give them equal shares."""
        groups = row_groups(self._given, run.rows.labels, by_class=self.by_class)
        self.register_buffer("groups", groups)
        self.register_buffer("log_shares", torch.zeros(int(groups.max()) + 1))

    def sample(self, order: Tensor, run: Run) -> Tensor:
        """Take the groups in turn."""
        return draw_in_turn(order, self.groups.cpu()[order])

    def weigh(self, losses: Tensor, batch: Batch, run: Run) -> Tensor:
        """Move the shares, and divide each among its group's rows."""
        groups = self.groups[batch.rows]
        means, counts = group_means(losses.mean(dim=0), groups, len(self.log_shares))
        if not run.replaying:
            self.log_shares.copy_((self.log_shares + self.step * means).log_softmax(dim=0))
        return (len(groups) * self.shares / counts.clamp(min=1))[groups]
