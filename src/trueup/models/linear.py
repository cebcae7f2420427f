"""The linear head: forward-corrected logistic regression, fitted once per fold."""

from __future__ import annotations

import numpy as np

from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.likelihood import descend, forward_loss, softmax
from trueup.numerics.parallel import thread_map

_FIRST_PENALTY = 1.0
_PENALTY_STEP = 4.0
_BIAS_PENALTY = 1e-2
_SHARPNESS = (0.8, 1.0, 1.25, 1.6, 2.0, 2.5, 3.2, 4.0)
_STEPS = 15


class CrossFitHead:
    """One linear classifier per fold, each scoring the rows that it was not trained on.

    Every fit starts from the last, so refitting with a new transition matrix is cheap. Features
    are centred and scaled as a whole to unit variance, so their scale does not matter.

    Args:
        features: (rows, dimensions).
        labels: Class numbers from 0.
        folds: Each row's fold, from 0.
    """

    def __init__(self, features: Floats, labels: Ints, folds: Ints) -> None:
        self.penalty = _FIRST_PENALTY
        self._classes = int(labels.max()) + 1
        self._order = np.argsort(folds, kind="stable")
        self._labels = labels[self._order]
        ends = np.bincount(folds).cumsum()
        self._folds = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        self._design, self._variances = _principal_axes(features[self._order])
        self._weights: list[Floats] = [
            np.zeros((len(self._variances), self._classes), np.float32) for _ in self._folds
        ]

    def fit_predict(self, transition: Floats) -> Floats:
        """Fit under ``transition[true, given]``; return out-of-fold true-class probabilities."""
        emission = self._emission(transition)
        self._weights = self._fit(self._weights, emission, self.penalty)
        probs = np.empty((len(self._labels), self._classes), np.float32)
        for fold, weights in zip(self._folds, self._weights, strict=True):
            probs[self._order[fold]] = softmax(self._design[fold] @ weights)
        return probs

    def tune(self, transition: Floats) -> None:
        """Move the penalty while that raises the held-out likelihood of two folds."""
        emission = self._emission(transition)
        best = self._fit(self._weights[:2], emission, self.penalty)
        lowest = self._held_out_loss(best, emission)
        for step in (1 / _PENALTY_STEP, _PENALTY_STEP):
            for _ in range(4):
                weights = self._fit(best, emission, self.penalty * step)
                loss = self._held_out_loss(weights, emission)
                if loss > lowest * 0.995:
                    break
                best, lowest, self.penalty = weights, loss, self.penalty * step
            if self.penalty != _FIRST_PENALTY:
                break
        self._weights[:2] = best

    def _emission(self, transition: Floats) -> Floats:
        return np.ascontiguousarray(transition.T, dtype=np.float32)[self._labels]

    def _held_out_loss(self, weights: list[Floats], emission: Floats) -> float:
        """The loss at the best sharpness, since the probabilities are recalibrated before use."""
        folds = zip(self._folds, weights, strict=False)
        logits = np.concatenate([self._design[fold] @ fitted for fold, fitted in folds])
        emission = emission[: len(logits)]
        return min(forward_loss(softmax(logits * factor), emission)[0] for factor in _SHARPNESS)

    def _fit(self, starts: list[Floats], emission: Floats, penalty: float) -> list[Floats]:
        """Refit the first ``len(starts)`` folds."""
        penalties = np.full((len(self._variances), 1), penalty, np.float32)
        penalties[-1] = _BIAS_PENALTY
        # On principal axes the Hessian is nearly diagonal; dividing by it makes L-BFGS quick.
        curvature = 0.3 * self._variances[:, None] * len(emission) / self._classes
        scale = 1 / np.sqrt(curvature + penalties)

        def fit_without(job: tuple[slice, Floats]) -> Floats:
            fold, start = job

            def objective(point: Floats) -> tuple[float, Floats]:
                weights = point.reshape(start.shape).astype(np.float32) * scale
                gradient = penalties * weights
                loss = float(np.vdot(gradient, weights)) / 2
                for rows in (slice(0, fold.start), slice(fold.stop, None)):
                    design = self._design[rows]
                    part, residual = forward_loss(softmax(design @ weights), emission[rows])
                    loss += part
                    gradient += design.T @ residual
                return loss, (gradient * scale).ravel().astype(np.float64)

            point, _ = descend(objective, (start / scale).ravel(), steps=_STEPS, tolerance=1e-4)
            return point.reshape(start.shape).astype(np.float32) * scale

        return thread_map(fit_without, zip(self._folds, starts, strict=False))


def _principal_axes(features: Floats) -> tuple[Floats, Floats]:
    """Rotate to principal axes of total variance 1, append a constant, and give the variances."""
    centred = np.subtract(features, features.mean(axis=0), dtype=np.float32)
    if len(centred) < centred.shape[1]:
        axes = np.linalg.svd(centred, full_matrices=False).Vh.T
    else:
        axes = np.linalg.eigh(centred.T @ centred).eigenvectors
    design = np.ones((len(centred), axes.shape[1] + 1), np.float32)
    np.matmul(centred, axes, out=design[:, :-1])
    variances = np.einsum("nd,nd->d", design, design) / len(design)
    total = float(variances[:-1].sum()) or 1.0
    design[:, :-1] /= total**0.5
    variances[:-1] /= total
    return design, variances
