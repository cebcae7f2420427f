"""Prepare the user's own embeddings, which may come at any scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trueup.numerics.arrays import Floats, row_chunks, sample_rows

_SCALE_BAND = 4.0
_FARTHEST = 1e3


@dataclass(frozen=True)
class VectorScaler:
    """Centres and rescales to float32, keeping the geometry of an ordinary embedding.

    A column is rescaled only as far as needed to bring it within a factor of 4 of the typical
    one, so that mixed units cannot drown each other. A mostly constant column is never scaled
    up. Values that are not finite become the column's median.
    """

    median: Floats
    scale: Floats

    @classmethod
    def fit(cls, embeddings: Floats, without: Sequence[int] = ()) -> VectorScaler:
        """Measure a sample of the rows. The columns in ``without`` will become zero."""
        sample = embeddings[sample_rows(len(embeddings), 2_000)].astype(np.float64)
        if not (finite := np.isfinite(sample)).all():
            known = np.where(finite, sample, np.where(finite.any(axis=0), np.nan, 0))
            sample = np.where(finite, sample, np.nanmedian(known, axis=0))
        ordered = np.sort(sample, axis=0)
        low, lower, median, upper, high = ordered[
            (np.array([0.02, 0.25, 0.5, 0.75, 0.98]) * len(sample)).astype(int)
        ]
        spread = np.where(high > low, sample.clip(low, high).std(axis=0), sample.std(axis=0))
        spread[ordered[0] == ordered[-1]] = 0

        dense = upper > lower
        reference = spread[dense] if dense.any() else spread[spread > 0]
        typical = float(np.median(reference)) if len(reference) else 1.0
        scaled_up = np.where(dense, np.minimum(spread * _SCALE_BAND, typical), typical)
        scale = np.maximum(spread / _SCALE_BAND, scaled_up)
        scale[list(without)] = np.inf
        return cls(median, scale)

    def encode(self, embeddings: Floats) -> Floats:
        """Points."""
        points = np.empty(embeddings.shape, np.float32)
        for rows in row_chunks(*embeddings.shape):
            block = embeddings[rows] - self.median
            block[~np.isfinite(block)] = 0
            points[rows] = (block / self.scale).clip(-_FARTHEST, _FARTHEST) + 0.0  # no minus zero
        return points
