"""Search a table for the rule on one or two columns whose rows most exceed an expectation."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype

from trueup.numerics.arrays import Flags, Floats, Ints

LEAST_SURPRISE = 3.0
"""In standard errors. A candidate that is less surprising where it was found is dropped."""

_QUANTILES = np.r_[0.02, np.arange(1, 16) / 16, 0.98]
_MOST_LEVELS = 60
_BEAM = 6
_SECOND_CONDITION = 1.1  # the factor by which it must raise the surprise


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
            ranks, values = pd.factorize(cells, sort=True)
            if len(values) > 2:
                starts = np.arange(len(values))
                if len(values) > len(_QUANTILES):
                    cuts = np.quantile(ranks[ranks >= 0], _QUANTILES, method="higher")
                    starts = np.unique(np.r_[0, cuts])
                codes = np.where(
                    ranks < 0, len(starts), np.searchsorted(starts, ranks, "right") - 1
                )
                labels = [f"{value:{'%Y-%m-%d' if dated else '.6g'}}" for value in values[starts]]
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


@dataclass(frozen=True)
class Rule:
    """Conditions as text, the rows that meet them, and whether they name only categories."""

    description: str
    members: Flags
    categorical: bool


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
    return Rule(
        " and ".join(c.column.describe(c.start, c.stop) for c in conditions),
        np.logical_and.reduce([c.holds(slice(None)) for c in conditions]),
        not any(c.column.ordered for c in conditions),
    )
