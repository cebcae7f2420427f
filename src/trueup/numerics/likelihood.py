"""The forward-corrected likelihood of noisy labels, and the optimiser that fits it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np
from scipy.optimize import minimize

from trueup.numerics.arrays import Floats, Ints

Loss: TypeAlias = Callable[[Floats, Floats], tuple[float, Floats]]

_LOWEST_LOGIT = -60.0  # keeps float32 products clear of subnormals, which are slow


def softmax(logits: Floats) -> Floats:
    """Row-wise softmax that never returns an exact zero."""
    # On short rows a running maximum over the columns is several times faster than ``max``.
    top = reduce(np.maximum, logits.T) if logits.shape[1] <= 16 else logits.max(axis=1)
    probs = logits - top[:, None]
    np.exp(np.maximum(probs, _LOWEST_LOGIT, out=probs), out=probs)
    probs /= row_sums(probs)
    return probs


def row_sums(matrix: Floats) -> Floats:
    """Row sums as a column. A product is several times faster than ``sum`` on short rows."""
    return matrix @ np.ones((matrix.shape[1], 1), matrix.dtype)


def forward_loss(probs: Floats, emission: Floats) -> tuple[float, Floats]:
    """The summed loss ``-log (p T)[label]``, and its gradient in the logits behind ``probs``.

    ``emission[n, k]`` is the chance of row n's given label were its true class k, that is
    ``T[k, label[n]]``. One-hot rows give plain cross-entropy (Patrini et al., 2017).
    """
    posterior = probs * emission
    likelihood = row_sums(posterior)
    posterior /= likelihood
    return -float(np.log(likelihood).sum(dtype=np.float64)), probs - posterior


def soft_loss(probs: Floats, targets: Floats) -> tuple[float, Floats]:
    """The summed cross-entropy to distributions, and its gradient in the logits."""
    return -float(np.vdot(targets, np.log(probs))), probs - targets


def weighted_loss(probs: Floats, targets: Floats) -> tuple[float, Floats]:
    """As :func:`soft_loss`, where each row's targets sum to its weight."""
    return -float(np.vdot(targets, np.log(probs))), probs * row_sums(targets) - targets


def entropy(labels: Ints) -> float:
    """The summed loss of predicting only how common each label is."""
    return -float(np.log(np.bincount(labels)[labels] / len(labels)).sum())


def descend(
    objective: Callable[[Floats], tuple[float, Floats]],
    start: Floats,
    *,
    steps: int,
    tolerance: float = 1e-6,
    bounds: Sequence[tuple[float | None, float | None]] | None = None,
) -> tuple[Floats, float]:
    """Minimise by L-BFGS an objective that returns its gradient too; return point and value."""
    options = {"maxiter": steps, "ftol": tolerance, "maxcor": 6}
    result = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return result.x, float(result.fun)
