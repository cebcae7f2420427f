"""Check the arrays that users pass."""

from __future__ import annotations

from typing import Any

import numpy as np

from trueup.errors import InputError
from trueup.numerics.arrays import Floats, Ints


def checked_probs(probs: Any) -> Floats:
    """(rows, classes) probabilities. One number a row is that of the second of two classes."""
    probs = np.asarray(probs)
    if probs.dtype.kind not in "fiu" or probs.ndim not in (1, 2) or not probs.size:
        raise InputError("Probabilities must be numbers, in a row for each example.")
    probs = probs.reshape(len(probs), -1).astype(np.result_type(probs, np.float32), copy=False)
    if probs.shape[1] == 1:
        probs = np.hstack([1 - probs, probs])
    if not (probs.min() >= 0 and np.allclose(probs.sum(axis=1), 1, atol=0.02)):
        raise InputError("Each row's probabilities must be from 0 to 1, and sum to 1.")
    return probs


def checked_labels(labels: Any, probs: Floats) -> Ints:
    """For each row, a column of the probabilities."""
    labels, (rows, classes) = np.asarray(labels), probs.shape
    if labels.shape != (rows,) or not np.isin(labels, np.arange(classes)).all():
        raise InputError(f"Give a class number from 0 to {classes - 1} for each of {rows:,} rows.")
    return labels.astype(np.intp)


def unfitted(estimator: object) -> InputError:
    """The error for using something too early."""
    return InputError(f"This {type(estimator).__name__} must be fitted before it is used.")
