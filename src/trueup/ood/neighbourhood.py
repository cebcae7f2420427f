"""Scores from a row's nearest training rows: do they surround it, and do they agree?"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trueup.numerics.arrays import Flags, Floats, Ints, row_chunks, sample_rows, unit_length
from trueup.numerics.neighbours import nearest_rows

MOST_ROWS = 20_000
_NEIGHBOURS = 32
_WIDTH_AT, _WIDTH_SAMPLE = 10, 200
_RIDGE = 0.1
_MOST_ADJACENT, _ROWS_PER_ADJACENT = 5, 12
_JITTER = 0.01
_FARTHEST = 1e12  # in widths; squares of it still fit float32


@dataclass(frozen=True)
class Neighbourhood:
    """A sample of the training rows.

    Attributes:
        centre: Their mean.
        width: The typical distance to a tenth neighbour.
        reference: The rows, from that centre and in that unit, as float16.
        labels: Their class numbers.
    """

    centre: Floats
    width: float
    reference: Floats
    labels: Ints

    @classmethod
    def fit(cls, points: Floats, labels: Ints, seed: int = 0) -> Neighbourhood:
        """Keep up to 20,000 rows."""
        kept = sample_rows(len(points), MOST_ROWS, seed)
        centre = points[kept].mean(axis=0)
        reference = (points[kept] - centre).astype(np.float32, copy=False)
        probes = reference[sample_rows(len(kept), _WIDTH_SAMPLE, seed)]
        distances = nearest_rows(probes, reference, _WIDTH_AT + 1)[1][:, -1]
        # Where most rows have many copies, their whole spread stands in.
        spread = float(np.linalg.norm(probes) / len(probes) ** 0.5) or 1.0
        width = float(np.median(distances)) or spread
        reference /= width
        # On a grid many rows are equally near. Breaking those ties now keeps the choice of
        # neighbours from hanging on rounding, and so on which other rows are in the batch.
        noise = np.random.default_rng(seed).random(reference.shape, np.float32) - 0.5
        reference += noise * np.float32(_JITTER * (12 / reference.shape[1]) ** 0.5)
        limit = np.finfo(np.float16).max
        return cls(centre, width, reference.clip(-limit, limit).astype(np.float16), labels[kept])

    def among(self, rows: Flags | Ints) -> Neighbourhood:
        """With only some of its rows."""
        return replace(self, reference=self.reference[rows], labels=self.labels[rows])

    def scores(self, points: Floats, places: Ints | None = None) -> Floats:
        """(rows, 3): :func:`_remoteness` in place and in direction, and :func:`_dissent`.

        For held-out rows, ``places`` says where each stood among the reference rows. Those beside
        it are passed over: they often share its writer or session, which a new row would not.
        """
        limit = _FARTHEST * self.width
        points = ((points - self.centre).clip(-limit, limit) / self.width).astype(np.float32)
        near = self._nearest(points, places)
        scores = np.empty((len(points), 3))
        for rows in row_chunks(len(points), near.shape[1] * max(points.shape[1], near.shape[1])):
            neighbours, own = self._rows[near[rows]], points[rows, None]
            directions = neighbours / self._lengths[near[rows], None]
            gram = _offset_products(neighbours, own)
            scores[rows, 0] = _remoteness(gram)
            scores[rows, 1] = _remoteness(_offset_products(directions, unit_length(own)))
            scores[rows, 2] = _dissent(gram, self.labels[near[rows]])
        return scores

    def _nearest(self, points: Floats, places: Ints | None) -> Ints:
        if places is None:
            return nearest_rows(points, self._rows, _NEIGHBOURS)[0]
        class_size = np.median(np.unique(self.labels, return_counts=True)[1])
        reach = min(int(class_size) // _ROWS_PER_ADJACENT, _MOST_ADJACENT)
        near = nearest_rows(points, self._rows, _NEIGHBOURS + 2 * reach)[0]
        adjacent = np.abs(near + 0.5 - places[:, None]) < reach
        order = np.argsort(adjacent, axis=1, kind="stable")[:, :_NEIGHBOURS]
        return np.take_along_axis(near, order, axis=1)

    @cached_property
    def _rows(self) -> Floats:
        return self.reference.astype(np.float32)

    @cached_property
    def _lengths(self) -> Floats:
        return np.linalg.norm(self._rows, axis=1).clip(min=1e-12)


def _offset_products(neighbours: Floats, own: Floats) -> Floats:
    """The (rows, k, k) products of the offsets from each row. ``neighbours`` is overwritten."""
    neighbours -= own
    return (neighbours @ neighbours.mT).astype(np.float64)


def _remoteness(gram: Floats) -> Floats:
    """The log squared distance to the neighbours' affine hull, each held back by its own distance.

    A row that its neighbours surround is near the hull even where they are sparse (after Vincent
    and Bengio, 2002).
    """
    ridge = (_RIDGE * gram + _JITTER**2) * np.eye(gram.shape[1])
    weights = np.linalg.solve(gram + ridge, np.ones(gram.shape[1]))
    return -np.log(weights.sum(axis=1))


def _dissent(gram: Floats, labels: Ints) -> Floats:
    """How far the best class falls short of 1 in a kernel regression on the neighbours.

    That is low amid one class, and high both between classes and away from all of them.
    """
    to_row = np.einsum("nkk->nk", gram)
    between = (to_row[:, :, None] + to_row[:, None] - 2 * gram).clip(min=0)
    kernel = np.exp(-between) + _RIDGE * np.eye(gram.shape[1])
    weights = np.linalg.solve(kernel, np.exp(-to_row)[..., None])
    support = ((labels[:, :, None] == labels[:, None]) @ weights).max(axis=(1, 2))
    return np.log(1.3 - support.clip(max=1.2))  # a regression can overshoot 1
