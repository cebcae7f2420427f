"""Infer what each column of a table holds, and convert its cells."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_bool_dtype, is_numeric_dtype, is_scalar

from trueup.data.cells import BLANK_AMONG_NUMBERS, merge_spellings, tidy, without_blanks
from trueup.data.dates import as_days, count_dates, day_comes_first, parse_dates
from trueup.data.numbers import count_numbers, parse_numbers
from trueup.errors import InputError
from trueup.numerics.arrays import sample_rows

_SAMPLE = 500
_ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|uuid|guid|idx|index|row|key)|unnamed.*)|.*[a-z]I[Dd]")
_FLOATS = ("floating", "mixed-integer-float")
_TIMES = ("datetime64", "datetime", "date")


class Kind(StrEnum):
    """What a column holds."""

    NUMBER = "number"
    CATEGORY = "category"
    DATE = "date"
    DATE_DMY = "date-dmy"
    DATE_MDY = "date-mdy"
    TEXT = "text"
    IMAGE = "image"
    VECTOR = "vector"
    ID = "id"
    IGNORE = "ignore"
    UNUSED = "unused"


@dataclass(frozen=True)
class Column:
    """One column, converted.

    Attributes:
        name: As in the header.
        kind: What it holds.
        values: Floats for numbers, dates (days) and categories (codes), NaN where missing;
            strings for text; the cells as given for the other kinds.
        unreadable: By row, the cells that do not fit the kind and count as missing.
        merged: For each category with several spellings, all of them.
        levels: What each category code stands for, in a form that spelling does not change.
        order: For dates, the kind that reads more of them the same way.
    """

    name: str
    kind: Kind
    values: pd.Series
    unreadable: dict[int, str] = field(default_factory=dict)
    merged: dict[str, list[str]] = field(default_factory=dict)
    levels: list[str] = field(default_factory=list)
    order: Kind | None = None

    @property
    def is_feature(self) -> bool:
        """Whether a model of the table can learn from it."""
        return self.kind in (Kind.NUMBER, Kind.DATE, Kind.CATEGORY, Kind.TEXT)


def sample_cells(values: pd.Series) -> pd.Series:
    """A spread of the filled cells."""
    filled = values.dropna()
    return filled.iloc[sample_rows(len(filled), _SAMPLE)]


def read_column(values: pd.Series, kind: Kind | None = None, decimal: str | None = ".") -> Column:
    """Convert a column to ``kind``, or to the kind that its cells suggest."""
    if kind is not None:
        return _convert(values, kind, decimal)
    column = _convert(values, _infer_kind(values), decimal)
    return Column(column.name, Kind.ID, column.values) if _numbers_rows(column) else column


def _infer_kind(values: pd.Series) -> Kind:
    sample = sample_cells(values)
    if is_bool_dtype(values) or isinstance(values.dtype, pd.CategoricalDtype):
        return Kind.CATEGORY
    if is_numeric_dtype(values) or sample.empty or infer_dtype(sample).startswith("timedelta"):
        return Kind.NUMBER
    if infer_dtype(sample) in _TIMES:
        return Kind.DATE
    first = sample.iloc[0]
    if (
        (isinstance(first, bytes) and len(first) > 32)
        or hasattr(first, "getpixel")
        or (isinstance(first, dict) and "bytes" in first)
    ):
        return Kind.IMAGE
    if isinstance(first, list | tuple | np.ndarray) and infer_dtype(list(first)) in _FLOATS:
        return Kind.VECTOR
    if values.dtype == object and not all(map(is_scalar, values)):
        return Kind.UNUSED
    if isinstance(first, bytes):
        return Kind.ID

    text = without_blanks(tidy(sample), BLANK_AMONG_NUMBERS).dropna()
    enough = max(len(text) - max(len(text) // 10, len(text) > 3), 1)  # a few stray cells may fail
    numbers = count_numbers(text)
    measured = numbers >= 0.6 * len(text) and text.nunique() > 30  # as with "<0.5" among readings
    if (numbers >= enough or measured) and not text.str.fullmatch(r"0\d{2,}").any():
        return Kind.NUMBER
    if count_dates(text) >= enough:
        return Kind.DATE
    words = text.str.count(r"\s+") + 1
    unspaced_script = not text.str.isascii().any() and text.str.len().mean() > 8
    distinct = values.nunique() / values.count()
    if words.mean() > 1.5 or unspaced_script:
        sentences = words.mean() > 4 and values.nunique() > 50
        return Kind.TEXT if distinct > 0.5 or sentences else Kind.CATEGORY
    return Kind.ID if distinct > 0.95 or str(values.name).casefold() == "id" else Kind.CATEGORY


def _numbers_rows(column: Column) -> bool:
    """Whether a column of numbers only tells rows apart."""
    if column.kind != Kind.NUMBER:
        return False
    numbers = column.values.dropna()
    if numbers.empty or (numbers % 1 != 0).any():
        return False
    if column.name.casefold() == "id":
        return True
    if _ID_NAME.fullmatch(column.name):
        return numbers.nunique() > 0.9 * len(numbers)
    return len(numbers) >= 20 and numbers.is_unique and numbers.max() - numbers.min() < len(numbers)


def _convert(values: pd.Series, kind: Kind, decimal: str | None) -> Column:
    name = str(values.name)
    if kind == Kind.CATEGORY:
        levels = merge_spellings(values)
        codes = pd.Series(np.where(levels.codes < 0, np.nan, levels.codes))
        return Column(name, kind, codes, merged=levels.merged, levels=levels.keys)
    if kind == Kind.TEXT:
        return Column(name, kind, tidy(values))
    if kind in (Kind.IMAGE, Kind.VECTOR, Kind.ID, Kind.IGNORE, Kind.UNUSED):
        return Column(name, kind, values)

    stored_as = infer_dtype(sample_cells(values))
    if stored_as in _TIMES:
        return Column(name, Kind.DATE, as_days(values))
    if stored_as.startswith("timedelta"):
        return Column(name, Kind.NUMBER, pd.to_timedelta(values).dt.total_seconds())
    if is_numeric_dtype(values):
        given, numbers = values, values.astype("float64")
    else:
        given = without_blanks(tidy(values), BLANK_AMONG_NUMBERS)
        if kind == Kind.NUMBER:
            numbers = parse_numbers(given, decimal)
        else:
            day_first = day_comes_first(
                given, {Kind.DATE_DMY: True, Kind.DATE_MDY: False}.get(kind)
            )
            numbers = parse_dates(given, day_first=bool(day_first))
            kind = {True: Kind.DATE_DMY, False: Kind.DATE_MDY, None: Kind.DATE}[day_first]
    numbers = numbers.where(np.isfinite(numbers))
    unreadable = given[numbers.isna()].dropna().astype("str")
    if len(unreadable) and numbers.isna().all():
        raise InputError(
            f"No cell of column '{name}' is a {kind}; the first is '{unreadable.iloc[0]}'."
        )
    faults = dict(zip(unreadable.index, unreadable, strict=True))
    return Column(
        name, Kind.NUMBER if kind == Kind.NUMBER else Kind.DATE, numbers, faults, order=kind
    )
