"""Columns that say whom a row is about, and when it was recorded."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from trueup.data.cells import name_key
from trueup.data.columns import Kind, read_column
from trueup.data.dataset import Dataset
from trueup.data.tables import Table, is_frame, table_from_frame
from trueup.errors import InputError


def column_names(given: Any, rows: int) -> list[str]:
    """The columns that ``group`` or ``time`` names; none if it holds each row's value instead."""
    if isinstance(given, str):
        return [given]
    named = isinstance(given, list | tuple) and len(given) != rows
    return list(given) if named and all(isinstance(name, str) for name in given) else []


def with_context(
    dataset: Dataset,
    group: Any,
    time: Any,
    kinds: Mapping[str, str],
    *,
    optional: bool = False,
) -> Dataset:
    """Add groups and times, each given as column names or as values.

    ``optional`` passes over a named column that the data lacks.
    """
    groups = _cells(dataset, group, "group", optional)
    times = list(_cells(dataset, time, "time", optional).values())
    if len(times) > 1:
        raise InputError("--time takes one column.")
    return replace(
        dataset, groups=groups, times=_times(times[0], dataset, kinds) if times else None
    )


def _cells(dataset: Dataset, given: Any, role: str, optional: bool) -> dict[str, pd.Series]:
    if given is None or (isinstance(given, list | tuple) and not given):
        return {}
    if names := column_names(given, -1 if optional else len(dataset)):
        return _named(dataset, names, optional)
    if not is_frame(given):
        unnamed = np.ndim(given) == 1 and not getattr(given, "name", None)
        given = pd.DataFrame({role: np.asarray(given)} if unnamed else given)
    frame = table_from_frame(given).frame
    if len(frame) != len(dataset):
        raise InputError(f"{role}= has {len(frame):,} values for {len(dataset):,} rows.")
    return {name: frame[name] for name in frame.columns}


def _named(dataset: Dataset, names: Iterable[str], optional: bool) -> dict[str, pd.Series]:
    table = Table(dataset.cells)
    names = [name for name in names if not optional or table.has(name)]
    if names and not len(table.frame.columns):
        raise InputError(
            f"There is no column named '{names[0]}' beside the labels. In Python, pass the "
            "values themselves."
        )
    return {name: table.frame[name] for name in map(table.resolve, names)}


def _times(cells: pd.Series, dataset: Dataset, kinds: Mapping[str, str]) -> pd.Series:
    told = {name_key(name): kind for name, kind in kinds.items()}.get(name_key(cells.name))
    column = read_column(cells, Kind(told.lower()) if told else None, dataset.decimal or ".")
    if column.kind == Kind.DATE:
        return pd.to_datetime(column.values, unit="D").dt.round("ms").rename(column.name)
    if column.kind in (Kind.NUMBER, Kind.ID) and column.values.dtype.kind == "f":
        return column.values.rename(column.name)
    raise InputError(
        f"--time needs dates or numbers, but '{cells.name}' holds values such as "
        f"'{next(iter(cells.dropna()), '')}'."
    )
