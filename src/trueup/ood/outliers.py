"""Outliers within one data set, by distance to the nearest rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import boxcox, ndtri, stdtr

from trueup.numerics.arrays import Flags, Floats
from trueup.numerics.neighbours import NeighbourGraph, nearest_centres, neighbour_graph

_NEIGHBOURS = 10
_CLUSTERS, _ROWS_PER_CLUSTER = 32, 100
_FALSE_DISCOVERY_RATE = 0.05
_GAP, _BEYOND_CHANCE = 2.0, 4.5


@dataclass(frozen=True)
class Outliers:
    """Which rows lie far from all others.

    Attributes:
        scores: How unusually far a row is from the others, in standard deviations.
        flagged: The outliers.
    """

    scores: Floats
    flagged: Flags


def find_outliers(
    points: Floats, graph: NeighbourGraph | None = None, *, seed: int = 0
) -> Outliers:
    """Flag rows that are unusually far from their 10 neighbours, or from every cluster.

    The score is the larger of the two standardised distances. The cut holds the false discovery
    rate near 5% (Benjamini and Hochberg, 1995), as far as the scores of ordinary rows are normal.

    Args:
        points: (rows, dimensions) distinct rows, of which up to a tenth may be outliers.
        graph: Their neighbour graph, if it has been made already.
        seed: Seeds the clustering.
    """
    graph = graph or neighbour_graph(points, _NEIGHBOURS, seed=seed)
    k = int(np.clip(len(points) // 6, 1, _NEIGHBOURS))
    # Rows on a grid are more evenly spaced than chance would leave them; do not hold them to it.
    least_spread = 0.35 / graph.dimension
    scores = _standardised(graph.distances[:, :k].mean(axis=1), least_spread)
    if len(points) >= _CLUSTERS * _ROWS_PER_CLUSTER:  # with fewer, a small class would get none
        scores = np.maximum(
            scores, _standardised(nearest_centres(points, _CLUSTERS, seed=seed)[1], least_spread)
        )
    return Outliers(scores, scores >= _cut(scores))


def _standardised(distances: Floats, least_spread: float) -> Floats:
    """Z-scores after the Box-Cox power that makes the distances symmetric, all from quantiles."""
    relative = (distances.astype(np.float64) / (np.median(distances) or 1)).clip(min=1e-3)
    low, high = np.quantile(relative, [0.15, 0.85])
    powers = np.linspace(0, 3, 31) if high - 1 > least_spread else np.zeros(1)
    power = powers[np.abs(boxcox(low, powers) + boxcox(high, powers)).argmin()]
    return np.asarray(
        boxcox(relative, power) / max(boxcox(high, power) / ndtri(0.85), least_spread)
    )


def _cut(scores: Floats) -> float:
    falling = np.sort(scores)[::-1]
    allowed = _FALSE_DISCOVERY_RATE * np.arange(1, len(scores) + 1) / len(scores)
    passing = np.flatnonzero(stdtr(len(scores) / 3, -falling) <= allowed)
    if not len(passing):
        return np.inf
    found = falling[: passing[-1] + 1]
    # If most stand clear of the ordinary tail, the few in that tail are the false discoveries.
    gaps = np.flatnonzero((-np.diff(found) > _GAP) & (found[1:] < _BEYOND_CHANCE))
    return float(found[gaps[-1]] if len(gaps) and gaps[-1] >= len(found) / 2 else found[-1])
