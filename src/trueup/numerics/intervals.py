"""Intervals for shares."""

from __future__ import annotations

_Z = 1.959964


def share_interval(hits: float, rows: float) -> tuple[float, float]:
    """The 95% Wilson interval, which keeps its width at shares of 0 and 1.

    >>> [round(end, 3) for end in share_interval(10, 10)]
    [0.722, 1.0]
    """
    centre = (hits + _Z**2 / 2) / (rows + _Z**2)
    half = _Z * (hits * (rows - hits) / rows + _Z**2 / 4) ** 0.5 / (rows + _Z**2)
    return float(centre - half if hits else 0), float(centre + half if hits < rows else 1)
