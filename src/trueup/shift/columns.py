"""Which columns have changed, by how much, and in what way."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import chdtrc, kolmogorov

from trueup.data import Column, Kind
from trueup.numerics.arrays import Floats, Ints
from trueup.shift.samples import Sample, moved_on

LEAST_DISTANCE = 0.1
"""A smaller difference raises no alarm, however sure it is."""

_LEAST_STRAY = 0.02  # of new rows, with a category, a gap or an extreme that old rows never have
_LEAST_EXPECTED = 5
_WIDEST_ARRAY = 64  # the single dimensions of a wider one mean nothing to a reader


@dataclass(frozen=True)
class ColumnDrift:
    """The change in one column.

    Attributes:
        name: As in the old rows.
        distance: From 0 to 1: Kolmogorov and Smirnov's for numbers, dates and the lengths of
            texts; total variation for categories. A missing cell is a value like any other.
        p_value: The chance of such a difference in this column if there is none.
        drifted: Whether it is both sure, allowing for the other columns, and large enough.
        change: What happened, in a few words.
        new_categories: Those that the old rows lack, commonest first.
        later: Whether it holds dates that have moved on. Only its gaps are then compared, and
            dates that are earlier than all the old ones.
    """

    name: str
    distance: float
    p_value: float
    drifted: bool
    change: str
    new_categories: list[str] = field(default_factory=list)
    later: bool = False


def column_drift(source: Sample, target: Sample, level: float) -> list[ColumnDrift]:
    """Compare each column, with ``level`` false alarms over all. Drifted ones come first."""
    pairs = list(zip(_columns(source), _columns(target), strict=True))
    found = [_compare(old, new, level / len(pairs)) for old, new in pairs]
    return sorted(found, key=lambda drift: (not drift.drifted, drift.later, -drift.distance))


def compare_counts(old: Ints, new: Ints) -> tuple[float, float]:
    """The total variation distance between two sets of counts, and the chi-squared p-value.

    Levels that are too rare to test are pooled, and what chance adds to the distance is taken off.
    """
    counts = np.array([old, new], np.float64)
    sizes = counts.sum(axis=1, keepdims=True)
    rare = counts.sum(axis=0) * sizes.min() / sizes.sum() < _LEAST_EXPECTED
    counts = np.column_stack([counts[:, ~rare], counts[:, rare].sum(axis=1)])
    counts = counts[:, counts.any(axis=0)]
    if counts.shape[1] < 2:
        return 0.0, 1.0
    pooled = counts.sum(axis=0) / sizes.sum()
    squares, chance = np.diff(counts / sizes, axis=0)[0] ** 2, pooled * (1 / sizes).sum()
    distance = np.sqrt((squares - chance * (1 - pooled)).clip(min=0)).sum() / 2
    # The pooled level may still be rare, and one row in it must not decide the test.
    steady = np.maximum(chance, _LEAST_EXPECTED / 2 / sizes.min() ** 2)
    return float(distance), float(chdtrc(len(pooled) - 1, (squares / steady).sum()))


def _columns(sample: Sample) -> list[Column]:
    if sample.points is None or sample.points.shape[1] > _WIDEST_ARRAY:
        return sample.columns
    return [
        Column(f"x[:, {at}]", Kind.VECTOR, pd.Series(cells))
        for at, cells in enumerate(sample.points.T)
    ]


def _compare(old: Column, new: Column, level: float) -> ColumnDrift:
    before, after = _numbers(old), _numbers(new)
    unseen: list[str] = []
    later = moved_on(old, new)
    strays = 0 if np.isnan(before).any() else int(np.isnan(after).sum())
    if old.kind == Kind.CATEGORY:
        ours, theirs = (_level_counts(codes, len(new.levels)) for codes in (before, after))
        distance, p_value = compare_counts(ours, theirs)
        change = _level_change(ours / len(before), theirs / len(after), [*new.levels, "missing"])
        fresh = theirs[:-1] * (ours[:-1] == 0)
        unseen = [new.levels[at] for at in np.argsort(-fresh, kind="stable") if fresh[at]]
        strays = max(strays, int(fresh.max(initial=0)))
    else:
        distance, p_value = (_compare_gaps if later else _compare_ordered)(before, after)
        change = _ordered_change(before, after, old.kind)
        below = int(np.sum(after < np.fmin.reduce(before)))
        above = 0 if later else int(np.sum(after > np.fmax.reduce(before)))
        strays = max(strays, below, above)
        if max(below, above) >= _LEAST_STRAY * len(after):
            side = "below" if below > above else "above"
            change += f"; {max(below, above) / len(after):.1%} lie {side} the old range"
    # The chance that every row with some value, or at either end, falls among the new ones.
    by_chance = (len(new.levels) + 3) * (len(after) / (len(before) + len(after))) ** strays
    sure, strange = p_value < level / 2, by_chance < level / 2
    large = sure and distance >= LEAST_DISTANCE
    drifted = large or (strange and strays >= _LEAST_STRAY * len(after))
    p_value = min(p_value, by_chance) if strange else p_value
    return ColumnDrift(old.name, distance, p_value, drifted, change, unseen, later)


def _numbers(column: Column) -> Floats:
    values = column.values.str.len() if column.kind == Kind.TEXT else column.values
    return np.asarray(values.astype("float64"), np.float64)


def _level_counts(codes: Floats, levels: int) -> Ints:
    """With the missing cells last."""
    return np.bincount(np.nan_to_num(codes, nan=levels).astype(np.intp), minlength=levels + 1)


def _level_change(old: Floats, new: Floats, names: list[str]) -> str:
    if old.max() == new[old.argmax()] == 1:
        return "constant in both"
    most = int(np.maximum(new - old, (old - new) / 2).argmax())  # what grew says more
    return f"'{names[most]}' went from {old[most]:.1%} to {new[most]:.1%} of rows"


def _compare_gaps(old: Floats, new: Floats) -> tuple[float, float]:
    return compare_counts(*(np.bincount(np.isnan(cells), minlength=2) for cells in (old, new)))


def _compare_ordered(old: Floats, new: Floats) -> tuple[float, float]:
    """Missing cells sort last."""
    old, new = np.sort(old), np.sort(new)
    distance = 0.0
    for values in np.unique(old), np.unique(new):
        below = [np.searchsorted(cells, values, side="right") / len(cells) for cells in (old, new)]
        distance = max(distance, float(np.abs(below[0] - below[1]).max()))
    return distance, float(kolmogorov(distance / (1 / len(old) + 1 / len(new)) ** 0.5))


def _ordered_change(old: Floats, new: Floats, kind: Kind) -> str:
    gaps = [float(np.isnan(cells).mean()) for cells in (old, new)]
    if abs(gaps[1] - gaps[0]) >= _LEAST_STRAY or max(gaps) == 1:
        return f"missing went from {gaps[0]:.1%} to {gaps[1]:.1%} of rows"
    old, new = old[~np.isnan(old)], new[~np.isnan(new)]
    if old.min() == old.max() == new.min() == new.max():
        return "constant in both"
    before, after = (np.quantile(cells, [0.1, 0.5, 0.9], method="nearest") for cells in (old, new))
    if kind == Kind.VECTOR:  # an array's columns have been rescaled, so only their ranks are told
        return f"the new median lies above {np.mean(old < after[1]):.0%} of the old values"
    shown = [_shown(value, kind) for value in (*before, *after)]
    if new.min() == new.max():
        return f"stuck at {shown[4]}; the median was {shown[1]}"
    what = "median length" if kind == Kind.TEXT else "median"
    return "{} went from {} (middle 80%: {} to {}) to {} ({} to {})".format(
        what, *(shown[at] for at in (1, 0, 2, 4, 3, 5))
    )


def _shown(value: float, kind: Kind) -> str:
    return str(np.datetime64(int(value), "D")) if kind == Kind.DATE else f"{value:.6g}"
