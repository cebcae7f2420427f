"""Outliers within one data set, by distance to the nearest rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import boxcox, ndtr, ndtri

from trueup.numerics.arrays import Flags, Floats
from trueup.numerics.neighbours import NeighbourGraph, neighbour_graph

_NEIGHBOURS = 10
_FALSE_DISCOVERY_RATE = 0.05
_GAP, _BEYOND_CHANCE = 2.0, 4.5


@dataclass(frozen=True)
class Outliers:
    """Which rows lie far from all others.

    Attributes:
        scores: How unusually far a row is from its neighbours, in standard deviations.
        flagged: The outliers.
    """

    scores: Floats
    flagged: Flags


def find_outliers(points: Floats | NeighbourGraph) -> Outliers:
    """Score rows by their mean distance to 10 neighbours, and flag those beyond the usual tail.

    The distances are made symmetric by a Box-Cox power and standardised, both from quantiles, so
    that up to a tenth of the rows may be outliers. The cut holds the false discovery rate at 5%
    (Benjamini and Hochberg, 1995) as far as the ordinary rows are then normal.

    Args:
        points: (rows, dimensions) distinct rows, or their neighbour graph.
    """
    graph = points if isinstance(points, NeighbourGraph) else neighbour_graph(points, _NEIGHBOURS)
    k = int(np.clip(len(graph.distances) // 6, 1, _NEIGHBOURS))
    distances = graph.distances[:, :k].mean(axis=1, dtype=np.float64)
    relative = (distances / (np.median(distances) or 1)).clip(min=1e-3)

    powers = np.linspace(0, 3, 31)
    skew = boxcox(np.quantile(relative, [[0.15], [0.85]]), powers).sum(axis=0)
    symmetric = boxcox(relative, powers[np.abs(skew).argmin()])
    spread = np.quantile(symmetric, 0.85) / ndtri(0.85)
    scores = symmetric / (spread if spread > 1e-3 else 0.5)  # on a grid, most distances are equal
    return Outliers(scores, scores >= _cut(scores))


def _cut(scores: Floats) -> float:
    falling = np.sort(scores)[::-1]
    allowed = _FALSE_DISCOVERY_RATE * np.arange(1, len(scores) + 1) / len(scores)
    passing = np.flatnonzero(ndtr(-falling) <= allowed)
    if not len(passing):
        return np.inf
    found = falling[: passing[-1] + 1]
    # If most stand clear of the ordinary tail, the few in that tail are the false discoveries.
    gaps = np.flatnonzero((-np.diff(found) > _GAP) & (found[1:] < _BEYOND_CHANCE))
    return float(found[gaps[-1]] if len(gaps) and gaps[-1] >= len(found) / 2 else found[-1])
