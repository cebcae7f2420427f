"""From the latent points of a class's rows to how often each is drawn: the rarer, the more."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from trueup.numerics.arrays import row_chunks

_BINS = 10
_REFERENCE_ROWS = 1_000
_TYPICAL_SHARE = 0.1
_FLOOR = 0.5  # of the mean weight


def bin_shares(points: Tensor) -> Tensor:
    """(rows, dimensions): the share of all rows in the row's bin, of ten equal ones."""
    low, high = points.aminmax(dim=0)
    bins = (_BINS * (points - low) / (high - low).clamp(min=1e-12)).long().clamp(max=_BINS - 1)
    counts = points.new_zeros(_BINS, points.shape[1]).scatter_add(0, bins, torch.ones_like(points))
    return counts.gather(0, bins) / len(points)


def nearby_shares(points: Tensor) -> Tensor:
    """The share of all rows within a radius of each; a tenth of all pairs are that close."""
    reference = points[torch.randperm(len(points))[:_REFERENCE_ROWS]]
    radius = torch.pdist(reference).quantile(_TYPICAL_SHARE) if len(points) > 1 else 0
    counts = [
        (torch.cdist(points[rows], reference) <= radius).sum(dim=1)
        for rows in row_chunks(len(points), len(reference))
    ]
    return torch.cat(counts).clamp(min=1) / len(reference)


def joint_rule(points: Tensor, alpha: float) -> Tensor:
    """``1 / (Q + alpha)``, with Q the share of rows nearby in all dimensions at once.

    It has a soft floor: a small, tight group looks dense, and must not be starved for that.
    """
    inverses = 1 / (nearby_shares(points) + alpha)
    return inverses.hypot(_FLOOR * inverses.mean())


def product_rule(points: Tensor, alpha: float) -> Tensor:
    """The paper's product over the dimensions' histograms. With many, a few rows take it all."""
    return (-(bin_shares(points) + alpha).log().sum(dim=1)).softmax(dim=0)


def max_rule(points: Tensor, alpha: float) -> Tensor:
    """The most that any one dimension's histogram would give the row, as in the authors' lab."""
    inverses = 1 / (bin_shares(points) + alpha)
    return (inverses / inverses.sum(dim=0)).amax(dim=1)


RULES: dict[str, Callable[[Tensor, float], Tensor]] = {
    "joint": joint_rule,
    "max": max_rule,
    "product": product_rule,
}
