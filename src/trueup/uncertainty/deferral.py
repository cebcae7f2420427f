"""How good a model is on the rows that it keeps, when the most doubtful go to a person."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trueup.errors import InputError
from trueup.numerics.arrays import Floats, Ints


@dataclass(frozen=True)
class Deferral:
    """One point for each distinct doubt, from deferring nothing to keeping only the surest.

    Attributes:
        deferred: The share of rows whose doubt is above the threshold.
        thresholds: The most doubt that is kept.
        kept: The number of other rows.
        scores: Their mean outcome: an accuracy, or a regressor's mean error.
    """

    deferred: Floats
    thresholds: Floats
    kept: Ints
    scores: Floats

    @property
    def area(self) -> float:
        """The mean score over all shares deferred."""
        return float(np.average(self.scores, weights=-np.diff(self.kept, append=0)))

    def at(self, share: float) -> int:
        """The point that defers the most rows within a share."""
        if not 0 <= share <= 1:
            raise InputError(f"The share must be from 0 to 1, not {share}.")
        return int(np.searchsorted(self.deferred, share + 1e-12, side="right")) - 1


def deferral_curve(outcomes: Any, doubts: Any) -> Deferral:
    """The mean outcome against the share of rows deferred. Equal doubts are deferred together.

    Args:
        outcomes: Whether each held-out row was predicted rightly; or a regressor's errors.
        doubts: Higher for the rows to defer first, such as 1 minus the confidence.

    Example:
        >>> curve = deferral_curve([True, True, False, True], [0.1, 0.2, 0.9, 0.3])
        >>> curve.scores[[curve.at(0), curve.at(0.25)]].tolist()
        [0.75, 1.0]
    """
    outcomes, doubts = np.asarray(outcomes, np.float64), np.asarray(doubts, np.float64)
    alike = outcomes.ndim == 1 and outcomes.size and outcomes.shape == doubts.shape
    if not alike or np.isnan(outcomes).any() or np.isnan(doubts).any():
        raise InputError("Give one outcome and one doubt for each row, none of them NaN.")
    thresholds, level, counts = np.unique(doubts, return_inverse=True, return_counts=True)
    kept = counts.cumsum()
    scores = np.bincount(level, outcomes).cumsum() / kept
    return Deferral(1 - kept[::-1] / len(doubts), thresholds[::-1], kept[::-1], scores[::-1])
