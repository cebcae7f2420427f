"""Encode table columns: as they are for trees, and as points for distances and linear models."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trueup.data import Column, Kind
from trueup.models.words import WordEncoder
from trueup.numerics.arrays import Floats, Ints

_BOOLEANS = {"0": "false", "1": "true", "false": "0", "true": "1"}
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


@dataclass(frozen=True)
class NumberEncoder:
    """A robust z-score with softened tails, and a flag for missing values if any were seen."""

    median: float
    spread: float
    flags_missing: bool

    @classmethod
    def fit(cls, column: Column) -> NumberEncoder:
        """Measure the bulk of the values."""
        present = column.values.dropna().to_numpy() if column.values.count() else np.zeros(1)
        low, median, high = np.quantile(present, [0.02, 0.5, 0.98], method="nearest")
        bulk = present.clip(low, high) if high > low else present
        span = np.ptp(bulk)
        spread = span * (bulk / span).std() if span else 1  # a huge value's square would overflow
        return cls(float(median), float(spread), bool(column.values.hasnans))

    def encode(self, column: Column) -> tuple[Floats, Floats]:
        """Points and cells."""
        offsets = column.values.to_numpy()[:, None] - self.median
        cells = (_SOFT_LIMIT * np.arcsinh(offsets / (_SOFT_LIMIT * self.spread))).astype(np.float32)
        points = np.nan_to_num(cells)
        return (np.hstack([points, np.isnan(cells)]) if self.flags_missing else points), cells


@dataclass(frozen=True)
class CategoryEncoder:
    """One-hot for the commonest levels; the others share a few dimensions as random directions.

    Attributes:
        levels: The known levels. Trees take a new one as missing, and its point is zero.
        vectors: The point of a missing value, of each level, and of a new one.
    """

    levels: list[str]
    vectors: Floats

    @classmethod
    def fit(cls, column: Column) -> CategoryEncoder:
        """Rank the levels by their counts."""
        counts = np.bincount(column.values.fillna(-1).to_numpy(np.intp) + 1)
        by_count = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        common, rare = by_count[:_COMMON_LEVELS], by_count[_COMMON_LEVELS:]
        vectors = np.zeros(
            (len(counts) + 1, len(common) + _RARE_DIMENSIONS * bool(len(rare))), np.float32
        )
        vectors[common, np.arange(len(common))] = 1
        directions = np.random.default_rng(0).normal(
            size=(len(rare), vectors.shape[1] - len(common))
        )
        vectors[rare, len(common) :] = directions / np.linalg.norm(
            directions, axis=1, keepdims=True
        )
        return cls(column.levels, vectors * np.float32(0.5**0.5))

    def encode(self, column: Column) -> tuple[Floats, Floats]:
        """Points and cells. The column's own codes may number the levels differently."""
        known, new = {level: code for code, level in enumerate(self.levels)}, len(self.levels)
        known = {
            alias: known[level] for alias, level in _BOOLEANS.items() if level in known
        } | known
        renumber = np.array([*(known.get(level, new) for level in column.levels), -1])
        codes = renumber[column.values.fillna(-1).to_numpy(np.intp)]
        cells = np.where((codes < 0) | (codes == new), np.nan, codes).astype(np.float32)
        return self.vectors[codes + 1], cells[:, None]


@dataclass(frozen=True)
class TableEncoder:
    """The kind and the encoder of each feature column, by name."""

    kinds: dict[str, str]
    encoders: list[NumberEncoder | CategoryEncoder | WordEncoder]

    @classmethod
    def fit(cls, columns: list[Column]) -> TableEncoder:
        """Fit an encoder to each column."""

        def fit_one(column: Column) -> NumberEncoder | CategoryEncoder | WordEncoder:
            if column.kind == Kind.TEXT:
                return WordEncoder.fit(column.values.fillna("").tolist(), _TEXT_DIMENSIONS)
            return (CategoryEncoder if column.kind == Kind.CATEGORY else NumberEncoder).fit(column)

        return cls({c.name: str(c.order or c.kind) for c in columns}, [fit_one(c) for c in columns])

    def encode(self, columns: list[Column]) -> EncodedTable:
        """Encode columns that are in the order of ``kinds``."""
        points: list[Floats] = []
        cells: list[Floats] = []
        categorical = []
        for encoder, column in zip(self.encoders, columns, strict=True):
            if isinstance(encoder, CategoryEncoder):
                categorical.append(sum(block.shape[1] for block in cells))
            if isinstance(encoder, WordEncoder):
                as_points = as_cells = encoder.embed(column.values.fillna("").tolist())
            else:
                as_points, as_cells = encoder.encode(column)
            points.append(as_points)
            cells.append(as_cells)
        owners = np.repeat(np.arange(len(columns)), [block.shape[1] for block in points])
        return EncodedTable(np.hstack(points), owners, np.hstack(cells), categorical)
