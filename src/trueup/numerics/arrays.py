"""Array type aliases and small helpers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Rows: TypeAlias = slice | Ints

WORKING_CELLS = 1 << 21
"""The size that temporary (rows, width) arrays are held to."""


def row_chunks(rows: int, width: int) -> Iterator[slice]:
    """Cut ``rows`` into slices of about ``WORKING_CELLS`` cells."""
    step = max(1, WORKING_CELLS // max(width, 1))
    for start in range(0, rows, step):
        yield slice(start, min(start + step, rows))


def sample_rows(rows: int, most: int, seed: int = 0) -> Ints:
    """Sorted positions of at most ``most`` rows, drawn without replacement."""
    if rows <= most:
        return np.arange(rows)
    return np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))


def first_rows(groups: Ints) -> Ints:
    """For each row, the position of the first row of its group."""
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return first[inverse]


def rank_within(groups: Ints, scores: Floats) -> Floats:
    """Each row's place in its group by falling score, as a share between 0 and 1."""
    order = np.lexsort((-scores, groups))
    sizes = np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    place = np.empty(len(groups))
    place[order] = np.arange(len(groups)) - starts[groups[order]]
    return (place + 0.5) / sizes[groups]


def unit_length(vectors: Floats) -> Floats:
    """Each vector along the last axis divided by its length; one of zeros stays."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)
