"""Move old rows to where the new ones lie, so that a model of the one serves the other."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trueup.errors import InputError
from trueup.numerics.arrays import Floats
from trueup.numerics.two_sample import checked_samples

WIDE = 32
"""Rows of at least this many numbers are taken for embeddings, whose columns share a unit."""

_EVENNESS = 0.1  # of the usual variance, added to each column's so that a quiet one stays quiet


@dataclass(frozen=True)
class Alignment:
    """An affine map from old rows to new ones. Call it on old rows, and train on the result.

    Attributes:
        origin: The mean of the old rows.
        transform: A matrix, or a factor for each column.
        destination: The mean of the new rows.
    """

    origin: Floats
    transform: Floats
    destination: Floats

    def __call__(self, rows: Any) -> Floats:
        """The rows as they would look among the new."""
        flat = np.reshape(rows, (len(rows), -1))
        if flat.shape[1] != len(self.origin):
            raise InputError(f"Give {len(self.origin)} numbers a row, not {flat.shape[1]}.")
        centred = flat - self.origin
        moved = centred @ self.transform if self.transform.ndim == 2 else centred * self.transform
        return (moved + self.destination).astype(np.float32)


def coral(source: Any, target: Any, *, ridge: float = 1.0) -> Alignment:
    """Give the old rows the mean and the covariance of the new (Sun et al., 2016).

    Args:
        source: (rows, dimensions).
        target: Likewise.
        ridge: Added to both covariances, in units of their mean variance. At 0 they match
            exactly, if the old rows span every dimension.

    Examples:
        >>> old, new = np.random.default_rng(0).normal(size=(2, 100, 3))
        >>> moved = coral(old, 5 * new, ridge=0)(old)
        >>> np.allclose(np.cov(moved.T), np.cov(5 * new.T), atol=1e-4)
        True
    """
    if not ridge >= 0:
        raise InputError(f"The ridge must not be negative, but it is {ridge}.")
    old, new = checked_samples(source, target)
    transform = _covariance_power(old, -0.5, ridge) @ _covariance_power(new, 0.5, ridge)
    return Alignment(old.mean(axis=0, dtype=float), transform, new.mean(axis=0, dtype=float))


def match_moments(source: Any, target: Any, *, weights: Any = None) -> Alignment:
    """Give each column of the old rows the mean and the spread that it has in the new.

    Args:
        source: (rows, dimensions).
        target: Likewise.
        weights: For the old rows. If class shares differ, pass each row's class ratio, or the
            difference in shares is taken for a move.
    """
    old, new = checked_samples(source, target)
    if weights is not None and np.shape(weights) != (len(old),):
        raise InputError(f"Give one weight for each of the {len(old):,} old rows.")
    (origin, before), (destination, after) = moments(old, weights), moments(new)
    return Alignment(origin, after / before, destination)


def moments(points: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """Each column's mean, and a spread that is never zero."""
    mean = np.average(points, axis=0, weights=weights)
    variance = np.average((points - mean) ** 2, axis=0, weights=weights)
    if len(variance) >= WIDE:
        variance += _EVENNESS * variance.clip(max=np.quantile(variance, 0.9)).mean()
    return mean, np.sqrt(np.where(variance > 1e-12 * mean**2, variance, 1))


def main_axes(centred: Floats, most: int) -> Floats:
    """The (dimensions, axes) directions of greatest variance."""
    if len(centred) < centred.shape[1]:
        return np.linalg.svd(centred, full_matrices=False).Vh[:most].T
    return np.linalg.eigh(centred.T @ centred).eigenvectors[:, -most:]


def _covariance_power(points: Floats, power: float, ridge: float) -> Floats:
    values, axes = np.linalg.eigh(np.atleast_2d(np.cov(points, rowvar=False)))
    values = values + ridge * values.mean()
    spanned = values > 1e-10 * values.max()
    return (axes[:, spanned] * values[spanned] ** power) @ axes[:, spanned].T
