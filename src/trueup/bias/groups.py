"""Turn a column into groups: merge spellings, band numbers, and keep empty cells as a group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from trueup.data.cells import merge_spellings
from trueup.data.columns import Kind, read_column
from trueup.errors import InputError
from trueup.numerics.arrays import Ints

MISSING, OTHERS = "(missing)", "(others)"
FEWEST_FOR_A_RATE = 10
"""A rate over fewer rows says next to nothing."""

_MOST_CODES = 12  # numbers with more values than this are measurements
_BANDS = 4
_MANY = 50


@dataclass(frozen=True)
class Groups:
    """A division of rows.

    Attributes:
        name: Of the column or columns.
        codes: Per row, a position in ``names``.
        names: Of the groups.
        crossed: Whether they are combinations of several columns.
    """

    name: str
    codes: Ints
    names: list[str]
    crossed: bool = False

    @property
    def sizes(self) -> Ints:
        """The number of rows in each group."""
        return np.bincount(self.codes, minlength=len(self.names))

    def take(self, rows: Ints) -> Groups:
        """The same groups on some of the rows."""
        return replace(self, codes=self.codes[rows])

    def largest(self, most: int) -> Groups:
        """At most so many groups: the smallest are pooled."""
        if len(self.names) <= most:
            return self
        kept = np.sort(np.argsort(-self.sizes, kind="stable")[: most - 1])
        renumber = np.full(len(self.names), len(kept))
        renumber[kept] = np.arange(len(kept))
        return replace(
            self, codes=renumber[self.codes], names=[*(self.names[at] for at in kept), OTHERS]
        )


def read_groups(values: Any, *, bands: bool = True, decimal: str | None = ".") -> Groups:
    """Read one cell a row. Among more than 50 groups, those under 10 rows are pooled.

    Args:
        values: A series, an array or a list.
        bands: Cut numbers with more than 12 values into quarters.
        decimal: The decimal mark of numbers that come as text.

    Raises:
        InputError: If there is one group, or hardly any row shares its value with others.

    Example:
        >>> read_groups(["Male", "male ", None, "Female"]).names
        ['Female', 'Male', '(missing)']
    """
    if np.ndim(values) != 1:
        raise InputError(f"A group column has one cell a row; got the shape {np.shape(values)}.")
    name = getattr(values, "name", None)
    cells = pd.Series(values, name="group" if name in (None, "") else name).reset_index(drop=True)
    if bands and (numbers := _measurements(cells, decimal)) is not None:
        codes, names = _cut(numbers)
    else:
        levels = merge_spellings(cells)
        codes, names = levels.codes, [_whole(name) for name in levels.names]
    if (codes < 0).any():
        codes, names = np.where(codes < 0, len(names), codes), [*names, MISSING]
    groups = Groups(str(cells.name), codes, names)
    if len(names) < 2:
        held = f"only '{names[0]}'" if names and names != [MISSING] else "no values"
        raise InputError(
            f"The group column '{groups.name}' has {held}. At least two groups are needed."
        )
    if len(names) <= _MANY:
        return groups
    usable = int((groups.sizes >= FEWEST_FOR_A_RATE).sum())
    if groups.sizes[groups.sizes >= FEWEST_FOR_A_RATE].sum() < len(codes) / 4:
        raise InputError(
            f"The group column '{groups.name}' has {len(names):,} values in {len(codes):,} rows, "
            "too few rows of each to compare them. Merge them into broader groups."
        )
    return groups.largest(usable + 1)


def intersect(columns: Sequence[Groups]) -> Groups:
    """A group for each combination that occurs."""

    def both(first: Groups, second: Groups) -> Groups:
        width = len(second.names)
        pairs, codes = np.unique(first.codes * width + second.codes, return_inverse=True)
        names = [f"{first.names[pair // width]} & {second.names[pair % width]}" for pair in pairs]
        return Groups(f"{first.name} & {second.name}", codes, names, crossed=True)

    return reduce(both, columns)


def as_columns(groups: Any, rows: int) -> list[Groups]:
    """Read one group column, or a frame or matrix of several, with a cell for each of ``rows``."""
    if isinstance(groups, Groups):
        columns = [groups]
    elif np.ndim(groups) == 2:
        frame = pd.DataFrame(groups, columns=getattr(groups, "columns", None))
        columns = [read_groups(cells) for _, cells in frame.items()]
    else:
        columns = [read_groups(groups)]
    if not columns or len(columns[0].codes) != rows:
        given = len(columns[0].codes) if columns else 0
        raise InputError(f"There are {rows:,} rows, but groups for {given:,}.")
    return columns


def _measurements(cells: pd.Series, decimal: str | None) -> pd.Series | None:
    if cells.nunique() <= _MOST_CODES:
        return None
    column = read_column(cells, decimal=decimal)
    measured = column.kind == Kind.NUMBER and column.values.nunique() > _MOST_CODES
    return column.values if measured else None


def _cut(numbers: pd.Series) -> tuple[Ints, list[str]]:
    """Bands of about equal size, each named by the least and greatest value in it."""
    distinct, counts = np.unique(numbers.dropna(), return_counts=True)
    middles = (counts.cumsum() - counts / 2) / counts.sum()
    _, starts = np.unique((middles * _BANDS).astype(int), return_index=True)
    names = [
        f"{band[0]:.6g}" + f" to {band[-1]:.6g}" * (len(band) > 1)
        for band in np.split(distinct, starts[1:])
    ]
    codes = np.searchsorted(distinct[starts], numbers, side="right") - 1
    return np.where(numbers.isna(), -1, codes), names


def _whole(name: str) -> str:
    """An empty cell turns a column of whole numbers into floats."""
    return name.removesuffix(".0") if name.removesuffix(".0").isdecimal() else name
