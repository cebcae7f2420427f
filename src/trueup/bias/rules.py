"""Search a table for the rule on one or two columns whose rows most exceed an expectation."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype

from trueup.data.dates import as_days
from trueup.numerics.arrays import Flags, Floats, Ints

LEAST_SURPRISE = 3.0
"""In standard errors. A candidate that is less surprising where it was found is dropped."""

_QUANTILES = np.r_[0.015, 0.03, np.arange(1, 20) / 20, 0.97, 0.985]
_MOST_LEVELS = 60
_BEAM = 6
_SECOND_CONDITION, _SECOND_BOUND = 1.1, 1.05  # the factors by which they must raise the surprise


def surprise(excess: Floats, variance: Floats, rows: Floats, fewest: int, total: int) -> Floats:
    """Summed excess in standard errors; 0 for a slice that is too small, or most of the rows."""
    allowed = (rows >= fewest) & (rows <= 0.6 * total)
    return np.where(allowed, excess / np.sqrt(variance.clip(min=1e-9)), 0)


@dataclass(frozen=True)
class Bins:
    """A column cut into stretches of its values, or into its categories.

    Attributes:
        name: The column's.
        codes: Per row, its bin. Missing cells have the last.
        labels: Each bin's least value, or its category.
        ordered: Whether neighbouring bins may be joined.
    """

    name: str
    codes: Ints
    labels: list[str]
    ordered: bool

    @classmethod
    def of(cls, cells: pd.Series) -> Bins:
        """Numbers and dates are cut at quantiles. Rare categories share a bin."""
        dated = is_datetime64_any_dtype(cells)
        if dated or (is_numeric_dtype(cells) and not is_bool_dtype(cells)):
            numbers = (as_days(cells) if dated else cells).to_numpy(float, na_value=np.nan)
            if len(cuts := _cuts(numbers[np.isfinite(numbers)], whole=dated)) > 2:
                codes = (np.searchsorted(cuts, numbers, "right") - 1).clip(min=0)
                labels = [
                    str(np.datetime64(int(cut), "D")) if dated else f"{cut + 0:.12g}"
                    for cut in cuts
                ]
                codes[np.isnan(numbers)] = len(cuts)
                return cls(str(cells.name), codes, labels, ordered=True)
        ranks, values = pd.factorize(cells)
        common = np.argsort(-np.bincount(ranks[ranks >= 0]), kind="stable")[:_MOST_LEVELS]
        labels = [f"'{value}'" for value in values[common]] + ["rare"] * (len(common) < len(values))
        renumber = np.r_[np.full(len(values), len(common)), len(labels)]
        renumber[common] = np.arange(len(common))
        return cls(str(cells.name), renumber[ranks], labels, ordered=False)

    @property
    def count(self) -> int:
        """How many bins there are."""
        return len(self.labels) + 1

    @cached_property
    def spans(self) -> tuple[Ints, Ints]:
        """The first bin of each condition, and the bin after its last."""
        if not self.ordered:
            return np.arange(self.count), np.arange(1, self.count + 1)
        starts, stops = np.triu_indices(self.count, 1)
        return np.r_[starts, self.count - 1], np.r_[stops, self.count]

    def describe(self, start: int, stop: int) -> str:
        """A condition as text."""
        name, labels = self.name, self.labels
        if start == len(labels):
            return f"{name} is missing"
        if not self.ordered:
            return f"{name} is {labels[start]}"
        if stop == len(labels):
            return f"{name} >= {labels[start]}"
        return f"{labels[start]} <= " * bool(start) + f"{name} < {labels[stop]}"


def _cuts(numbers: Floats, *, whole: bool) -> Floats:
    """Where bins start: at each of a few values, or else at quantiles, rounded to read well."""
    values, counts = np.unique(np.floor(numbers) if whole else numbers, return_counts=True)
    if len(values) <= len(_QUANTILES):
        return values
    middles = (counts.cumsum() - counts / 2) / counts.sum()
    cuts = values[np.unique(np.searchsorted(_QUANTILES, middles), return_index=True)[1]]
    if whole or len(cuts) <= 2:
        return np.union1d(cuts, values[-1:])
    return cuts.round(min(1 - int(np.floor(np.log10(np.diff(cuts).min()))), 12))


@dataclass(frozen=True)
class Rule:
    """Some conditions.

    Attributes:
        description: As text.
        members: The rows that meet them.
        bounds: How many limits on numbers they set; 0 if they name only categories.
    """

    description: str
    members: Flags
    bounds: int


class _Condition(NamedTuple):
    score: float
    column: Bins
    start: int
    stop: int

    def holds(self, rows: Ints | slice) -> Flags:
        codes = self.column.codes[rows]
        return (codes >= self.start) & (codes < self.stop)


def best_rule(
    columns: list[Bins], rows: Ints, excess: Floats, variance: Floats, fewest: int
) -> Rule | None:
    """A beam search among ``rows``, each of which has an excess and its variance."""

    def ranked(among: Flags, without: Bins | None) -> list[_Condition]:
        some, weights = rows[among], (excess[among], variance[among], None)
        best = []
        for column in (column for column in columns if column is not without):
            codes, (starts, stops) = column.codes[some], column.spans
            sums = np.zeros((3, column.count + 1))
            sums[:, 1:] = np.cumsum([np.bincount(codes, w, column.count) for w in weights], axis=1)
            summed, spread, sizes = sums[:, stops] - sums[:, starts]
            scores = surprise(summed, spread, sizes, fewest, len(rows))
            scores /= _SECOND_BOUND ** ((starts > 0) & (stops < column.count - 1) & column.ordered)
            at = scores.argmax()
            best.append(_Condition(float(scores[at]), column, int(starts[at]), int(stops[at])))
        return sorted(best, key=lambda condition: -condition.score)

    firsts = ranked(np.ones(len(rows), bool), None)[:_BEAM]
    options = [(first.score, [first]) for first in firsts[:1]] + [
        (second.score / _SECOND_CONDITION, [first, second])
        for first in firsts
        for second in ranked(first.holds(rows), first.column)[:1]
    ]
    score, conditions = max(options, key=lambda option: option[0], default=(0, []))
    if score < LEAST_SURPRISE:
        return None
    ranges = [c for c in conditions if c.column.ordered and c.start < len(c.column.labels)]
    return Rule(
        " and ".join(c.column.describe(c.start, c.stop) for c in conditions),
        np.logical_and.reduce([c.holds(slice(None)) for c in conditions]),
        sum((c.start > 0) + (c.stop < len(c.column.labels)) for c in ranges),
    )
