"""Search embeddings for the neighbourhood whose rows most exceed an expectation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trueup.bias.rules import LEAST_SURPRISE, surprise
from trueup.numerics.arrays import Flags, Floats, Ints, row_chunks, sample_rows

_SEEDS = 48
_KEPT = 8
_PUSHES = (1, 4)
_ROUNDS = 4
_LEAST_PULL = 0.5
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
    mean of the excess around it before its radius is chosen. A centre that is pushed further out
    makes a flatter ball, which is less misled by the noise in the rows' lengths.
    """
    pull = excess.clip(min=0).astype(np.float32)
    if len(rows) < 2 * fewest or not pull.any():
        return None
    some = points[rows]
    some -= (mean := some.mean(axis=0))
    lengths, sizes = np.einsum("nd,nd->n", some, some), np.arange(1.0, len(rows) + 1)
    seeds = np.flatnonzero(pull)
    starts = some[seeds[sample_rows(len(seeds), _SEEDS)]]
    near = min(_FIRST_NEIGHBOURS, len(rows) - 1)
    balls = list(np.argpartition(lengths - 2 * starts @ some.T, near, axis=1)[:, :near])

    for _ in range(_ROUNDS):
        shares = np.zeros((len(balls), len(rows)), np.float32)
        for share, ball in zip(shares, balls, strict=True):
            share[ball] = (pull[ball] + _LEAST_PULL) / (pull[ball] + _LEAST_PULL).sum()
        centres = shares @ some
        along = (centres @ some.T - shares * lengths) / (1 - shares)  # without the row's own part
        centres = np.vstack([push * centres for push in _PUSHES])
        distances = np.vstack([lengths - 2 * push * along for push in _PUSHES])
        order = np.argsort(distances, axis=1)
        scores = surprise(
            excess[order].cumsum(axis=1), variance[order].cumsum(axis=1), sizes, fewest, len(rows)
        )
        ends, peaks = scores.argmax(axis=1), scores.max(axis=1)
        balls = [order[at, : max(ends[at] + 1, near)] for at in np.argsort(-peaks)[:_KEPT]]
    best = int(peaks.argmax())
    if peaks[best] < LEAST_SURPRISE:
        return None
    radius = distances[best, order[best, ends[best] : ends[best] + 2]].mean()
    offsets = (points[chunk] - (mean + centres[best]) for chunk in row_chunks(*points.shape))
    everywhere = np.concatenate([np.einsum("nd,nd->n", part, part) for part in offsets])
    inside = np.flatnonzero(members := everywhere <= radius + centres[best] @ centres[best])
    return Region(members, inside[np.argsort(everywhere[inside])])
