"""Give classes or groups an equal say, by how often rows are drawn or by what they weigh.

Each method evens out the rows as the samplers have left them, so a second one finds nothing left
to correct. All of them move the probabilities towards equal class priors.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from trueup.numerics.sampling import draw_in_turn, draw_weighted, even_weights, row_groups
from trueup.training import Batch, Method, Run


class _Balancing(Method):
    groups: Tensor

    def __init__(self, groups: Any = None, *, by_class: bool = True) -> None:
        super().__init__()
        self._given, self.by_class = groups, by_class

    def setup(self, run: Run) -> None:
        """Number the groups."""
        groups = row_groups(self._given, run.rows.labels, by_class=self.by_class)
        self.register_buffer("groups", groups)


class SampleReweighting(_Balancing):
    """Draw each row in inverse proportion to the size of its group.

    Args:
        groups: A value for each row, or columns of them. By default the groups are the classes.
        by_class: Count each class within a group as a group.
    """

    def sample(self, order: Tensor, run: Run) -> Tensor:
        """Draw the epoch."""
        groups = self.groups.cpu()[order]
        return draw_weighted(order, even_weights(groups)[groups])


class BalancedBatches(_Balancing):
    """Fill each batch with all groups alike, to within one row.

    The arguments are those of :class:`SampleReweighting`.
    """

    def sample(self, order: Tensor, run: Run) -> Tensor:
        """Take the groups in turn."""
        return draw_in_turn(order, self.groups.cpu()[order])


class LossReweighting(_Balancing):
    """Weight a row's loss by ``rows / (groups * rows of its group)``, counted in each epoch.

    The arguments are those of :class:`SampleReweighting`.
    """

    def setup(self, run: Run) -> None:
        """Find the re-weighting that comes before this one, if any does."""
        super().setup(run)
        before = run.methods[: run.methods.index(self)]
        self._earlier = [method for method in before if isinstance(method, LossReweighting)]
        self._order, self._weights = torch.empty(0), torch.empty(0)

    def weights(self, run: Run) -> Tensor:
        """Each row's weight in this epoch."""
        if self._order is not run.order:
            order = run.order.to(self.groups.device)
            mass = torch.ones(len(order), device=order.device)
            for method in self._earlier:
                mass *= method.weights(run)[order]
            evened = even_weights(self.groups[order], int(self.groups.max()) + 1, mass)
            self._order, self._weights = run.order, evened[self.groups]
        return self._weights

    def weigh(self, losses: Tensor, batch: Batch, run: Run) -> Tensor:
        """The weights of the batch."""
        return self.weights(run)[batch.rows]
