"""The linear head: logistic regression on soft or forward-corrected labels, without PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from trueup.models.wide import Matrix, Wide
from trueup.numerics.arrays import Floats, Ints, Rows, sample_rows
from trueup.numerics.likelihood import Loss, descend, forward_loss, softmax, weighted_loss
from trueup.numerics.parallel import thread_map

Weights = TypeVar("Weights")

FIRST_PENALTY = 1.0
WEAK_PENALTY = 0.1  # for labels from votes: tuning on those would reward the sources' mistakes
_PENALTY_STEP = 4.0
_BIAS_PENALTY = 1e-2
_SHARPNESS = (0.8, 1.0, 1.25, 1.6, 2.0, 2.5, 3.2, 4.0)
_AXES_ROWS = 20_000
_COLD_STEPS = 40


@dataclass(frozen=True)
class Dense:
    """Dense layers with ReLU between them; one layer is a linear model."""

    weights: list[Floats]
    biases: list[Floats]

    def logits(self, points: Matrix) -> Floats:
        """(rows, classes)."""
        values = points @ self.weights[0] + self.biases[0]
        for weights, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            values = np.maximum(values, 0) @ weights + bias
        return values


class LinearSolver:
    """Fits linear classifiers to rows of one feature matrix, at any scale.

    Attributes:
        design: The features on principal axes of total variance 1, and a constant. There the
            Hessian is nearly diagonal, and dividing by it makes L-BFGS converge in a few steps.
            Sparse features come first, as they are, less those that no row has.
    """

    def __init__(self, matrix: Matrix, classes: int) -> None:
        features = matrix.dense if isinstance(matrix, Wide) else matrix
        self._classes, self._mean = classes, features.mean(axis=0)
        centred = np.subtract(features, self._mean, dtype=np.float32)
        sample = centred[sample_rows(len(centred), max(_AXES_ROWS, centred.shape[1]))]
        if len(sample) < sample.shape[1]:
            axes = np.linalg.svd(sample, full_matrices=False).Vh.T
        else:
            axes = np.linalg.eigh(sample.T @ sample).eigenvectors
        self._axes = axes / np.float32(np.linalg.norm(sample) / len(sample) ** 0.5 or 1)
        design = np.ones((len(centred), axes.shape[1] + 1), np.float32)
        np.matmul(centred, self._axes, out=design[:, :-1])
        squares = np.einsum("nd,nd->d", design, design)
        self.design: Matrix = design
        self._used = np.zeros(0, bool)
        if isinstance(matrix, Wide):
            sparse_squares = matrix.sparse.power(2).sum(axis=0)
            self._used = sparse_squares > 0
            self.design = Wide(matrix.sparse[:, self._used], design)
            squares = np.concatenate([sparse_squares[self._used], squares])
        self._variances = squares / len(centred)

    def zeros(self) -> Floats:
        """Weights to start from."""
        return np.zeros((self.design.shape[1], self._classes), np.float32)

    def solve(
        self,
        blocks: Sequence[tuple[Matrix, Floats]],
        loss: Loss,
        penalty: float,
        start: Floats,
        steps: int = 15,
    ) -> Floats:
        """Minimise ``loss + penalty |w|² / 2``, summed over blocks of (design rows, targets)."""
        penalties = np.full((len(start), 1), penalty, np.float32)
        penalties[-1] = _BIAS_PENALTY
        rows = sum(len(design) for design, _ in blocks)
        scale = 1 / np.sqrt(0.3 * self._variances[:, None] * rows / self._classes + penalties)

        def objective(point: Floats) -> tuple[float, Floats]:
            weights = point.reshape(start.shape).astype(np.float32) * scale
            gradient = penalties * weights
            total = float(np.vdot(gradient, weights)) / 2
            for design, targets in blocks:
                part, residual = loss(softmax(design @ weights), targets)
                total += part
                gradient += design.T @ residual
            return total, (gradient * scale).ravel().astype(np.float64)

        point, _ = descend(objective, (start / scale).ravel(), steps=steps, tolerance=1e-4)
        return point.reshape(start.shape).astype(np.float32) * scale

    def export(self, weights: Floats) -> Dense:
        """The same classifier on the original features."""
        sparse = np.zeros((len(self._used), self._classes), np.float32)
        sparse[self._used] = weights[: (used := self._used.sum())]
        rotated = self._axes @ weights[used:-1]
        return Dense([np.concatenate([sparse, rotated])], [weights[-1] - self._mean @ rotated])

    def fit(self, rows: Rows, targets: Floats, penalty: float) -> Dense:
        """A classifier from scratch. Each row's targets sum to its weight."""
        blocks = [(self.design[rows], targets.astype(np.float32))]
        return self.export(self.solve(blocks, weighted_loss, penalty, self.zeros(), _COLD_STEPS))


