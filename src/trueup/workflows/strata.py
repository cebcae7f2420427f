"""A model's thresholds for prediction sets that cover each class, or each group, alike."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from trueup.bias.groups import MISSING, OTHERS
from trueup.data import Dataset, Kind
from trueup.data.cells import merge_spellings
from trueup.data.columns import read_column
from trueup.data.context import with_context
from trueup.data.labels import class_positions
from trueup.errors import InputError, listed
from trueup.numerics.arrays import Floats, Ints
from trueup.uncertainty import at_coverage, class_thresholds, set_thresholds
from trueup.workflows.fairness.columns import group_column


@dataclass(frozen=True)
class GroupThresholds:
    """The thresholds of the groups of one column.

    Attributes:
        column: Its name.
        names: Of its groups.
        starts: If they are bands of numbers, where each but the first begins.
        thresholds: A line for each group, and a last one of zeros for any other.
    """

    column: str
    names: list[str]
    starts: Floats | None
    thresholds: Floats

    @classmethod
    def fit(
        cls, dataset: Dataset, cells: pd.Series, rows: Ints, probs: Floats, truth: Floats
    ) -> GroupThresholds:
        """From a column of the data, and those of its ``rows`` that ``probs`` is for."""
        groups, starts = group_column(dataset, str(cells.name), cells), None
        if any(" to " in name for name in groups.names) and _is_numeric(cells, dataset):
            numbers = pd.Series(_numbers(cells, dataset))
            starts = numbers.groupby(groups.codes).min().dropna().to_numpy()[1:]
        members = (groups.codes[rows] == code for code in range(len(groups.names) + 1))
        thresholds = np.stack([set_thresholds(probs[own], truth[own]) for own in members])
        return cls(groups.name, groups.names, starts, thresholds)

    def codes(self, cells: pd.Series, dataset: Dataset) -> Ints:
        """Each cell's line of the thresholds."""
        position = {name: code for code, name in enumerate(self.names)}
        if self.starts is not None:
            numbers = _numbers(cells, dataset)
            codes, empty = np.searchsorted(self.starts, numbers, "right"), np.isnan(numbers)
        else:
            levels = merge_spellings(cells)
            known = class_positions(levels.names, self.names)
            codes = np.append(np.where(known < 0, position.get(OTHERS, -1), known), -1)
            codes, empty = codes[levels.codes], levels.codes < 0
        return np.where(empty, position.get(MISSING, -1), codes)


@dataclass(frozen=True)
class Strata:
    """Thresholds for each class, and for the groups of each ``--group`` column."""

    classes: Floats
    groups: list[GroupThresholds] = field(default_factory=list)

    @classmethod
    def fit(
        cls,
        probs: Floats,
        truth: Floats,
        dataset: Dataset,
        columns: Mapping[str, pd.Series],
        rows: Ints,
    ) -> Strata:
        """Calibrate on held-out rows.

        Args:
            probs: Their probabilities.
            truth: Their one-hot labels, or unbiased estimates of them.
            dataset: The data, which says how a column is read.
            columns: The group columns, with the cells of any trusted rows after the data's.
            rows: The positions of the held-out rows in those columns.
        """
        groups = [
            GroupThresholds.fit(dataset, cells.rename(name), rows, probs, truth)
            for name, cells in columns.items()
        ]
        return cls(class_thresholds(probs, truth), groups)

    def least(self, per: str, dataset: Dataset, coverage: float) -> Floats:
        """The least probability to admit: for each ``class``, or (rows, 1) by each row's ``group``.

        With several columns a row takes its lowest threshold, so every group of each is covered.
        """
        if per == "class":
            return at_coverage(self.classes, coverage)
        if not (names := [known.column for known in self.groups]):
            raise InputError("Coverage per group needs a model that was fitted with --group.")
        given = dataset.groups or with_context(dataset, names, None, {}, optional=True).groups
        if len(given) != len(names):
            raise InputError(
                f"Coverage per group needs each row's {listed(names)}: as columns of the data or, "
                "in Python, as group=."
            )
        columns = [given[name] for name in names] if given.keys() == set(names) else given.values()
        each = [
            at_coverage(known.thresholds, coverage)[known.codes(cells, dataset)]
            for known, cells in zip(self.groups, columns, strict=True)
        ]
        return np.min(each, axis=0)[:, None]


def _numbers(cells: pd.Series, dataset: Dataset) -> Floats:
    return read_column(cells, Kind.NUMBER, dataset.decimal or ".").values.to_numpy(np.float64)


def _is_numeric(cells: pd.Series, dataset: Dataset) -> bool:
    return read_column(cells, decimal=dataset.decimal or ".").kind == Kind.NUMBER
