"""Intervals for shares, and a test of two."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, betaln, logsumexp, ndtri

from trueup.numerics.arrays import Floats

_FEW_ROWS = 30


def share_intervals(hits: ArrayLike, rows: ArrayLike, miss: float = 0.05) -> tuple[Floats, Floats]:
    """Wilson intervals, which keep their width at shares of 0 and 1; 0 to 1 without rows.

    Args:
        hits: Counts of any shape.
        rows: What each is out of.
        miss: The chance that an interval does not hold the true share.
    """
    hits, rows, z = np.asarray(hits, float), np.asarray(rows, float), ndtri(1 - miss / 2)
    variance = (hits * (rows - hits)).clip(min=0) / np.where(rows > 0, rows, 1)
    centre, half = hits + z**2 / 2, z * np.sqrt(variance + z**2 / 4)
    low, high = (centre - half) / (rows + z**2), (centre + half) / (rows + z**2)
    return np.where(hits > 0, low, 0), np.where(hits < rows, high, 1)


def share_interval(hits: float, rows: float) -> tuple[float, float]:
    """The 95% Wilson interval of one share.

    >>> [round(end, 3) for end in share_interval(10, 10)]
    [0.722, 1.0]
    """
    low, high = share_intervals(hits, rows)
    return float(low), float(high)


def difference_intervals(
    first: tuple[ArrayLike, ArrayLike], second: tuple[ArrayLike, ArrayLike], miss: float = 0.05
) -> tuple[Floats, Floats]:
    """Newcombe's intervals for the first share less the second; each is (hits, rows above 0).

    A share of under 30 rows contributes its exact interval, since Wilson's is too narrow there.

    >>> [round(float(end), 4) for end in difference_intervals((56, 70), (48, 80))]
    [0.0524, 0.3339]
    """
    one, other = np.divide(*first), np.divide(*second)
    (one_low, one_high), (low, high) = _safe_intervals(*first, miss), _safe_intervals(*second, miss)
    return (
        one - other - np.hypot(one - one_low, high - other),
        one - other + np.hypot(one_high - one, other - low),
    )


def _safe_intervals(hits: ArrayLike, rows: ArrayLike, miss: float) -> tuple[Floats, Floats]:
    hits, rows = np.asarray(hits, float), np.asarray(rows, float)
    low, high = share_intervals(hits, rows, miss)
    few = rows < _FEW_ROWS
    return (
        np.where(few & (hits > 0), betaincinv(hits, rows - hits + 1, miss / 2), low),
        np.where(few & (hits < rows), betaincinv(hits + 1, rows - hits, 1 - miss / 2), high),
    )


def fisher_tail(first: tuple[int, int], second: tuple[int, int]) -> float:
    """Fisher's exact p-value for the first share being the higher; each is (hits, rows).

    >>> round(fisher_tail((4, 4), (0, 4)), 4)
    0.0143
    """

    def log_choose(total: int, chosen: ArrayLike) -> Floats:
        return -np.log1p(total) - betaln(total + 1 - np.asarray(chosen), np.add(chosen, 1))

    (hits, rows), all_hits = first, first[0] + second[0]
    more = np.arange(hits, min(rows, all_hits) + 1)
    ways = logsumexp(log_choose(rows, more) + log_choose(second[1], all_hits - more))
    return float(min(np.exp(ways - log_choose(rows + second[1], all_hits)), 1))
