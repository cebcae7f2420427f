"""Group rows that are copies of one another."""

from __future__ import annotations

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from trueup.numerics.arrays import Flags, Floats, Ints, first_rows
from trueup.numerics.neighbours import NeighbourGraph

_REFERENCE_NEIGHBOUR = 5
_CHANCE_PAIRS = 0.1
_FEW_PATTERNS = 30


def identical_rows(matrix: Floats) -> Ints:
    """For each row, the first row with the same values."""
    return first_rows(np.fromiter((hash(row.tobytes()) for row in matrix), np.int64, len(matrix)))


def near_pairs(graph: NeighbourGraph, closeness: float = 0.5) -> Ints:
    """(pairs, 2) rows that are too close for chance.

    A pair must be within ``closeness`` times the usual distance to a fifth neighbour. In few
    dimensions close pairs also arise by chance, so the radius shrinks until a tenth of a pair is
    expected in the whole data set: around a row,
    ``k (r / d_k) ** m`` others lie within ``r``, for intrinsic dimension ``m``.
    """
    rows, k = graph.distances.shape
    if k < 2:
        return np.empty((0, 2), np.intp)
    reference = min(_REFERENCE_NEIGHBOUR, k // 2)
    inner = np.median(graph.distances[:, reference - 1])
    if not inner:
        return np.empty((0, 2), np.intp)
    by_chance = (2 * _CHANCE_PAIRS / (rows * reference)) ** (1 / graph.dimension)
    # Where rows are merely denser than elsewhere, the yardstick shrinks with them.
    yardstick = graph.distances[:, -1:].clip(inner / 4, inner)
    row, column = np.nonzero(graph.distances <= yardstick * min(closeness, by_chance))
    return np.unique(np.sort(np.column_stack([row, graph.indices[row, column]]), axis=1), axis=0)


def shared_wording(first: str, second: str) -> float:
    """The Jaccard similarity of two texts' character 4-grams."""
    a, b = (
        {text[at : at + 4] for at in range(max(len(text) - 3, 1))}
        for text in (first.lower(), second.lower())
    )
    return len(a & b) / len(a | b)


def join_pairs(groups: Ints, pairs: Ints) -> Ints:
    """Merge the groups that ``pairs`` of rows connect. Groups are named by their first row."""
    rows = len(groups)
    ends = np.concatenate([np.column_stack([np.arange(rows), groups]), pairs]).T
    links = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(rows, rows))
    return first_rows(connected_components(links, directed=False)[1])


def repeats_by_chance(groups: Ints, cells: Floats | None) -> Flags:
    """Which rows would have had a twin anyway, because their columns take few values.

    Args:
        groups: For each row, the first identical row.
        cells: The table's values, if the rows come from one.
    """
    sizes = np.bincount(groups)[groups]
    repeated = sizes > 1
    if cells is None or not repeated.any():
        return np.zeros(len(groups), bool)
    if 1 < len(np.unique(groups)) < _FEW_PATTERNS and cells.shape[1] == 1:
        return repeated
    # Expected twins, were the columns independent; a set does not count towards its own odds.
    twins = np.full(len(groups), float(len(groups)))
    for column in cells.T:
        _, values, counts = np.unique(column, return_inverse=True, return_counts=True)
        twins *= (counts[values] - sizes) / np.maximum(len(groups) - sizes, 1)
    return np.asarray(repeated & (twins > _CHANCE_PAIRS))
