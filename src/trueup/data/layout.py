"""Find the table in a grid of cells: its header, and the lines around it that are not data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import pandas as pd

from trueup.data.cells import name_key, tidy
from trueup.data.numbers import count_numbers
from trueup.errors import InputError

_HEADER_WITHIN = 50
_TOTALS = r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|average|mean):?"


def find_table(
    grid: pd.DataFrame, label: str | None, source: str
) -> tuple[pd.DataFrame, list[str], list[int]]:
    """Return the data under its header, notes on what was left out, and where empty rows were.

    Args:
        grid: Text cells, with lines numbered from 0 by the index.
        label: A column that the header should name, if one is known.
        source: What to call the grid in a message.
    """
    filled = grid.apply(lambda cells: cells.str.strip() != "")
    fence = grid.iloc[:, 0].str.fullmatch(r"```\w*") & (filled.sum(axis=1) == 1)
    filled = filled[filled.any(axis=1) & ~fence]
    empty = grid.index.difference(filled.index).difference(grid.index[fence])
    if filled.empty:
        raise InputError(f"{source} is empty.")
    grid = grid.loc[filled.index]

    at = _header_position(grid.head(_HEADER_WITHIN), label)
    notes = [f"Skipped {at} line{'s' * (at > 1)} above the header."] if at else []
    header, body, filled = tidy(grid.iloc[at]), grid.iloc[at + 1 :], filled.iloc[at + 1 :]
    _require_named(header, filled, source)
    kept = (header.notna() | filled.any()).to_numpy()
    body = body.loc[:, kept]

    repeated = (body == grid.iloc[at][kept]).all(axis=1)
    if repeated.any():
        notes.append(f"Skipped {repeated.sum():,} repeats of the header.")
    body = body[~repeated].set_axis(unique_names(header[kept].fillna("")), axis=1)
    labels = _label_cells(body, label)
    if labels is not None and count_numbers(header.dropna()) and (labels == label).sum() > 1:
        raise InputError(
            f"{source} has no header: '{label}' is a value. Add a line of column names."
        )
    if len(body) > 2 and _holds_units(body, label):
        notes.append(f"Skipped line {body.index[0] + 1}, which holds units.")
        body = body.iloc[1:]
    if len(body) > 2 and _holds_totals(body, label):
        notes.append(f"Skipped line {body.index[-1] + 1}, which holds totals.")
        body = body.iloc[:-1]
    empty = empty[empty > grid.index[at]]
    return body.reset_index(drop=True), notes, body.index.union(empty).get_indexer(empty).tolist()


def header_of(grid: pd.DataFrame) -> list[str]:
    """The line that looks like the header, going by its width alone."""
    return grid.iloc[_header_position(grid.head(_HEADER_WITHIN), None)].tolist()


def unique_names(names: Iterable[object]) -> list[str]:
    """Column names as text; a blank one is numbered, and a repeat gets ``(2)``, ``(3)``, ..."""
    seen: Counter[str] = Counter()
    unique = []
    for position, given in enumerate(names, start=1):
        name = str(given).strip() or f"unnamed {position}"
        seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return unique


def _header_position(head: pd.DataFrame, label: str | None) -> int:
    """The widest line that names the label; failing that, the first one as wide as the data."""
    lines = [[name_key(cell) for cell in line if cell.strip()] for line in head.to_numpy()]
    naming = [
        at for at, cells in enumerate(lines) if label is not None and name_key(label) in cells
    ]
    widest = max(map(len, lines))
    naming = [at for at in naming if len(lines[at]) > widest / 2] or naming
    if naming:
        return naming[0]
    after_index = (
        not str(head.iloc[0, 0]).strip() and len(lines[0]) == widest - 1
    )  # pandas leaves it unnamed
    return (
        0
        if after_index
        else next(
            at for at, cells in enumerate(lines) if len(cells) >= max(widest - 1, min(widest, 2))
        )
    )


def _require_named(header: pd.Series, filled: pd.DataFrame, source: str) -> None:
    """Cells to the right of the header, on only some lines, mean that those lines are shifted."""
    named = int(header.notna().to_numpy().nonzero()[0].max(initial=0)) + 1
    overflows = filled.iloc[:, named:].any(axis=1)
    if overflows.any():
        raise InputError(
            f"Line {overflows.index[overflows][0] + 1} of {source} has more cells than the "
            f"header's {named}. "
            "Name every column, and quote cells that hold the separator."
        )


def _label_cells(body: pd.DataFrame, label: str | None) -> pd.Series | None:
    names = [name for name in body if label is not None and name_key(name) == name_key(label)]
    return body[names[0]].str.strip() if names else None


def _has_no_class(body: pd.DataFrame, label: str | None, position: int) -> bool:
    """Whether a line's label is blank or on no other line, as is the case for non-data."""
    labels = _label_cells(body, label)
    return (
        labels is None or not labels.iloc[position] or (labels == labels.iloc[position]).sum() == 1
    )


def _holds_units(body: pd.DataFrame, label: str | None) -> bool:
    """Whether the first line has only short words, all of them above columns of numbers."""
    first = tidy(body.iloc[0]).dropna()
    if not _has_no_class(body, label, 0) or count_numbers(first) or first.str.len().max() > 15:
        return False
    below = [tidy(body[name].iloc[1:20]).dropna() for name in first.index]
    return sum(count_numbers(cells) == len(cells) > 0 for cells in below) > len(below) / 2


def _holds_totals(body: pd.DataFrame, label: str | None) -> bool:
    last = tidy(body.iloc[-1]).dropna()
    return bool(last.str.fullmatch(_TOTALS).any()) and _has_no_class(body, label, -1)
