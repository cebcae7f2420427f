"""Scores from the distance of a row's features to those of the training rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import csr_array

from trueup.errors import InputError
from trueup.numerics.arrays import Floats, Ints, row_chunks, unit_length
from trueup.numerics.neighbours import kth_distance
from trueup.ood.outputs import Outputs, Score


@dataclass
class KNN(Score):
    """The distance to the k-th nearest training row, all at unit length (Sun et al., 2022)."""

    k: int = 50

    def fit(self, outputs: Outputs, labels: Ints) -> Self:
        """Keep the training rows."""
        if self.k < 1:
            raise InputError(f"k must be at least 1, not {self.k}.")
        self._reference = unit_length(outputs.features)
        return self

    def measure(self, outputs: Outputs) -> Floats:
        """With fewer than k training rows, the distance to the farthest."""
        return kth_distance(unit_length(outputs.features), self._reference, self.k)


@dataclass
class Mahalanobis(Score):
    """The squared distance to the nearest class mean, under one covariance (Lee et al., 2018).

    Attributes:
        relative: Subtract the distance under one Gaussian of all the rows (Ren et al., 2021).
        normalised: Bring features to unit length first (Müller and Hein, 2025).
        ridge: Added to the covariance's diagonal, as a share of the mean variance. It keeps the
            score finite with dead units, or with fewer rows than dimensions.
    """

    relative: bool = False
    normalised: bool = False
    ridge: float = 1e-7

    def fit(self, outputs: Outputs, labels: Ints) -> Self:
        """Estimate the means and covariances, in float64."""
        features = self._features(outputs)
        _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        rows, width = features.shape
        averaging = csr_array((1 / sizes[labels], (labels, np.arange(rows))))
        means, within = averaging @ features, np.zeros((width, width))
        for some in row_chunks(rows, width):
            residuals = features[some] - means[labels[some]]
            within += residuals.T @ residuals / rows
        self._centre = sizes @ means / rows
        means -= self._centre
        between = (means.T * sizes) @ means / rows
        within += np.eye(width) * self.ridge * (np.trace(within + between) / width or 1)

        self._whiten = _whitening(within)
        self._means = means @ self._whiten
        self._background = _whitening(within + between) if self.relative else None
        return self

    def measure(self, outputs: Outputs) -> Floats:
        """The distances."""
        centred = self._features(outputs) - self._centre
        white = centred @ self._whiten
        beyond_length = _squares(self._means) - 2 * white @ self._means.T
        nearest = _squares(white) + beyond_length.min(axis=1)
        return (
            nearest if self._background is None else nearest - _squares(centred @ self._background)
        )

    def _features(self, outputs: Outputs) -> Floats:
        return unit_length(outputs.features) if self.normalised else outputs.features


def _whitening(covariance: Floats) -> Floats:
    root = np.linalg.cholesky(covariance)
    return solve_triangular(root, np.eye(len(root)), lower=True).T


def _squares(rows: Floats) -> Floats:
    return np.einsum("nd,nd->n", rows, rows)
