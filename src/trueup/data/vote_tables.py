"""Read votes from a matrix, from wide columns, or from a long (item, worker, label) table."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trueup.data import limits
from trueup.data.cells import merge_spellings, name_key, spelling_key, tidy
from trueup.data.labels import number_labels
from trueup.data.matrices import as_array, load_arrays, only_matrix
from trueup.data.tables import Table, is_frame, read_table, table_from_frame
from trueup.data.votes import ABSTAIN, Votes
from trueup.errors import InputError, listed
from trueup.numerics.arrays import Ints

_ABSTENTIONS = frozenset({"-1", "abstain"})
_WHOLE = re.compile(r"(-?\d+)[.,]0+")
_NO_CLASS = re.compile(r"-\d+|-?\d*[.,]\d+|-?inf")
_LONG_COLUMNS = {
    "item": ("item", "task", "question", "example", "sample", "row", "image", "id"),
    "worker": ("worker", "annotator", "rater", "labeler", "labeller", "source", "rule", "user"),
    "label": ("label", "vote", "answer", "response", "annotation", "class"),
}


def read_votes(source: Any, *, encoding: str = "utf-8-sig", exact_labels: bool = False) -> Votes:
    """Read votes from an array, a frame or a file.

    A table with the columns ``item``, ``worker`` and ``label`` has one vote a line. Any other
    has a row for each item and a column for each source. Empty cells and -1 abstain.

    Example:
        >>> read_votes([[0, -1, 1], [-1, -1, 1]])
        Votes(3 votes on 2 rows, 3 sources, 2 classes)
        >>> long = {"item": ["a", "a", "b"], "worker": [7, 8, 7], "label": ["cat", "cat", "dog"]}
        >>> votes = read_votes(long)
        >>> votes.items.tolist(), votes.classes
        (['a', 'b'], ['cat', 'dog'])
    """
    if isinstance(source, Votes):
        return source
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.suffix.lower() not in (".npy", ".npz"):
            return table_votes(read_table(path, None, encoding), exact_labels)
        source = only_matrix(load_arrays(path), path)
    if isinstance(source, dict) or is_frame(source):
        frame = pd.DataFrame(source) if isinstance(source, dict) else source
        return table_votes(table_from_frame(frame), exact_labels)
    if hasattr(source, "toarray"):
        raise InputError(
            "In a sparse matrix of votes, 0 could be class 0 or an abstention. Pass a dense "
            "matrix with -1 to abstain, or a table of item, worker and label."
        )
    matrix = np.array(source, object) if isinstance(source, list) else as_array(source, "votes")
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"The votes must have shape (rows, sources), not {matrix.shape}.")
    limits.within(len(matrix), limits.ROWS, "rows")
    if matrix.dtype.kind in "iu":
        return Votes.from_matrix(matrix)
    votes = wide_votes(Table(pd.DataFrame(matrix, copy=False)), exact=exact_labels)
    if all(isinstance(name, int) for name in votes.classes):  # numbered, as integers would be
        limits.within(classes := max(1, *votes.classes) + 1, limits.CLASSES, "classes", "")
        return votes.among(list(range(classes)), np.array(votes.classes, int))
    return votes


def matching_columns(table: Table, patterns: Iterable[str]) -> list[str]:
    """The columns that names or patterns such as ``lf_*`` stand for, in any letter case."""
    names, found = list(table.frame.columns), []
    for pattern in patterns:
        parts = [pattern] if pattern in names else pattern.split(",")
        for key in map(name_key, parts):
            matches = [n for n in names if key == name_key(n) or fnmatchcase(name_key(n), key)]
            if not matches:
                raise InputError(
                    f"--votes '{pattern}' matches no column and names no file. "
                    f"The columns are {listed(names, 20)}."
                )
            found += matches
    return list(dict.fromkeys(found))


def wide_votes(table: Table, *, exact: bool = False) -> Votes:
    """One column for each source. Only a column's distinct cells are parsed."""
    frame = table.frame
    matrix = np.empty(frame.shape[::-1], np.int16)
    cells, counts, owners = [], [], []
    for at, name in enumerate(frame.columns):
        codes, distinct = _distinct(frame[name])
        matrix[at] = codes
        cells += distinct
        counts += np.bincount(codes + 1, minlength=len(distinct) + 1)[1:].tolist()
        owners += [at] * len(distinct)
    meanings, classes = _classes(cells, counts, [frame.columns[at] for at in owners], table, exact)
    ends = np.searchsorted(owners, np.arange(len(matrix) + 1))
    for at, codes in enumerate(matrix):
        codes[:] = np.append(meanings[ends[at] : ends[at + 1]], ABSTAIN)[codes]
    return Votes.from_matrix(matrix.T, list(frame.columns), classes)


