"""The one table reader: CSV, TSV, Parquet, JSON Lines, Excel, and frames in memory."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from trueup.data import limits
from trueup.data.cells import name_key, tidy
from trueup.data.columns import sample_cells
from trueup.data.delimited import read_grid
from trueup.data.files import reading
from trueup.data.layout import find_table, header_of, unique_names
from trueup.data.numbers import common_decimal_mark
from trueup.errors import InputError, listed, unknown_name


@dataclass(frozen=True)
class Table:
    """Cells under unique column names, with rows numbered from 0.

    Attributes:
        frame: The cells, not yet converted.
        from_text: Whether every cell is text because the format has no types.
        decimal: The decimal mark, where a column could be read with either.
        notes: What was left out, and why.
        empty: The row numbers that the file's empty rows would have had.
    """

    frame: pd.DataFrame
    from_text: bool = False
    decimal: str | None = "."
    notes: list[str] = field(default_factory=list)
    empty: list[int] = field(default_factory=list)

    def with_empty_rows(self) -> Table:
        """Put those rows back, for a table in which an empty row means something."""
        rows = pd.RangeIndex(len(self.frame) + len(self.empty))
        frame = self.frame.set_axis(rows.difference(self.empty)).reindex(rows, fill_value="")
        return replace(self, frame=frame, empty=[])

    def has(self, name: object) -> bool:
        """Whether there is a column of that name, in any letter case."""
        return name_key(name) in map(name_key, self.frame.columns)

    def resolve(self, name: object) -> str:
        """The column that the user means by ``name``, whatever its letter case."""
        if str(name) in self.frame:
            return str(name)
        matches = [column for column in self.frame.columns if name_key(column) == name_key(name)]
        if len(matches) > 1:
            raise InputError(f"'{name}' could be any of the columns {listed(matches)}.")
        if not matches:
            raise unknown_name("column", name, self.frame.columns)
        return matches[0]


def without_columns(table: Table, names: Iterable[str]) -> Table:
    """Drop the columns with those names, in any letter case, where there are any."""
    keys = set(map(name_key, names))
    return replace(table, frame=table.frame[[n for n in table.frame if name_key(n) not in keys]])


def is_frame(data: object) -> bool:
    """Whether ``data`` is a pandas frame, or another kind that converts to one, as polars does."""
    return isinstance(data, pd.DataFrame) or (
        hasattr(data, "to_pandas") and hasattr(data, "columns")
    )


def table_from_frame(frame: Any) -> Table:
    """Wrap a frame without changing it."""
    if not isinstance(frame, pd.DataFrame):
        frame = frame.to_pandas()
    return Table(frame.set_axis(unique_names(frame.columns), axis=1).reset_index(drop=True))


def read_table(path: Path, label: str | None = None, encoding: str = "utf-8-sig") -> Table:
    """Read a table file; ``label`` names a column by which the header and sheet are found."""
    reader = _READERS.get(path.suffix.lower())
    with reading(path):
        if reader is None:
            raise InputError(
                f"Cannot tell the format of {path} from its name. "
                f"Use {', '.join(_READERS)}, an .npz file or a folder of images."
            )
        if reader is not _read_parquet:
            limits.within(
                path.stat().st_size, limits.TABLE_FILE_BYTES, "bytes", "Save it as Parquet."
            )
        return reader(path, label, encoding)


def _read_delimited(path: Path, label: str | None, encoding: str) -> Table:
    grid, separator = read_grid(path, encoding)
    frame, notes, empty = find_table(grid, label, str(path))
    samples = (sample_cells(frame[name]) for name in frame.columns)
    if separator == ",":  # the mark is then a point, unless a quoted cell shows otherwise
        with_commas = (tidy(cells) for cells in samples if cells.str.contains(",").any())
        return Table(frame, True, common_decimal_mark(with_commas) or ".", notes, empty)
    return Table(frame, True, common_decimal_mark(map(tidy, samples)), notes, empty)


def _read_excel(path: Path, label: str | None, encoding: str) -> Table:
    sheets = pd.read_excel(
        path, sheet_name=None, header=None, dtype="str", na_filter=False, engine="calamine"
    )
    grids = {name: grid.fillna("") for name, grid in sheets.items() if grid.size}
    if not grids:
        raise InputError(f"{path} is empty.")
    wanted = name_key(label)
    naming = [
        name
        for name, grid in grids.items()
        if (grid.head(50).map(name_key) == wanted).any(axis=None)
    ]
    # A data dictionary names the label too, but as a row.
    naming = [name for name in naming if wanted in map(name_key, header_of(grids[name]))] or naming
    if len(naming) > 1:
        raise InputError(
            f"The sheets {listed(naming)} of {path} all have a column '{label}'. "
            "Save the one to audit as a file of its own."
        )
    sheet = next(iter(naming or grids))
    frame, notes, empty = find_table(grids[sheet], label, str(path))
    return Table(frame, True, ".", [f"Read the sheet '{sheet}'."] * (len(grids) > 1) + notes, empty)


def _read_parquet(path: Path, label: str | None, encoding: str) -> Table:
    import pyarrow.parquet

    limits.within(pyarrow.parquet.read_metadata(path).num_rows, limits.ROWS, "rows")
    frame = pd.read_parquet(path)
    return table_from_frame(frame.reset_index() if any(frame.index.names) else frame)


def _read_json(path: Path, label: str | None, encoding: str) -> Table:
    text = path.read_text(encoding=encoding)
    if text.lstrip().startswith("["):
        records = json.loads(text)
    else:
        lines = enumerate(text.split("\n"), start=1)
        records = [_json_line(line, number, path) for number, line in lines if line.strip()]
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"Every record of {path} must be a JSON object.")
    return table_from_frame(pd.json_normalize(records).convert_dtypes())  # keeps integers whole


def _json_line(line: str, number: int, path: Path) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(
            f"Line {number} of {path} is not one whole JSON object: {error.msg}."
        ) from error


_READERS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], _read_delimited),
    ".parquet": _read_parquet,
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], _read_json),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], _read_excel),
}
