"""Split-conformal sets and intervals: overall, for each class, or for each group.

Fit them on rows that the model has not seen. A new row that is drawn as those were is then
covered with at least the stated chance, however good or bad the model is.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd

from trueup.errors import InputError, unknown_name
from trueup.numerics.arrays import Flags, Floats, Ints
from trueup.numerics.conformal import alarm_threshold
from trueup.uncertainty.inputs import checked_labels, checked_probs, unfitted


def _adaptive(probs: Floats) -> Floats:
    order = np.argsort(-probs, axis=1, kind="stable")
    ranked, above = np.take_along_axis(probs, order, axis=1), np.empty_like(probs)
    np.put_along_axis(above, order, ranked.cumsum(axis=1) - ranked, axis=1)
    return above


_SCORES: dict[str, Callable[[Floats], Floats]] = {"probability": np.negative, "adaptive": _adaptive}


class _Conformal:
    """The bound on a score, in each cell of groups by classes."""

    def __init__(self, coverage: float = 0.9) -> None:
        if not 0 < coverage < 1:
            raise InputError(f"coverage must be between 0 and 1, not {coverage}.")
        self.coverage = coverage

    def _fit(self, scores: Floats, groups: Any, columns: Ints, width: int) -> None:
        self.groups_ = None if groups is None else _cells(groups, len(scores)).unique()
        codes = self._codes(groups, len(scores))
        self.bounds_ = np.full((codes.max() + 2, width), np.inf)  # the last is for new groups
        cells = codes * width + columns
        filled, counts = np.unique(cells, return_counts=True)
        parts = np.split(scores[cells.argsort()], counts.cumsum()[:-1])
        self.bounds_.flat[filled] = [alarm_threshold(part, 1 - self.coverage) for part in parts]

    def _require_fit(self) -> None:
        if not hasattr(self, "bounds_"):
            raise unfitted(self)

    def _codes(self, groups: Any, rows: int) -> Ints:
        if (groups is None) != (self.groups_ is None):
            raise InputError("Give groups both to fit and to predict, or to neither.")
        if self.groups_ is None:
            return np.zeros(rows, int)
        return self.groups_.get_indexer(_cells(groups, rows))


class ConformalSets(_Conformal):
    """Sets of classes that hold the true one. A set can be empty, unless it is adaptive.

    For a class or group with too few rows for the promise, or a new group, nothing is ruled out.

    Args:
        coverage: The chance that a set holds the true class.
        per_class: Keep that promise for each true class.
        score: ``"probability"`` gives the smallest sets on average. ``"adaptive"`` admits classes
            until they hold enough probability, which covers hard and easy rows more alike.

    Example:
        >>> probs = np.linspace(0.4, 1, 30)
        >>> ConformalSets().fit(probs, np.ones(30, int)).predict([0.9, 0.5]).tolist()
        [[False, True], [True, True]]
    """

    def __init__(
        self, coverage: float = 0.9, *, per_class: bool = False, score: str = "probability"
    ) -> None:
        super().__init__(coverage)
        if score not in _SCORES:
            raise unknown_name("score", score, _SCORES)
        self.per_class, self.score = per_class, score

    def fit(self, probs: Any, labels: Any, groups: Any = None) -> Self:
        """Calibrate on held-out probabilities and class numbers; with ``groups``, for each."""
        probs = checked_probs(probs)
        labels, self._classes = checked_labels(labels, probs), probs.shape[1]
        own = self._scores(probs)[np.arange(len(labels)), labels]
        self._fit(own, groups, labels * self.per_class, self._classes if self.per_class else 1)
        return self

    def predict(self, probs: Any, groups: Any = None) -> Flags:
        """(rows, classes): whether each class is in the row's set."""
        self._require_fit()
        probs = checked_probs(probs)
        if probs.shape[1] != self._classes:
            raise InputError(f"The sets are for {self._classes} classes, not {probs.shape[1]}.")
        return self._scores(probs) <= self.bounds_[self._codes(groups, len(probs))]

    def _scores(self, probs: Floats) -> Floats:
        return _SCORES[self.score](probs)


class ConformalIntervals(_Conformal):
    """Intervals around a regressor's predictions that hold the true value.

    They are infinite for a group with too few rows for the promise, or a new one.

    Args:
        coverage: The chance that an interval holds the true value.
    """

    def fit(self, predicted: Any, actual: Any, groups: Any = None, *, spread: Any = None) -> Self:
        """Calibrate on held-out rows; with ``groups``, for each.

        With a ``spread`` for each row, such as a predicted standard deviation, the intervals'
        widths are in proportion to it.
        """
        predicted, self._scaled = _numbers(predicted, "predicted"), spread is not None
        errors = abs(_numbers(actual, "actual", len(predicted)) - predicted)
        self._fit(errors / self._spread(spread, len(errors)), groups, np.zeros(1, int), 1)
        return self

    def predict(self, predicted: Any, groups: Any = None, *, spread: Any = None) -> Floats:
        """(rows, 2) lower and upper ends."""
        self._require_fit()
        rows = len(predicted := _numbers(predicted, "predicted"))
        reach = self.bounds_[self._codes(groups, rows), 0] * self._spread(spread, rows)
        return np.column_stack([predicted - reach, predicted + reach])

    def _spread(self, spread: Any, rows: int) -> Floats:
        if (spread is not None) != self._scaled:
            raise InputError("Give a spread both to fit and to predict, or to neither.")
        values = np.ones(rows) if spread is None else _numbers(spread, "spread", rows)
        if values.min() <= 0:
            raise InputError("Every spread must be above 0.")
        return values


def _cells(groups: Any, rows: int) -> pd.Index[Any]:
    """All missing values are one group."""
    if np.shape(groups) != (rows,):
        raise InputError(f"Give one group for each of the {rows:,} rows.")
    cells = np.array(groups, object)
    cells[pd.isna(cells)] = np.nan
    return pd.Index(cells, dtype=object)


def _numbers(values: Any, name: str, rows: int | None = None) -> Floats:
    array = np.asarray(values)
    usable = array.dtype.kind in "fiu" and array.ndim and array.size == (rows or len(array)) > 0
    if not (usable and np.isfinite(array).all()):
        raise InputError(f"{name} must be one finite number for each row.")
    return array.ravel().astype(np.float64)
