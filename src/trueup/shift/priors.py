"""Label shift: the classes look as before, but their shares have changed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import jensenshannon

from trueup.errors import InputError
from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.likelihood import descend, soft_loss, softmax

_EM_STEPS = 1_000
_EM_TOLERANCE = 1e-6
_LEAST_SINGULAR_VALUE = 0.02  # of the matrix of recalls; noise is multiplied by its inverse
_BIAS_PENALTY = 0.1


@dataclass(frozen=True)
class Calibration:
    """A temperature and a bias for each class, which EM needs (Alexandari et al., 2020)."""

    sharpness: float
    biases: Floats

    @classmethod
    def fit(cls, logits: Floats, labels: Ints) -> Calibration:
        """Make the labels of held-out rows likeliest, under weak priors that keep it finite."""
        centre = logits.mean(axis=0, dtype=np.float64)
        centred, targets = logits - centre, np.eye(logits.shape[1])[labels]

        def objective(point: Floats) -> tuple[float, Floats]:
            scaled, biases = centred * np.exp(point[0]), point[1:]
            loss, residual = soft_loss(softmax(scaled + biases), targets)
            loss += (point[0] ** 2 / 4 + _BIAS_PENALTY * biases @ biases) / 2
            slope = np.vdot(residual, scaled) + point[0] / 4
            return loss, np.append(slope, residual.sum(axis=0) + _BIAS_PENALTY * biases)

        bounds = [(-6.0, 4.0), *[(None, None)] * len(centre)]
        point, _ = descend(objective, np.append(0, centre - centre.mean()), steps=50, bounds=bounds)
        sharpness = float(np.exp(point[0]))
        return cls(sharpness, point[1:] - sharpness * centre)

    def logits(self, logits: Floats) -> Floats:
        """Calibrated logits."""
        return logits * self.sharpness + self.biases


def em_priors(target_probs: ArrayLike, source_priors: ArrayLike, *, doubt: float = 0.0) -> Floats:
    """The class shares that make the new rows likeliest (Saerens et al., 2002).

    Args:
        target_probs: (rows, classes) calibrated probabilities of the new rows.
        source_priors: The mean of the same model's probabilities on held-out old rows.
        doubt: Count the old shares as this many more rows, so that no class is ruled out.

    Examples:
        >>> em_priors([[1.0, 0.0]] * 3 + [[0.0, 1.0]], [0.5, 0.5]).round(2)
        array([0.75, 0.25])
    """
    probs, old = checked_probs(target_probs), _checked_priors(source_priors)
    if old.shape != probs.shape[1:]:
        raise InputError(f"There are {len(old)} priors for {probs.shape[1]} classes.")
    return mixture_shares(probs / old.clip(min=1e-12), old, doubt=doubt)


def mixture_shares(
    densities: Floats, start: Floats, *, doubt: float = 0.0, steps: int = _EM_STEPS
) -> Floats:
    """The shares of fixed components that maximise ``Σ log(densities @ shares)``, by EM."""
    densities, shares = densities + 1e-30, start
    for _ in range(steps):
        counts = shares * ((1 / (densities @ shares)) @ densities)
        previous, shares = shares, (counts + doubt * start) / (len(densities) + doubt)
        if np.abs(shares - previous).max() < _EM_TOLERANCE:
            break
    return shares


def bbse_priors(
    source_labels: ArrayLike, source_predictions: ArrayLike, target_predictions: ArrayLike
) -> Floats:
    """The class shares that explain the new predictions, by the confusion matrix (Lipton, 2018).

    The model need not be calibrated. Classes are numbered from 0, and the old rows held out.

    Raises:
        InputError: If the model confuses some classes so much that their shares cannot be told.
    """
    labels, predicted, new = map(
        np.asarray, (source_labels, source_predictions, target_predictions)
    )
    if any(a.ndim != 1 or not len(a) or a.dtype.kind not in "iu" for a in (labels, predicted, new)):
        raise InputError("BBSE takes three lists of class numbers, none of them empty.")
    if len(labels) != len(predicted) or min(a.min() for a in (labels, predicted, new)) < 0:
        raise InputError("Give one prediction for each old label, with classes numbered from 0.")
    classes = 1 + max(int(a.max()) for a in (labels, predicted, new))
    counts = np.zeros((classes, classes))
    np.add.at(counts, (predicted, labels), 1)
    recalls = counts / counts.sum(axis=0).clip(min=1)
    if np.linalg.svd(recalls, compute_uv=False)[-1] < _LEAST_SINGULAR_VALUE:
        raise InputError(
            "BBSE cannot tell the class shares: the confusion matrix is singular, since the model "
            "never predicts some class or cannot tell two apart. Use EM."
        )
    shares = np.linalg.solve(recalls, np.bincount(new, minlength=classes) / len(new)).clip(min=0)
    return shares / shares.sum()


def adjust_probs(probs: ArrayLike, source_priors: ArrayLike, target_priors: ArrayLike) -> Floats:
    """What probabilities become under other class shares.

    >>> adjust_probs([[0.5, 0.5]], [0.5, 0.5], [0.8, 0.2]).round(2)
    array([[0.8, 0.2]])
    """
    given, old, new = checked_probs(probs), *map(_checked_priors, (source_priors, target_priors))
    if not old.shape == new.shape == given.shape[1:]:
        raise InputError(f"Give a prior for each of the {given.shape[1]} classes.")
    adjusted = (given + 1e-30) * new / old.clip(min=1e-12)
    return adjusted / adjusted.sum(axis=1, keepdims=True)


def invariance_floor(source_priors: ArrayLike, target_priors: ArrayLike) -> float:
    """The least summed error, on old and new rows, of any model whose features hide the domain.

    It is half the Jensen-Shannon divergence of the class shares, in bits (Zhao et al., 2019).

    >>> round(invariance_floor([0.9, 0.1], [0.1, 0.9]), 4)
    0.2655
    """
    old, new = _checked_priors(source_priors), _checked_priors(target_priors)
    if old.shape != new.shape:
        raise InputError("The two sets of priors must be of the same classes.")
    return 0.0 if np.allclose(old, new) else float(jensenshannon(old, new, base=2) ** 2 / 2)


def checked_probs(probs: ArrayLike) -> Floats:
    """A matrix whose rows are distributions."""
    matrix = np.asarray(probs, np.float64)
    shaped = matrix.ndim == 2 and len(matrix) and matrix.shape[1] > 1
    if not (shaped and (matrix >= 0).all() and np.allclose(matrix.sum(axis=1), 1, atol=1e-2)):
        raise InputError("Probabilities must be (rows, classes), with each row summing to 1.")
    return matrix


def _checked_priors(priors: ArrayLike) -> Floats:
    shares = np.asarray(priors, np.float64)
    if shares.ndim != 1 or not ((shares >= 0).all() and 0 < shares.sum() < np.inf):
        raise InputError("Priors must be one share for each class, none of them negative.")
    return shares / shares.sum()
