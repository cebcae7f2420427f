"""Validation that the label methods share."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from trueup.errors import InputError
from trueup.numerics.arrays import Floats, Ints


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
