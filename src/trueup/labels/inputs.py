"""Validation that the label methods share."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from trueup.errors import InputError
from trueup.numerics.arrays import Floats, Ints

FEWEST_ROWS = 5
"""A class with fewer distinct rows is too rare to judge."""

_LEAST_SINGULAR_VALUE = 0.01


def labelled_matrix(labels: ArrayLike, matrix: ArrayLike) -> tuple[Ints, Floats]:
    """Return class numbers and a matrix with a row for each, without copying the matrix."""
    codes, rows = np.asarray(labels), np.asarray(matrix)
    if codes.ndim != 1 or codes.dtype.kind not in "iub" or not len(codes) or codes.min() < 0:
        raise InputError(
            "Labels must be a 1-D array of class numbers from 0. trueup.audit takes any labels."
        )
    if rows.ndim != 2 or len(rows) != len(codes):
        raise InputError(
            f"Expected a matrix with {len(codes):,} rows, one a label; got {rows.shape}."
        )
    if not np.isfinite(rows.max()):
        raise InputError("The matrix holds NaN or infinite values.")
    return codes.astype(np.intp), rows


def labelled_probs(labels: ArrayLike, probs: ArrayLike) -> tuple[Ints, Floats]:
    """As :func:`labelled_matrix`, for a matrix with a column of probabilities per class."""
    codes, rows = labelled_matrix(labels, probs)
    if rows.shape[1] <= max(codes.max(), 1):
        raise InputError(
            f"The probabilities have {rows.shape[1]} columns, but need one for each of "
            f"{max(codes.max(), 1) + 1} classes."
        )
    if rows.min() < 0:
        raise InputError("The probabilities hold negative values. Apply a softmax to logits first.")
    return codes, rows


def checked_transition(transition: ArrayLike, classes: int, *, invertible: bool = False) -> Floats:
    """Return ``T[true, given]`` as floats, or refuse it."""
    matrix = np.asarray(transition, dtype=np.float64)
    if matrix.shape != (classes, classes):
        raise InputError(
            f"The transition matrix must be {classes} by {classes}, not {matrix.shape}."
        )
    if not ((matrix >= 0).all() and np.allclose(matrix.sum(axis=1), 1, atol=0.02)):
        raise InputError(
            "Each row of the transition matrix, T[true, given], must be 0 or more and sum to 1."
        )
    if invertible and np.linalg.svd(matrix, compute_uv=False)[-1] < _LEAST_SINGULAR_VALUE:
        raise InputError(
            "The transition matrix is singular, or nearly: the labels of some classes cannot be "
            "told apart, so it has no usable inverse. Merge those classes, or use forward "
            "correction."
        )
    return matrix / matrix.sum(axis=1, keepdims=True)
