"""A scikit-learn classifier that trains any other through wrong labels."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.utils import assert_all_finite
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from trueup.labels.head import denoised_probs
from trueup.labels.inputs import FEWEST_ROWS
from trueup.labels.posterior import LabelErrors, find_label_errors
from trueup.models.vectors import VectorScaler
from trueup.models.wrapper import WrappingClassifier
from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.duplicates import identical_rows
from trueup.numerics.folds import assign_folds
from trueup.numerics.neighbours import neighbour_graph


def _inner_has(name: str) -> Any:
    return lambda self: hasattr(getattr(self, "estimator_", None) or self._inner(), name)


class RelabelClassifier(WrappingClassifier):
    """Correct the labels that are probably wrong, then fit ``estimator``.

    Labels are judged by the estimator's own cross-validated probabilities, if it has any, and by a
    linear head and neighbours if ``X`` is dense and numeric. Unlike :func:`trueup.fit`, it does
    not verify the gain. If a class has under five rows, no label is changed.

    Args:
        estimator: Any classifier or pipeline; logistic regression by default.
        random_state: Seeds the folds.

    Attributes:
        estimator_: The fitted estimator.
        classes_: The sorted labels.
        label_error_scores_: For each training row, the probability that its label is wrong.
        relabelled_: Which rows were given another label.
    """

    def __init__(self, estimator: Any = None, *, random_state: int | None = 0) -> None:
        self.estimator = estimator
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Judge the labels, and fit on the corrected ones."""
        validate_data(self, X, y, skip_check_array=True)
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        check_consistent_length(X, y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        self.label_error_scores_, corrected = np.full(len(y), np.nan), labels
        if errors := self._judge(X, labels):
            self.label_error_scores_ = errors.scores
            corrected = np.where(errors.scores > 0.5, errors.suggested, labels)
            emptied = ~np.isin(labels, corrected)  # no class may vanish from classes_
            corrected[emptied] = labels[emptied]
        self.relabelled_ = corrected != labels
        self.estimator_ = self._inner().fit(X, self.classes_[corrected])
        return self

    def predict(self, X: Any) -> Any:
        """The estimator's labels."""
        check_is_fitted(self)
        return self.estimator_.predict(X)

    @available_if(_inner_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """The estimator's probabilities."""
        check_is_fitted(self)
        return self.estimator_.predict_proba(X)

    @available_if(_inner_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        """The estimator's scores."""
        check_is_fitted(self)
        return self.estimator_.decision_function(X)

    def _judge(self, X: Any, labels: Ints) -> LabelErrors | None:
        counts = np.bincount(labels)
        if len(counts) < 2 or counts.min() < FEWEST_ROWS:
            return None
        points, models, voters = _points(X), [], None
        copies = None if points is None else identical_rows(points)
        folds = assign_folds(labels, copies, seed=self.random_state or 0)
        if len(np.unique(labels * 4 + folds)) < 4 * len(counts):  # too few distinct rows
            return None
        if points is not None and copies is not None:
            models.append(denoised_probs(labels, points, folds=folds))
            neighbours = neighbour_graph(points).indices
            voters = np.where(copies[neighbours] == copies[:, None], -1, labels[neighbours])
        has_probs = hasattr(self._inner(), "predict_proba")
        if has_probs or not models:
            method = "predict_proba" if has_probs else "predict"
            own = cross_val_predict(
                self._inner(), X, self.classes_[labels], cv=PredefinedSplit(folds), method=method
            )
            models.append(
                own if has_probs else 0.9 * (own[:, None] == self.classes_) + 0.1 / len(counts)
            )
        return find_label_errors(labels, *models, voters=voters)


def _points(X: Any) -> Floats | None:
    try:
        matrix = np.asarray(X)
    except ValueError:  # ragged, as lists of tokens are
        return None
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub" or not matrix.size:
        return None
    return VectorScaler.fit(matrix).encode(matrix)
