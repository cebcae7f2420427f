"""How a classifier does on each group, and how far apart the groups are."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from trueup.bias.groups import Groups, as_columns, intersect
from trueup.errors import InputError, listed, unknown_name
from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.intervals import difference_intervals, share_intervals

CRITERIA = {
    "accuracy-parity": ("accuracy",),
    "demographic-parity": ("selection_rate",),
    "equal-opportunity": ("true_positive_rate",),
    "equalized-odds": ("true_positive_rate", "false_positive_rate"),
}
"""The rates that each criterion wants equal between the groups."""

_MOST_COMPARED = 20  # at each end of a rate's range


@dataclass(frozen=True)
class Gap:
    """The widest difference in a rate between two groups.

    Attributes:
        value: As observed; NaN if no rate is defined for two groups.
        low: With 95% confidence, the true gap is at least this.
        high: And at most this. Both allow for every pair, rate and class that was compared.
        rate: The rate in which a gap is surest. That is ``value``'s, unless small groups cause it.
        label: The class that it refers to.
        above: The group where it is higher, and its value there.
        below: The same where it is lower.
    """

    value: float
    low: float = 0.0
    high: float = 1.0
    rate: str = ""
    label: Any = None
    above: tuple[str, float] = ("", np.nan)
    below: tuple[str, float] = ("", np.nan)


@dataclass(frozen=True)
class GroupMetrics:
    """The rates of each group. A rate with nothing to count is NaN, and is in no gap.

    Attributes:
        groups: The rows' groups.
        classes: The labels.
        truth: Each row's label, as a position in ``classes``.
        predicted: Each row's prediction, likewise.
        positive: The class that rates refer to. If None, each is taken against the rest.
        independent: The share of rows that count as independent; intervals widen under 1.
    """

    groups: Groups
    classes: list[Any]
    truth: Ints
    predicted: Ints
    positive: int | None = None
    independent: float = 1.0

    @cached_property
    def counts(self) -> dict[str, tuple[Floats, Floats]]:
        """For each rate, its (groups, classes) numerators and denominators."""
        shape = len(self.groups.names), len(self.classes)

        def tally(classes: Ints, weights: Any = None) -> Floats:
            cells = self.groups.codes * shape[1] + classes
            return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape).astype(float)

        actual, chosen = tally(self.truth), tally(self.predicted)
        hits, rows = tally(self.truth, self.truth == self.predicted), actual.sum(1, keepdims=True)
        by_class = {
            "selection_rate": (chosen, np.broadcast_to(rows, shape)),
            "true_positive_rate": (hits, actual),
            "false_positive_rate": (chosen - hits, rows - actual),
            "precision": (hits, chosen),
            "base_rate": (actual, np.broadcast_to(rows, shape)),
        }
        return {"accuracy": (hits.sum(axis=1, keepdims=True), rows)} | {
            name: (top[:, self._shown], bottom[:, self._shown])
            for name, (top, bottom) in by_class.items()
        }

    def rates(self, name: str) -> Floats:
        """(groups, classes) values of a rate; one column for accuracy or a positive class."""
        top, bottom = self.counts[name]
        return top / np.where(bottom > 0, bottom, np.nan)

    def intervals(self, name: str) -> tuple[Floats, Floats]:
        """The ends of each rate's 95% Wilson interval."""
        top, bottom = self.counts[name]
        return share_intervals(top * self.independent, bottom * self.independent)

    @property
    def by_group(self) -> pd.DataFrame:
        """``rows``, and each rate with its ``_low`` and ``_high``; by class too, if need be."""
        shape = len(self.groups.names), len(self._shown)
        columns: dict[str, Any] = {"rows": self.groups.sizes[:, None]}
        for name in self.counts:
            low, high = self.intervals(name)
            columns |= {name: self.rates(name), f"{name}_low": low, f"{name}_high": high}
        index = pd.MultiIndex.from_product(
            [self.groups.names, [self.classes[k] for k in self._shown]],
            names=[self.groups.name, "class"],
        )
        flat = {name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()}
        return pd.DataFrame(flat, index if self.positive is None else index.droplevel(1))

    def gap(self, criterion: str, *, miss: float = 0.05) -> Gap:
        """The gap under a key of :data:`CRITERIA`, or in one rate; ``miss`` is 1 - confidence."""
        if not (gaps := self.gaps(criterion, miss=miss)):
            return Gap(np.nan)
        surest = max(gaps, key=lambda gap: gap.low)
        value, high = max(gap.value for gap in gaps), max(gap.high for gap in gaps)
        return replace(surest, value=value, low=max(surest.low, 0), high=high)

    def gaps(self, criterion: str, *, miss: float = 0.05) -> list[Gap]:
        """The parts of :meth:`gap`, one for each rate and class; a ``low`` may be negative."""
        if criterion not in CRITERIA and criterion not in self.counts:
            raise unknown_name("criterion", criterion, [*CRITERIA, *self.counts])
        compared = [
            (name, column, defined)
            for name in CRITERIA.get(criterion, (criterion,))
            for column, rows in enumerate(self.counts[name][1].T)
            if len(defined := np.flatnonzero(rows)) > 1
        ]
        pairs = sum(len(defined) * (len(defined) - 1) // 2 for *_, defined in compared)
        return [self._gap(*comparison, miss / pairs) for comparison in compared]

    @property
    def disparate_impact(self) -> float:
        """The smallest selection rate over the largest, for the class where that is least."""
        rates = self.rates("selection_rate")
        least, most = np.nanmin(rates, axis=0), np.nanmax(rates, axis=0)
        return float((least[most > 0] / most[most > 0]).min()) if most.any() else np.nan

    @property
    def worst_group_accuracy(self) -> float:
        """The lowest accuracy of any group."""
        return float(np.nanmin(self.rates("accuracy")))

    @property
    def accuracy_variance(self) -> float:
        """The variance of the groups' accuracies, with each group counting once."""
        return float(np.nanvar(self.rates("accuracy")))

    @property
    def _shown(self) -> list[int]:
        return list(range(len(self.classes))) if self.positive is None else [self.positive]

    def _gap(self, name: str, column: int, defined: Ints, miss: float) -> Gap:
        top, bottom = (part[defined, column] * self.independent for part in self.counts[name])
        # Only groups whose intervals reach furthest, or lie furthest out, can set the bounds.
        ends = np.argsort(share_intervals(top, bottom, miss), axis=1)
        near = np.unique([ends[:, :_MOST_COMPARED], ends[:, -_MOST_COMPARED:]])
        first, second = (near[at] for at in np.nonzero(~np.eye(len(near), dtype=bool)))
        low, high = difference_intervals(
            (top[first], bottom[first]), (top[second], bottom[second]), miss
        )
        rates, surest = top / bottom, low.argmax()
        above, below = (
            (self.groups.names[defined[at]], float(rates[at]))
            for at in (first[surest], second[surest])
        )
        label = None if name == "accuracy" else self.classes[self._shown[column]]
        value = float(np.ptp(rates))
        return Gap(value, float(low[surest]), float(high.max()), name, label, above, below)


def group_metrics(labels: Any, predicted: Any, groups: Any, positive: Any = None) -> GroupMetrics:
    """Measure predictions on each group.

    Args:
        labels: Of any type.
        predicted: Of the same type.
        groups: One cell a row, as for :func:`read_groups`; or a frame of several columns, whose
            combinations are the groups.
        positive: The class that rates refer to. By default the second of two, or each of more.

    Example:
        >>> found = group_metrics([1, 0, 1, 0], [1, 0, 0, 0], ["a", "a", "b", "b"])
        >>> found.by_group["true_positive_rate"].tolist(), found.gap("equalized-odds").low
        ([1.0, 0.0], 0)
    """
    labels, predicted = np.asarray(labels), np.asarray(predicted)
    if labels.ndim != 1 or labels.shape != predicted.shape:
        raise InputError(
            f"Expected one label and one prediction a row; got {labels.shape}, {predicted.shape}."
        )
    both = pd.concat([pd.Series(labels), pd.Series(predicted)])
    codes, distinct = pd.factorize(both, sort=True)
    if (codes < 0).any():
        raise InputError("Some labels or predictions are missing. Leave those rows out.")
    classes, (truth, chosen) = distinct.tolist(), np.split(codes, 2)
    if len({isinstance(label, str) for label in classes}) > 1:
        raise InputError(f"The labels and predictions mix text and numbers: {listed(classes)}.")
    if predicted.dtype.kind == "f" and (predicted[~np.isin(chosen, truth)] % 1).any():
        raise InputError("The predictions look like scores. Give the predicted labels.")
    if positive is not None and positive not in classes:
        raise InputError(f"The positive class '{positive}' is not among {listed(classes)}.")
    position = default_positive(classes) if positive is None else classes.index(positive)
    division = intersect(as_columns(groups, len(labels)))
    return GroupMetrics(division, classes, truth, chosen, position)


def default_positive(classes: list[Any]) -> int | None:
    """The second of two classes. Among more, none stands out."""
    return 1 if len(classes) == 2 else None
