"""Search embeddings for the neighbourhood whose rows most exceed an expectation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trueup.bias.rules import LEAST_SURPRISE, surprise
from trueup.numerics.arrays import Flags, Floats, Ints, row_chunks, sample_rows

_SEEDS = 64
_KEPT = 8
_FIRST_NEIGHBOURS = 16


@dataclass(frozen=True)
class Region:
    """The rows inside a ball, and the same rows from its centre outwards."""

    members: Flags
    nearest: Ints


def best_region(
    points: Floats, rows: Ints, excess: Floats, variance: Floats, fewest: int
) -> Region | None:
    """Grow balls around some of the ``rows`` that have a positive excess.

    In many dimensions one row is a poor centre for its own cluster, so each centre moves to the
    mean of the excess around it before its radius is chosen.
    """
    pull = excess.clip(min=0).astype(np.float32)
    if len(rows) < 2 * fewest or not pull.any():
        return None
    some = points[rows]
    some -= (mean := some.mean(axis=0))
    lengths, sizes = np.einsum("nd,nd->n", some, some), np.arange(1.0, len(rows) + 1)
    seeds = np.flatnonzero(pull)
    centres = some[seeds[sample_rows(len(seeds), _SEEDS)]]
    near = min(_FIRST_NEIGHBOURS, len(rows) - 1)
    around = np.argpartition(lengths - 2 * centres @ some.T, near, axis=1)[:, :near]
    centres = np.einsum("sn,snd->sd", pull[around] + 0.1, some[around])
    centres /= (pull[around] + 0.1).sum(axis=1, keepdims=True)

    for last in (False, False, True):
        distances = lengths - 2 * centres @ some.T
        order = np.argsort(distances, axis=1)
        scores = surprise(
            excess[order].cumsum(axis=1), variance[order].cumsum(axis=1), sizes, fewest, len(rows)
        )
        ends, peaks = scores.argmax(axis=1), scores.max(axis=1)
        if not last:
            balls = [order[at, : max(ends[at] + 1, near)] for at in np.argsort(-peaks)[:_KEPT]]
            centres = np.array([np.average(some[b], 0, pull[b] + 0.1) for b in balls])
    best = int(peaks.argmax())
    if peaks[best] < LEAST_SURPRISE:
        return None
    # Halfway to the next row, since the rows that placed the centre lie closer than others will.
    radius = distances[best, order[best, ends[best] : ends[best] + 2]].mean()
    offsets = (points[chunk] - (mean + centres[best]) for chunk in row_chunks(*points.shape))
    everywhere = np.concatenate([np.einsum("nd,nd->n", part, part) for part in offsets])
    inside = np.flatnonzero(members := everywhere <= radius + centres[best] @ centres[best])
    return Region(members, inside[np.argsort(everywhere[inside])])
