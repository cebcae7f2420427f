"""The worst case of a linear model, in closed form."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trueup.numerics.arrays import Floats, Ints, row_chunks, sample_rows
from trueup.robustness.table_space import Space

_TRIED_ROWS = 32
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Linear:
    """Scores whose differences change by ``offsets @ weights`` when the numbers move."""

    space: Space
    weights: Floats

    @classmethod
    def probe(
        cls, scores: Callable[[Floats], Floats], space: Space, points: Floats, eps: float
    ) -> Linear | None:
        """Read the weights off one row's neighbours; None if they do not hold at other rows."""
        at = space.numbers
        rows = points[sample_rows(len(points), _TRIED_ROWS)]
        down, up = space.window(rows, eps)
        steps = np.where(up > -down, up, down)
        if not len(complete := np.flatnonzero((steps != 0).all(axis=1))):
            return None

        def change(starts: Floats, offsets: Floats) -> Floats:
            wide = np.zeros((len(offsets), points.shape[1]))
            wide[:, at] = offsets
            moved = scores(space.moved(starts, wide)) - scores(starts)
            return moved - moved[:, :1]

        base, step = rows[complete[:1]], steps[complete[0]]
        changes = [
            change(base, (np.arange(len(at))[part, None] == np.arange(len(at))) * step)
            for part in row_chunks(len(at), points.shape[1])
        ]
        weights = np.concatenate(changes) / step[:, None]
        tried = np.where(np.random.default_rng(0).random(up.shape) < 0.5, up, down)
        if not weights.any() or not agree(tried @ weights, change(rows, tried)):
            return None
        return cls(space, weights)

    def worst(
        self, points: Floats, labels: Ints, leads: Floats, eps: float, norm: str
    ) -> tuple[Floats, Floats]:
        """The offsets that leave each row the least margin, and that margin."""
        down, up = self.space.window(points, eps)
        best, least = np.zeros_like(up), np.full(len(points), np.inf)
        # What the window can only lessen: each lead's fall if the ball alone were the limit.
        falls = np.empty_like(leads)
        scaled = self.weights * self.space.unit[self.space.numbers, None]
        for label in np.unique(labels):
            gaps = scaled[:, [label]] - scaled
            falls[labels == label] = eps * np.linalg.norm(gaps, 1 if norm == "linf" else 2, axis=0)
        floors = leads - falls
        for rivals in np.argsort(floors, axis=1).T:
            rows = np.flatnonzero(floors[np.arange(len(points)), rivals] < least - 1e-9)
            if not len(rows):
                break
            slopes = self.weights.T[labels[rows]] - self.weights.T[rivals[rows]]
            offsets = self.space.steepest(slopes, down[rows], up[rows], eps, norm)
            margins = leads[rows, rivals[rows]] + (slopes * offsets).sum(axis=1)
            lower = margins < least[rows]
            best[rows[lower]], least[rows[lower]] = offsets[lower], margins[lower]
        wide = np.zeros(points.shape)
        wide[:, self.space.numbers] = best
        return wide, least


def agree(expected: Floats, found: Floats) -> bool:
    """Whether a model's changes of score are those expected, up to single precision."""
    return bool(np.abs(expected - found).max() <= _TOLERANCE * np.abs(expected).max() + 1e-5)
