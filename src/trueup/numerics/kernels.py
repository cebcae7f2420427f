"""Kernels: functions from two sets of points to the similarity of each pair."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from trueup.numerics.arrays import Floats, sample_rows

Kernel: TypeAlias = Callable[[Floats, Floats], Floats]

_MEDIAN_ROWS = 500


def squared_distances(first: Floats, second: Floats) -> Floats:
    """Between each row of ``first`` and each of ``second``, in double precision."""
    origin = second[0].astype(np.float64)  # far from 0, the products would swamp the differences
    first, second = first - origin, second - origin
    lengths = [np.einsum("ij,ij->i", points, points) for points in (first, second)]
    return (lengths[0][:, None] + lengths[1] - 2 * (first @ second.T)).clip(min=0)


def typical(distances: Floats) -> float:
    """The median of the squared distances between distinct points; 1 if there are none."""
    distinct = distances[distances > 1e-9 * distances.mean()]
    return float(np.median(distinct)) if len(distinct) else 1.0


@dataclass(frozen=True)
class Gaussian:
    """``exp(-|x - y|² / width)``."""

    width: float

    @classmethod
    def fit(cls, points: Floats) -> Gaussian:
        """Take the median squared distance as the width."""
        sample = points[sample_rows(len(points), _MEDIAN_ROWS)]
        return cls(typical(squared_distances(sample, sample)))

    def __call__(self, first: Floats, second: Floats) -> Floats:
        """The (first, second) similarities."""
        return np.exp(squared_distances(first, second) / -self.width)
