"""The valid rows of a table, and how far an attacker may move among them."""

from __future__ import annotations

import os.path
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from trueup.errors import InputError, listed, unknown_name
from trueup.numerics.arrays import Flags, Floats, Ints

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Space:
    """Rows as points, with a coordinate for each number or category. NaN is a missing cell.

    Attributes:
        low: The least valid value of each coordinate.
        high: The greatest.
        unit: The move that a radius of 1 allows; 0 for what is frozen, and for categories.
        whole: Whether only whole numbers are valid.
        levels: How many codes a category may take; 0 for numbers and what is frozen.
    """

    low: Floats
    high: Floats
    unit: Floats
    whole: Flags
    levels: Ints

    @classmethod
    def of_array(cls, width: int, bounds: tuple[float, float] | None) -> Space:
        """Real numbers in their own units, all with the same bounds."""
        low, high = (np.full(width, bound, float) for bound in bounds or (-np.inf, np.inf))
        return cls(low, high, np.ones(width), np.zeros(width, bool), np.zeros(width, int))

    @cached_property
    def numbers(self) -> Ints:
        """The coordinates that are numbers and not frozen."""
        return np.flatnonzero(self.unit > 0)

    @cached_property
    def categories(self) -> Ints:
        """The coordinates that are categories with a choice."""
        return np.flatnonzero(self.levels > 1)

    def window(self, points: Floats, eps: float) -> tuple[Floats, Floats]:
        """The least and greatest valid offset of each of ``numbers``; zero where it is missing."""
        at = self.numbers
        values, reach = points[:, at], eps * self.unit[at]
        ends = np.minimum(values - self.low[at], reach), np.minimum(self.high[at] - values, reach)
        down, up = (
            np.nan_to_num(np.where(self.whole[at], np.floor(end + _ROUNDING), end)) for end in ends
        )
        return -down, up

    def moved(self, points: Floats, offsets: Floats) -> Floats:
        """The points after a move, which rounding cannot take out of bounds."""
        moved = points + offsets
        return np.clip(moved, self.low, self.high, out=moved)

    def cost(self, offsets: Floats) -> Floats:
        """The squared L2 length of offsets of ``numbers``, in units."""
        return np.asarray(((offsets / self.unit[self.numbers]) ** 2).sum(axis=-1))

    def shrink(self, offsets: Floats, eps: float) -> Floats:
        """Scale offsets of ``numbers`` into the L2 ball, keeping whole numbers whole."""
        scale = np.minimum(1, eps / np.sqrt(self.cost(offsets)).clip(min=1e-300))
        shrunk = offsets * scale[..., None]
        return np.where(self.whole[self.numbers], np.trunc(shrunk * (1 + _ROUNDING)), shrunk)

    def steepest(self, slopes: Floats, down: Floats, up: Floats, eps: float, norm: str) -> Floats:
        """The offsets of ``numbers`` that lower a linear function most, within ball and window."""
        corner = np.where(slopes > 0, down, np.where(slopes < 0, up, 0))
        if norm == "linf":
            return corner
        # Go down the slope; a coordinate that reaches its end leaves its budget to the others.
        direction, stopped = -slopes * self.unit[self.numbers] ** 2, corner == 0
        while True:
            free = np.where(stopped, 0, direction)
            left = (eps**2 - self.cost(corner * stopped)).clip(min=0)
            step = free * (np.sqrt(left) / np.sqrt(self.cost(free)).clip(min=1e-150))[:, None]
            if not (beyond := np.abs(step) > np.abs(corner)).any():
                return self.shrink(np.where(stopped, corner, step), eps)
            stopped |= beyond


@dataclass(frozen=True)
class Field:
    """One coordinate of a table: a number, or a category, which may span one-hot columns.

    Attributes:
        names: Its columns.
        levels: For what is not a movable number, the distinct cells, a line for each code.
        frozen: Whether the attacker must leave it alone.
    """

    names: list[Any]
    levels: pd.DataFrame | None = None
    frozen: bool = False