def tune_penalty(
    fit: Callable[[float, Weights], Weights], score: Callable[[Weights], float], start: Weights
) -> tuple[float, Weights]:
    """Move the penalty down, or else up, while ``score`` falls; return it and its weights."""
    penalty, best = FIRST_PENALTY, fit(FIRST_PENALTY, start)
    lowest = score(best)
    for step in (1 / _PENALTY_STEP, _PENALTY_STEP):
        for _ in range(4):
            weights = fit(penalty * step, best)
            if (loss := score(weights)) > lowest * 0.995:
                break
            penalty, best, lowest = penalty * step, weights, loss
        if penalty != FIRST_PENALTY:
            break
    return penalty, best


def recalibrated_loss(logits: Floats, targets: Floats, loss: Loss) -> float:
    """The loss at the best sharpness, since probabilities are recalibrated before use."""
    return min(loss(softmax(logits * factor), targets)[0] for factor in _SHARPNESS)


class CrossFitHead:
    """One linear classifier per fold, each scoring the rows that it was not trained on.

    Every fit starts from the last, so refitting with a new transition matrix is cheap.

    Args:
        features: (rows, dimensions).
        labels: Class numbers from 0.
        folds: Each row's fold, from 0.
    """

    def __init__(self, features: Floats, labels: Ints, folds: Ints) -> None:
        self.penalty = FIRST_PENALTY
        self._order = np.argsort(folds, kind="stable")
        self._labels = labels[self._order]
        ends = np.bincount(folds).cumsum()
        self._folds = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        self._solver = LinearSolver(features[self._order], int(labels.max()) + 1)
        self._weights = [self._solver.zeros() for _ in self._folds]

    def fit_predict(self, transition: Floats) -> Floats:
        """Fit under ``transition[true, given]``; return out-of-fold true-class probabilities."""
        self._weights = self._fit(self._emission(transition), self.penalty, self._weights)
        return softmax(self._held_out_logits(self._weights))[np.argsort(self._order)]

    def tune(self, transition: Floats) -> None:
        """Choose the penalty by the held-out likelihood of two folds."""
        emission = self._emission(transition)

        def score(weights: list[Floats]) -> float:
            logits = self._held_out_logits(weights)
            return recalibrated_loss(logits, emission[: len(logits)], forward_loss)

        self.penalty, self._weights[:2] = tune_penalty(
            partial(self._fit, emission), score, self._weights[:2]
        )

    def _emission(self, transition: Floats) -> Floats:
        return np.ascontiguousarray(transition.T, dtype=np.float32)[self._labels]

    def _held_out_logits(self, weights: list[Floats]) -> Floats:
        folds = zip(self._folds, weights, strict=False)
        return np.concatenate([self._solver.design[fold] @ fitted for fold, fitted in folds])

    def _fit(self, emission: Floats, penalty: float, starts: list[Floats]) -> list[Floats]:
        """Refit the first ``len(starts)`` folds."""

        def fit_without(job: tuple[slice, Floats]) -> Floats:
            fold, start = job
            others = slice(0, fold.start), slice(fold.stop, None)
            blocks = [(self._solver.design[rows], emission[rows]) for rows in others]
            return self._solver.solve(blocks, forward_loss, penalty, start)

        return thread_map(fit_without, zip(self._folds, starts, strict=False))
