"""Scores that join a row's features to what the output layer makes of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from trueup.errors import InputError
from trueup.numerics.arrays import Floats, Ints, row_chunks
from trueup.ood.logit_scores import energy
from trueup.ood.outputs import Outputs, Score

_LEAST_VARIANCE = 1e-9  # of the largest; below it a direction holds only rounding
_MOST_PRINCIPAL = 1_000


class GradNorm(Score):
    """``-|d KL(uniform, p) / dW|_1`` of the output layer, in closed form (Huang et al., 2021)."""

    def measure(self, outputs: Outputs) -> Floats:
        """It needs no backward pass."""
        probs = softmax(outputs.logits.astype(np.float64), axis=1)
        unevenness = np.abs(probs - 1 / probs.shape[1]).sum(axis=1)
        return -np.abs(outputs.features).sum(axis=1) * unevenness


@dataclass
class ViM(Score):
    """Energy, plus the features' part outside their principal subspace (Wang et al., 2022).

    Attributes:
        dimensions: Of that subspace. By default half the features' rank, and 1,000 at most.
    """

    dimensions: int | None = None

    def fit(self, outputs: Outputs, labels: Ints) -> Self:
        """Find the subspace, and scale the residual to match the logits."""
        weight, bias = outputs.head
        self._origin = -np.linalg.pinv(weight.astype(np.float64)) @ bias
        chunks = [outputs.features[rows] for rows in row_chunks(*outputs.features.shape)]
        moment = sum(moved.T @ moved for moved in (chunk - self._origin for chunk in chunks))
        variances, axes = np.linalg.eigh(moment)
        rank = int((variances > _LEAST_VARIANCE * variances[-1]).sum())
        kept = min(rank // 2, _MOST_PRINCIPAL) if self.dimensions is None else self.dimensions
        if not 0 <= kept < rank:
            raise InputError(f"ViM's dimensions must be below the features' rank, {rank}.")
        self._outside = axes[:, : len(axes) - kept]
        residuals = np.concatenate([self._residuals(chunk) for chunk in chunks])
        # Logits that are all negative would turn the score round.
        self._alpha = abs(outputs.logits.max(axis=1).mean()) / residuals.mean()
        return self

    def measure(self, outputs: Outputs) -> Floats:
        """The virtual logit against the real ones."""
        return self._alpha * self._residuals(outputs.features) + energy(outputs.logits)

    def _residuals(self, features: Floats) -> Floats:
        return np.linalg.norm((features - self._origin) @ self._outside, axis=1)


class FDBD(Score):
    """Minus the mean distance to the decision boundaries, over that to the training rows' mean.

    Liu and Qin (2024).
    """

    def fit(self, outputs: Outputs, labels: Ints) -> Self:
        """Note the mean, and how steeply each pair of logits parts."""
        weight, _ = outputs.head
        self._mean = outputs.features.mean(axis=0, dtype=np.float64)
        self._steepness = cdist(weight, weight).clip(min=1e-12)
        return self

    def measure(self, outputs: Outputs) -> Floats:
        """The ratio."""
        logits = outputs.logits
        leads = logits.max(axis=1, keepdims=True) - logits
        boundaries = (leads / self._steepness[logits.argmax(axis=1)]).sum(axis=1)
        spread = np.linalg.norm(outputs.features - self._mean, axis=1).clip(min=1e-12)
        return -boundaries / (logits.shape[1] - 1) / spread


@dataclass
class Scale(Score):
    """SCALE: energy, with features enlarged the more, the flatter they are (Xu et al., 2024).

    Attributes:
        percentile: Of each row's features; those above it count as its peaks.
    """

    percentile: float = 0.85

    def measure(self, outputs: Outputs) -> Floats:
        """It is defined for features that are never negative, as after a ReLU."""
        features, (weight, bias) = outputs.features, outputs.head
        if features.min() < 0:
            raise InputError("SCALE needs features that are never negative, as after a ReLU.")
        if not 0 <= self.percentile < 1:
            raise InputError(f"percentile must be from 0 to below 1, not {self.percentile}.")
        lower = min(round(features.shape[1] * self.percentile), features.shape[1] - 1)
        peaks = np.partition(features, lower, axis=1)[:, lower:].sum(axis=1, dtype=np.float64)
        factor = np.exp(features.sum(axis=1) / peaks.clip(min=1e-30))
        return energy(factor[:, None] * (features @ weight.T) + bias)