class TableSpace:
    """What the rows of a frame show to be valid, and the way between frames and points.

    Args:
        reference: The rows that show each column's bounds, levels and whole numbers.
        frozen: Columns that cannot change. Dates and the like never do.
        categories: Columns of numbers that are codes. Text, booleans and categories always are.
        bounds: The (least, greatest) of a column, in place of those in ``reference``.

    Attributes:
        fields: What each coordinate is.
        points: The rows of ``reference``.
        space: The limits of each coordinate.
    """

    def __init__(
        self,
        reference: pd.DataFrame,
        *,
        frozen: Collection[Any] = (),
        categories: Collection[Any] = (),
        bounds: Mapping[Any, tuple[float, float]] | None = None,
    ) -> None:
        bounds = bounds or {}
        if not reference.columns.is_unique:
            raise InputError("Two columns have the same name.")
        for name in (*frozen, *categories, *bounds):
            if name not in reference.columns:
                raise unknown_name("column", name, map(str, reference.columns))
        self._dtypes = reference.dtypes
        self.fields: list[Field] = []
        coordinates, limits = [], []
        for names in _one_hot_groups(reference):
            cells = reference[names[0]]
            fixed = any(name in frozen for name in names) or cells.dtype.kind in "mM"
            counted = is_numeric_dtype(cells) and not is_bool_dtype(cells)
            if counted and len(names) == 1 and not fixed and names[0] not in categories:
                field, values = Field(names), cells.to_numpy(float, na_value=np.nan)
                limit = _number_limits(names[0], values, bounds.get(names[0]))
            elif bounded := [name for name in names if name in bounds and not fixed]:
                raise InputError(f"Column '{bounded[0]}' is a category, so it takes no bounds.")
            else:
                levels, values = _code(reference[names], keep_missing=fixed)
                field = Field(names, levels, fixed)
                limit = (0, len(levels) - 1, 0, True, 0 if fixed else _filled(levels))
            self.fields.append(field)
            coordinates.append(values)
            limits.append(limit)
        self.points = np.column_stack(coordinates)
        self.space = Space(*map(np.array, zip(*limits, strict=True)))

    def points_of(self, frame: pd.DataFrame) -> Floats:
        """The points of rows that are valid here."""
        if missing := [name for name in self._dtypes.index if name not in frame.columns]:
            raise InputError(f"The rows lack the columns {listed(missing)}.")
        coordinates = []
        for field in self.fields:
            if field.levels is None:
                coordinates.append(frame[field.names[0]].to_numpy(float, na_value=np.nan))
                continue
            both = pd.concat([field.levels, frame[field.names]])
            codes = _code(both, keep_missing=field.frozen)[1][len(field.levels) :]
            coordinates.append(codes)
        points = np.column_stack(coordinates)
        if (outside := ((points < self.space.low) | (points > self.space.high)).any(axis=0)).any():
            name = self.fields[outside.argmax()].names[0]
            raise InputError(f"Column '{name}' holds values outside those that are valid.")
        return points

    def frame(self, points: Floats) -> pd.DataFrame:
        """The rows that points stand for, in the columns and types of the reference."""
        columns = {}
        for field, values in zip(self.fields, points.T, strict=True):
            if field.levels is None:
                columns[field.names[0]] = pd.Series(values).astype(self._dtypes[field.names[0]])
            else:
                codes = np.nan_to_num(values, nan=len(field.levels) - 1).astype(np.intp)
                for name in field.names:
                    cells = field.levels[name].array.take(codes)
                    columns[name] = pd.Series(cells, dtype=self._dtypes[name], copy=False)
        return pd.DataFrame(columns, copy=False)


def _number_limits(
    name: Any, values: Floats, bounds: tuple[float, float] | None
) -> tuple[float, float, float, bool, int]:
    if np.isinf(values).any():
        raise InputError(f"Column '{name}' holds an infinite value. Mend it, or freeze the column.")
    present = values[~np.isnan(values)]
    low, high = (present.min(), present.max()) if len(present) else (0.0, 0.0)
    if bounds is not None:
        if not -np.inf < bounds[0] <= bounds[1] < np.inf:
            raise InputError(f"The bounds of '{name}' must be finite, with the lower one first.")
        if len(present) and (low < bounds[0] or high > bounds[1]):
            raise InputError(
                f"Column '{name}' runs from {low:g} to {high:g}, outside its stated bounds of "
                f"{bounds[0]:g} to {bounds[1]:g}."
            )
        low, high = bounds
    whole = (np.append(present, [low, high]) % 1 == 0).all()
    return float(low), float(high), float(high - low), bool(whole), 0


def _code(cells: pd.DataFrame, *, keep_missing: bool) -> tuple[pd.DataFrame, Floats]:
    """The distinct lines and each row's code. A missing cell is NaN, and the last line."""
    codes = np.zeros(len(cells), np.intp)
    for name in cells:
        own, distinct = pd.factorize(cells[name], use_na_sentinel=False)
        codes = pd.factorize(codes * len(distinct) + own)[0]
    missing = cells.isna().any(axis=1).to_numpy() & (not keep_missing)
    _, first, codes = np.unique(np.where(missing, len(cells), codes), True, True)
    return cells.iloc[first], np.where(missing, np.nan, codes)


def _filled(levels: pd.DataFrame) -> int:
    return int(levels.notna().all(axis=1).sum())


def _one_hot_groups(frame: pd.DataFrame) -> list[list[Any]]:
    """Each column alone, except runs like ``job_a``, ``job_b`` of which at most one is set."""
    groups: list[list[Any]] = []
    taken = None
    for name in frame.columns:
        cells = frame[name]
        binary = is_numeric_dtype(cells) and not cells.hasnans and cells.isin([0, 1]).all()
        on = cells.to_numpy(bool) if binary else None
        if on is not None and taken is not None and not (on & taken).any():
            shared = os.path.commonprefix([*map(str, groups[-1]), str(name)])  # noqa: RUF071
            if re.search(r"[^\W_][_=.: -]", shared):
                groups[-1].append(name)
                taken = taken | on
                continue
        groups.append([name])
        taken = on
    return groups