def table_votes(table: Table, exact: bool) -> Votes:
    """The votes of a table that holds nothing else, be it long or wide."""
    if not len(table.frame):
        raise InputError("The table of votes has no rows.")
    keys = {re.sub(r"[ _-]?id$", "", name_key(n)) or "id": n for n in table.frame.columns}
    roles = {
        role: next((keys[name] for name in names if name in keys), None)
        for role, names in _LONG_COLUMNS.items()
    }
    if all(roles.values()):
        return _long_votes(table, [str(name) for name in roles.values()], exact)
    if roles["item"] or roles["worker"]:
        raise InputError(
            f"The table of votes has the columns {listed(table.frame.columns, 10)}. It needs "
            "'item', 'worker' and 'label', or else nothing but a column for each source."
        )
    return wide_votes(table, exact=exact)


def _long_votes(table: Table, names: list[str], exact: bool) -> Votes:
    item, worker, label = (table.frame[name] for name in names)
    codes, cells = _distinct(label)
    counts = np.bincount(codes + 1, minlength=len(cells) + 1)[1:].tolist()
    meanings, classes = _classes(cells, counts, [names[2]] * len(cells), table, exact)
    codes = np.append(meanings, ABSTAIN)[codes]
    (row, items), (source, sources) = (pd.factorize(id_text(ids)) for ids in (item, worker))
    cast = codes >= 0
    if (nameless := cast & ((row < 0) | (source < 0))).any():
        raise InputError(f"The vote in row {nameless.argmax()} has no {names[0]} or {names[1]}.")
    votes = Votes.from_triples(
        row[cast], source[cast], codes[cast], len(items), sources.tolist(), classes
    )
    firsts = np.unique(row, return_index=True)[1][-len(items) :]
    return replace(votes, items=item.iloc[firsts].rename(names[0]).reset_index(drop=True))


def id_text(ids: pd.Series) -> pd.Series:
    """Ids as text, so that 7, 7.0 and " 7" name one item."""
    return tidy(ids).str.replace(r"^(\d+)\.0$", r"\1", regex=True)


def _distinct(column: pd.Series) -> tuple[Ints, list[Any]]:
    try:
        codes, cells = pd.factorize(column)
    except TypeError:
        raise InputError(f"The votes in '{column.name}' must be one class a cell.") from None
    if len(cells) > min(limits.CLASSES, max(20, (codes >= 0).sum() * 0.8)):
        raise InputError(
            f"'{column.name}' has {len(cells):,} different values, so it does not hold votes."
        )
    return codes, cells.tolist()


def _classes(
    cells: list[Any], counts: list[int], owners: Sequence[Any], table: Table, exact: bool
) -> tuple[Ints, list[Any]]:
    """Each distinct cell's class number, or -1 if it abstains; and the classes."""
    cleaned: list[Any] = []
    for cell, owner in zip(cells, owners, strict=True):
        whole = _WHOLE.fullmatch(str(cell).strip())
        key = spelling_key(whole[1] if whole else str(cell))
        if key not in _ABSTENTIONS and _NO_CLASS.fullmatch(key):
            raise InputError(
                f"Source '{owner}' votes for {cell}. A vote is a class name or a class number "
                "from 0; -1 or an empty cell abstains."
            )
        cleaned.append(None if key in _ABSTENTIONS else int(key) if whole else cell)
    if not (merge_spellings(pd.Series(cleaned, dtype=object), exact=exact).codes >= 0).any():
        raise InputError("There are no votes: every source abstains on every row.")
    # Repeated roughly as often as they occur, so that the commonest spelling names each class.
    repeats = 1 + np.array(counts) * 10_000 // sum(counts)
    values = pd.Series(cleaned, dtype=object).repeat(repeats)
    labels = number_labels(values, from_text=table.from_text, exact=exact)
    return labels.codes[repeats.cumsum() - 1], labels.classes
