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
_TIE_BREAK = 0.01  # of a row
_RIDGE = 0.02  # of the mean variance, so that unused dimensions stay small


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
    counts = []
    for rows in row_chunks(len(points), len(reference)):
        distances = torch.cdist(points[rows], reference)
        # Many rows have no neighbour, and the farthest of them must still rank as the rarest.
        nearness = _TIE_BREAK / (1 + distances.mean(dim=1))
        counts.append((distances <= radius).sum(dim=1).clamp(min=1) + nearness)
    return torch.cat(counts) / len(reference)


def places(points: Tensor, errors: Tensor) -> Tensor:
    """A class's points, whitened, with one more dimension: how badly each row is rebuilt.

    Whitening makes a step count most in a direction in which the class hardly varies. The errors
    are needed because an autoencoder puts a kind of row too rare to learn among the common ones.
    """
    centred = (points - points.mean(dim=0)).double()
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(points))
    widths = (variances + _RIDGE * variances.mean()).clamp(min=1e-12).sqrt()
    misfits = errors.sqrt() - errors.sqrt().mean()
    misfits = misfits / misfits.std(correction=0).clamp(min=1e-6)
    return torch.column_stack([(centred @ axes / widths).float(), misfits])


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
