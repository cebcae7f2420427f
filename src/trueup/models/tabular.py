"""Encode table columns: as they are for trees, and as points for distances and linear models."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trueup.data import Column, Kind
from trueup.models.words import WordEncoder
from trueup.numerics.arrays import Floats, Ints

_COMMON_LEVELS = 32
_RARE_DIMENSIONS = 8
_TEXT_DIMENSIONS = 48
_SOFT_LIMIT = 3.0  # standard deviations, past which a number's distance grows logarithmically


@dataclass(frozen=True)
class EncodedTable:
    """Two views of the same columns.

    Attributes:
        points: (rows, dimensions). Two categories lie 1 apart, as do numbers that differ by a
            standard deviation.
        owners: For each dimension of ``points``, the position of its column.
        cells: (rows, columns or more), with NaN for missing.
        categorical: Positions in ``cells`` of category codes.
    """

    points: Floats
    owners: Ints
    cells: Floats
    categorical: list[int]


def encode_table(columns: list[Column]) -> EncodedTable:
    """Encode feature columns."""
    points, cells, categorical = [], [], []
    for column in columns:
        if column.kind == Kind.TEXT:
            texts = column.values.fillna("").tolist()
            points.append(WordEncoder.fit(texts, _TEXT_DIMENSIONS).embed(texts))
            cells.append(points[-1])
            continue
        values = column.values.to_numpy()
        if column.kind == Kind.CATEGORY:
            categorical.append(sum(block.shape[1] for block in cells))
            points.append(_category_points(values))
            cells.append(values.astype(np.float32)[:, None])
        else:
            points.append(_number_points(values))
            cells.append(np.where(np.isnan(values)[:, None], np.float32("nan"), points[-1][:, :1]))
    owners = np.repeat(np.arange(len(columns)), [block.shape[1] for block in points])
    return EncodedTable(np.hstack(points), owners, np.hstack(cells), categorical)


def _number_points(values: Floats) -> Floats:
    """A robust z-score with softened tails, and a flag for missing values if there are any."""
    missing = np.isnan(values)
    present = values[~missing] if not missing.all() else np.zeros(1)
    low, median, high = np.quantile(present, [0.02, 0.5, 0.98], method="nearest")
    bulk = present.clip(low, high) if high > low else present
    span = np.ptp(bulk)
    spread = span and span * (bulk / span).std()  # the square of a huge value would overflow
    scores = _SOFT_LIMIT * np.arcsinh(
        np.nan_to_num(values - median) / (_SOFT_LIMIT * (spread or 1))
    )
    return np.column_stack([scores, missing] if missing.any() else [scores]).astype(np.float32)


def _category_points(values: Floats) -> Floats:
    """One-hot for the commonest levels; the others share a few dimensions as random directions."""
    codes = np.nan_to_num(values + 1).astype(np.intp)  # missing is a level of its own
    counts = np.bincount(codes)
    by_count = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    common, rare = by_count[:_COMMON_LEVELS], by_count[_COMMON_LEVELS:]
    vectors = np.zeros((len(counts), len(common) + _RARE_DIMENSIONS * bool(len(rare))), np.float32)
    vectors[common, np.arange(len(common))] = 1
    directions = np.random.default_rng(0).normal(size=(len(rare), vectors.shape[1] - len(common)))
    vectors[rare, len(common) :] = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return (vectors * np.float32(0.5**0.5))[codes]
