"""The linear head as a scikit-learn classifier."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator, ClassifierMixin

from trueup.errors import InputError
from trueup.models.linear import WEAK_PENALTY, LinearSolver
from trueup.models.wide import Matrix, Wide
from trueup.numerics.arrays import Floats
from trueup.numerics.likelihood import softmax


class LinearHead(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Logistic regression on dense features at any scale, or on sparse ones as they are.

    Args:
        penalty: On the squared weights, with dense features scaled to a total variance of 1.
    """

    def __init__(self, penalty: float = WEAK_PENALTY) -> None:
        self.penalty = penalty

    def fit(self, x: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on labels of any type."""
        self.classes_, codes = np.unique(y, return_inverse=True)
        targets = np.zeros((len(codes), len(self.classes_)), np.float32)
        targets[np.arange(len(codes)), codes] = 1 if sample_weight is None else sample_weight
        solver = LinearSolver(_matrix(x), len(self.classes_))
        self.dense_ = solver.fit(slice(None), targets, self.penalty)
        return self

    def predict_proba(self, x: Any) -> Floats:
        """(rows, classes), in the order of ``classes_``."""
        return softmax(self.dense_.logits(_matrix(x)))

    def predict(self, x: Any) -> np.ndarray:
        """The likeliest labels."""
        return self.classes_[self.predict_proba(x).argmax(axis=1)]


def _matrix(x: Any) -> Matrix:
    if issparse(x):
        return Wide(csr_array(x, dtype=np.float32), np.zeros((x.shape[0], 1), np.float32))
    if not isinstance(x, Wide) and not np.isfinite(x := np.asarray(x, np.float32)).all():
        raise InputError("The linear head needs finite features. Fill in the missing ones.")
    return x
