"""Tell new rows from old with a classifier: how far apart they are, and where they overlap."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr

from trueup.numerics.arrays import Floats, Ints, sample_rows
from trueup.shift.cross_fit import cross_fitted
from trueup.shift.priors import Calibration
from trueup.shift.samples import Pool

MOST_ROWS = 5_000
"""Of each sample, to train on. They measure a distance to within 0.02."""

_FARTHEST = 20.0  # a density ratio past which old rows are too thin to speak for a new one
_LEAST_OVERLAP = 0.5
_MOST_TO_ONE = 10


@dataclass(frozen=True)
class Gap:
    """How much more often new rows fall on one side of a boundary than old rows do."""

    size: float
    error: float

    @classmethod
    def between(cls, source: Floats, target: Floats, weights: Floats | None = None) -> Gap:
        """At a log density ratio of 0, where the gap is the total variation distance."""
        old, new = float(np.average(source > 0, weights=weights)), float(np.mean(target > 0))
        rows = len(source) if weights is None else effective_rows(weights)
        variance = (old * (1 - old) + 1 / rows) / rows
        variance += (new * (1 - new) + 1 / len(target)) / len(target)
        return cls(max(new - old, 0.0), variance**0.5)

    @property
    def interval(self) -> tuple[float, float]:
        """At 95%."""
        return max(self.size - 1.96 * self.error, 0.0), min(self.size + 1.96 * self.error, 1.0)


@dataclass(frozen=True)
class Separation:
    """What a classifier of new against old rows finds on rows that it did not learn from.

    Attributes:
        source: For each old row, the log of ``p_new(x) / p_old(x)``.
        target: The same for each new row.
        p_value: The chance of separating them so well if they do not differ.
    """

    source: Floats
    target: Floats
    p_value: float

    @property
    def gap(self) -> Gap:
        """The total variation distance that it can see: 0 for like rows, 1 for disjoint ones."""
        return Gap.between(self.source, self.target)

    @property
    def proxy_a_distance(self) -> float:
        """``2 (1 - 2 e)``, for the balanced error ``e`` (Ben-David et al., 2007)."""
        return 2 * self.gap.size

    @property
    def overlap(self) -> float:
        """The share of new rows that lie among old ones."""
        # Few old rows cannot show a large ratio, so lying beyond nearly all of them counts too.
        edge = np.quantile(self.source, 0.99)
        beyond = np.mean(self.target > edge) - np.mean(self.source > edge)
        return float(1 - max(np.mean(self.target > np.log(_FARTHEST)), beyond * (beyond > 0.75)))

    @property
    def overlaps(self) -> bool:
        """Whether old rows can stand in for the new ones."""
        return self.overlap >= _LEAST_OVERLAP

    @property
    def contained(self) -> bool:
        """Whether the new rows could be a selection of old ones.

        Then old rows are at least a fifth as common even among the least familiar new ones.
        """
        return bool(np.mean(self.source >= np.quantile(self.target, 0.75)) >= 0.25 / 5)

    @property
    def weights(self) -> Floats:
        """The density ratio of each old row, capped at 20 and scaled to a mean of 1."""
        weights = np.exp(self.source.clip(-30, np.log(_FARTHEST)))
        return weights / weights.mean()


def effective_rows(weights: Floats) -> float:
    """How many equal rows the weighted ones are worth: ``(Σw)² / Σw²``.

    >>> effective_rows(np.array([2.0, 2.0, 0.0]))
    2.0
    """
    return float(np.sum(weights) ** 2 / np.sum(np.square(weights)))


def separate(pool: Pool, seed: int = 0) -> Separation:
    """Cross-fit a classifier on some rows of each sample, and score them all."""
    sides, labels = pool.sides, np.full(len(pool.points), -1)
    most = min(MOST_ROWS, _MOST_TO_ONE * int(np.bincount(sides).min()))
    for side in range(2):
        rows = np.flatnonzero(sides == side)
        labels[rows[sample_rows(len(rows), most, seed + side)]] = side
    known = labels >= 0
    logits = cross_fitted(pool, labels, curved=True, seed=seed)
    calibrated = Calibration.fit(logits[known], labels[known]).logits(logits)
    ratios = (
        calibrated[:, 1] - calibrated[:, 0] - np.log(np.mean(labels == 1) / np.mean(labels == 0))
    )
    p_value = _rank_test(ratios[known], labels[known], pool.copies[known])
    return Separation(ratios[: pool.split], ratios[pool.split :], p_value)


def _rank_test(scores: Floats, sides: Ints, copies: Ints) -> float:
    """The one-sided test of Mann and Whitney, with copies counting together.

    Each row both trains and is scored, which can double the variance.
    """
    terms = (pd.Series(scores).rank().to_numpy() - (len(scores) + 1) / 2) * (sides - sides.mean())
    variance = 2 * np.sum(np.bincount(copies, terms - terms.mean()) ** 2)
    return float(ndtr(-terms.sum() / variance**0.5)) if variance else float(terms.sum() <= 0)
