"""Prepare the user's own embeddings, which may come at any scale."""

from __future__ import annotations

import numpy as np

from trueup.numerics.arrays import Floats, row_chunks, sample_rows

_SCALE_BAND = 4.0
_FARTHEST = 1e3


def condition(embeddings: Floats) -> Floats:
    """Centre and rescale to float32, keeping the geometry of an ordinary embedding.

    A column is rescaled only as far as needed to bring it within a factor of 4 of the typical
    one, so that mixed units cannot drown each other. A mostly constant column is never scaled
    up. Values that are not finite become the column's median.
    """
    sample = embeddings[sample_rows(len(embeddings), 2_000)].astype(np.float64)
    finite = np.isfinite(sample)
    if not finite.all():
        sample = np.where(
            finite,
            sample,
            np.nanmedian(
                np.where(finite | ~finite.any(axis=0), np.nan_to_num(sample), np.nan), axis=0
            ),
        )
    ordered = np.sort(sample, axis=0)
    low, lower, median, upper, high = ordered[
        (np.array([0.02, 0.25, 0.5, 0.75, 0.98]) * len(sample)).astype(int)
    ]
    spread = np.where(
        high > low,
        sample.clip(low, high).std(axis=0),
        sample.std(axis=0) * (ordered[0] < ordered[-1]),
    )

    dense = upper > lower
    reference = spread[dense] if dense.any() else spread[spread > 0]
    typical = float(np.median(reference)) if len(reference) else 1.0
    scale = np.maximum(
        spread / _SCALE_BAND, np.where(dense, np.minimum(spread * _SCALE_BAND, typical), typical)
    )

    points = np.empty(embeddings.shape, np.float32)
    for rows in row_chunks(*embeddings.shape):
        block = (embeddings[rows] - median) / scale
        points[rows] = np.where(np.isfinite(block), block, 0).clip(-_FARTHEST, _FARTHEST)
    return points
