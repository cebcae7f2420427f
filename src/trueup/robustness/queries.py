"""What the attacks that only query a model share: its inputs, margins and the final recheck."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trueup.errors import InputError
from trueup.models.adapter import Predictor, adapt, class_columns, take
from trueup.numerics.arrays import Floats, Ints, sample_rows
from trueup.robustness.result import Evaluation, Obstacle

_SAMPLE = 256
_TIE = 1e-12

_ONLY_LABELS = Obstacle(
    "missing",
    "The model gave only labels, or scores that are all or nothing.",
    "The search was blind, so the model may be far less robust than it seems. Give it scores.",
)


class Target:
    """A model under attack, with the labels of the rows and a count of queries.

    Attributes:
        labels: The column of each row's class.
        prediction: The column that the model gives to each untouched row.
        classes: How many columns there are.
        queries: Rows sent through the model so far.
        flat: Whether the scores so far have taken at most two values, as labels would.
    """

    def __init__(self, model: Any, inputs: Any, labels: Any) -> None:
        labels = np.asarray(labels)
        if labels.shape != (len(inputs),) or not len(inputs):
            raise InputError(f"There are {labels.size:,} labels for {len(inputs):,} rows.")
        sample = take(inputs, sample_rows(len(inputs), _SAMPLE))
        adapted = isinstance(model, Predictor)
        self._model: Predictor = model if adapted else adapt(model, sample, sorted(set(labels)))
        self.classes = self._model.scores(take(sample, np.arange(1))).shape[1]
        named = None if adapted else self._model.classes
        self.labels = class_columns(labels, named or range(self.classes))
        self.prediction = self._model.predict(inputs)
        self.queries, self.flat = len(inputs), True
        self._levels: Floats = np.zeros(0)

    @property
    def correct(self) -> Ints:
        """The rows that there is something to break in."""
        return np.flatnonzero(self.prediction == self.labels)

    def scores(self, batch: Any) -> Floats:
        """(rows, classes)."""
        self.queries += len(batch)
        scores = self._model.scores(batch)
        if self.flat:
            self._levels = np.union1d(self._levels, scores)
            self.flat = len(self._levels) <= 2
        return scores

    def leads(self, batch: Any, rows: Ints) -> Floats:
        """How far each row's class is ahead of every other; infinite for itself.

        The least lead is the margin. It is negative exactly where the row is misclassified, as a
        tie goes to the earlier class.
        """
        scores = self.scores(batch) - _TIE * np.arange(self.classes)
        own = np.arange(len(rows)), self.labels[rows]
        leads = scores[own][:, None] - scores
        leads[own] = np.inf
        return leads

    def verdict(self, adversarial: Any, radius: Floats) -> Evaluation:
        """Ask the model itself about the inputs found: only its answer breaks a row."""
        correct, after = self.prediction == self.labels, self.prediction.copy()
        if len(rows := self.correct):
            after[rows] = self._model.predict(take(adversarial, rows))
        robust = after == self.labels
        radius = np.where(robust, np.inf, np.where(correct, radius, 0))
        passes = self.queries + len(rows)
        obstacles = (_ONLY_LABELS,) * bool(self.flat and len(self._levels) and robust.any())
        return Evaluation(
            robust, adversarial, correct, self.prediction, after, radius, passes, 0, obstacles
        )


def falling_radii(eps: float, radii: Sequence[float]) -> list[float]:
    """``eps`` and the smaller radii, largest first and without zero."""
    if not 0 <= eps < np.inf:
        raise InputError(f"eps must be a finite number, 0 or more, not {eps}.")
    if not all(0 <= radius <= eps for radius in radii):
        raise InputError(f"Every radius must be from 0 to eps, which is {eps:g}.")
    return sorted({eps, *radii} - {0}, reverse=True)
