"""Split a CSV or TSV file into a grid of text cells."""

from __future__ import annotations

import csv
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import pandas as pd

from trueup.errors import InputError

_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 100_000
_SNIFFED_CHARACTERS = 2_000  # the sniffer's patterns take quadratic time


def read_grid(path: Path, encoding: str) -> tuple[pd.DataFrame, str]:
    """Return every line's cells, padded to one width, and the separator."""
    with path.open(encoding=encoding) as file:
        head = file.read(_HEAD_CHARACTERS)
        if not head.strip():
            raise InputError(f"{path} is empty.")
        separator = _separator(head)
        width = max(_widths(head, separator))
        file.seek(0)
        try:
            grid = pd.read_csv(
                file,
                sep=separator,
                names=range(width),
                dtype="str",
                na_filter=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                quoting=csv.QUOTE_NONE if _quotes_are_text(head, separator) else csv.QUOTE_MINIMAL,
            )
        except pd.errors.ParserError as error:
            raise InputError(f"{path} is not a well-formed table: {_explain(error)}") from error
        if any(grid[column].str.contains("\n", regex=False).any() for column in grid.columns):
            file.seek(0)
            _require_paired_quotes(file, separator, path)
    return grid, separator


def _require_paired_quotes(file: TextIO, separator: str, path: Path) -> None:
    """A stray quote swallows the lines up to the next one, which then closes in mid-cell."""
    lines, start = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True), 1
    while True:
        try:
            if next(lines, None) is None:
                return
        except csv.Error as error:
            if "expected after" in str(error) and lines.line_num > start:
                raise InputError(
                    f"A quote on line {start} of {path} runs on to line {lines.line_num}. Put "
                    "that cell in quotes, and double the quotes inside it."
                ) from error
        start = lines.line_num + 1


def _separator(head: str) -> str:
    """The sniffer's choice, unless another splits the lines more evenly."""
    sniffed = ","
    with suppress(csv.Error):
        sniffed = csv.Sniffer().sniff(head[:_SNIFFED_CHARACTERS], _SEPARATORS).delimiter

    def evenness(separator: str) -> tuple[float, int, bool]:
        widths = _widths(head, separator)
        width, lines = Counter(widths).most_common(1)[0]
        return (round(lines / len(widths), 2) if width > 1 else 0), width, separator == sniffed

    return max(_SEPARATORS, key=evenness)


def _widths(head: str, separator: str) -> list[int]:
    lines = csv.reader(head.split("\n"), delimiter=separator, skipinitialspace=True)
    return [len(cells) for cells in lines if cells]


def _quotes_are_text(head: str, separator: str) -> bool:
    """Tab-separated text is often written with no quoting, and a cell may start with a quote."""
    lines = [line for line in head.split("\n")[:-1] if line]
    if separator != "\t" or len({line.count("\t") for line in lines}) != 1:
        return False
    cells = (cell.strip() for line in lines for cell in line.split("\t"))
    return any(cell.startswith('"') and not cell.endswith('"') for cell in cells)


def _explain(error: Exception) -> str:
    if found := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", str(error)):
        expected, line, seen = found.groups()
        return f"line {line} has {seen} cells, not {expected}. Quote cells that hold the separator."
    if found := re.search(r"EOF inside string starting at row (\d+)", str(error)):
        return f"a quote that opens on line {int(found[1]) + 1} is never closed."
    return str(error)
