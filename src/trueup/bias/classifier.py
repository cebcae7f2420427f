"""A scikit-learn classifier that makes any other treat groups alike."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from trueup.bias.groups import as_columns
from trueup.bias.parity import (
    MOST_GROUPS,
    checked_tolerance,
    fit_tilt,
    hardly_overfits,
    joint_memberships,
    ripple_phases,
    with_combinations,
)
from trueup.errors import InputError
from trueup.models.wrapper import WrappingClassifier
from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.folds import assign_folds
from trueup.numerics.likelihood import softmax

_FOLDS = 5
_LEAST_PROBABILITY = 1e-4


class FairClassifier(WrappingClassifier):
    """Fit ``estimator``, then tilt its probabilities until a constraint holds out of fold.

    Predicting takes only ``X``: a second copy of the estimator learns the groups from it, which
    is easy if they are among its columns. Predictions are deterministic.

    Args:
        estimator: A classifier or pipeline with ``predict_proba``; logistic regression by default.
        constraint: ``equalized-odds`` or ``demographic-parity``.
        tolerance: The gap to leave; by default 0.03 and 0.01.
        random_state: Seeds the folds.

    Attributes:
        estimator_: The fitted estimator, without the constraint.
        group_estimators_: For each group column, what predicts it.
        tilt_: The adjustment.
        classes_: The sorted labels.
    """

    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    def __init__(
        self,
        estimator: Any = None,
        constraint: str = "equalized-odds",
        *,
        tolerance: float | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.constraint = constraint
        self.tolerance = tolerance
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any) -> Self:
        """Train. ``groups`` is a cell for each row, or a frame of several such columns."""
        tolerance = checked_tolerance(self.constraint, self.tolerance)
        if not hasattr(self._inner(), "predict_proba"):
            raise InputError("FairClassifier needs an estimator that has predict_proba.")
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        check_consistent_length(X, y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        columns = [column.largest(MOST_GROUPS) for column in as_columns(groups, len(y))]
        for codes in (labels, *(column.codes for column in columns)):
            if (np.bincount(codes) > 1).sum() < 2:
                raise InputError("At least two classes and two groups need more than one row each.")
        self.estimator_ = self._inner().fit(X, y)
        own = _logits(self.estimator_.predict_proba(X))
        held_out = _logits(self._out_of_fold(X, y, labels))
        self.group_estimators_ = [self._inner().fit(X, column.codes) for column in columns]
        self.tilt_ = fit_tilt(
            own if hardly_overfits(own, held_out, labels) else held_out,
            labels,
            joint_memberships([self._out_of_fold(X, c.codes, c.codes) for c in columns]),
            with_combinations(columns),
            self.constraint,
            tolerance=tolerance,
            phases=_phases(X),
        )
        return self

    def predict_proba(self, X: Any) -> Floats:
        """The tilted probabilities, in the order of ``classes_``."""
        check_is_fitted(self)
        memberships = joint_memberships([e.predict_proba(X) for e in self.group_estimators_])
        logits = _logits(self.estimator_.predict_proba(X))
        return softmax(self.tilt_.logits(logits, memberships, _phases(X)))

    def predict(self, X: Any) -> Any:
        """The likeliest labels after the tilt."""
        probs = self.predict_proba(X)
        return self.classes_[probs.argmax(axis=1)]

    def _out_of_fold(self, X: Any, y: Any, codes: Ints) -> Floats:
        folds = PredefinedSplit(assign_folds(codes, folds=_FOLDS, seed=self.random_state or 0))
        return cross_val_predict(self._inner(), X, y, cv=folds, method="predict_proba")


def _phases(X: Any) -> Floats:
    """The ripple over whatever an estimator takes: numbers on a tamed scale, the rest by hash."""
    if issparse(X):
        return _phases(X @ np.sin(np.arange(X.shape[1]) + 1))
    frame = pd.DataFrame(X.reshape(len(X), -1) if isinstance(X, np.ndarray) else X).infer_objects()
    points = np.empty(frame.shape)
    for at, (_, cells) in enumerate(frame.items()):
        if pd.api.types.is_numeric_dtype(cells):
            points[:, at] = np.arcsinh(cells.to_numpy(float, na_value=0))
        else:
            hashes = pd.util.hash_array(cells.astype(str).to_numpy(object))
            points[:, at] = np.where(cells.isna(), 0, hashes % 997)
    return ripple_phases(points)


def _logits(probs: Floats) -> Floats:
    return np.log(np.maximum(probs, _LEAST_PROBABILITY))
