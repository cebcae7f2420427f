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
from trueup.data.cells import merge_spellings, name_key, spelling_key, tidy, without_blanks
from trueup.data.labels import number_labels
from trueup.data.matrices import as_array, load_arrays, only_matrix
from trueup.data.numbers import parse_numbers
from trueup.data.tables import Table, is_frame, read_table, table_from_frame
from trueup.data.votes import ABSTAIN, Votes
from trueup.errors import InputError, listed
from trueup.numerics.arrays import Ints

_ABSTENTIONS = frozenset({"-1", "abstain"})
_ROLES = {
    "item": ("item", "task", "question", "example", "sample", "doc", "document", "row", "id"),
    "worker": ("worker", "annotator", "rater", "coder", "labeler", "labeller", "source", "user"),
    "label": ("label", "vote", "answer", "response", "annotation", "category", "class"),
}
_FEWEST_VOTES = 5
_MOST_PRIVATE_CLASSES = 20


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
        votes = table_votes(table_from_frame(frame), exact_labels)
        return replace(votes, index=getattr(frame, "index", None)) if votes.items is None else votes
    if hasattr(source, "toarray"):
        raise InputError(
            "In a sparse matrix of votes, 0 could be class 0 or an abstention. Pass a dense "
            "matrix with -1 to abstain, or a table of item, worker and label."
        )
    matrix = np.array(source, object) if isinstance(source, list) else as_array(source, "votes")
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"The votes must have shape (rows, sources), not {matrix.shape}.")
    limits.within(len(matrix), limits.ROWS, "rows")
    if matrix.dtype.kind == "u" and matrix.max() == np.iinfo(matrix.dtype).max:
        raise InputError(f"The votes are {matrix.dtype}, in which -1 has become {matrix.max()}.")
    if matrix.dtype.kind in "iu":
        return Votes.from_matrix(matrix)
    return as_numbered(wide_votes(Table(pd.DataFrame(matrix, copy=False)), exact=exact_labels))


def as_numbered(votes: Votes) -> Votes:
    """If the classes are numbers, make each its own column, as they are in a label matrix."""
    if not all(type(name) is int for name in votes.classes) or max(votes.classes) >= limits.CLASSES:
        return votes
    return votes.among(list(range(max(1, *votes.classes) + 1)), np.array(votes.classes))


def by_row_number(votes: Votes, rows: int) -> Votes:
    """Line up votes with rows that have no ids. The items of a long table must number them."""
    if votes.items is not None:
        numbers = pd.Index(np.arange(rows).astype(str)).get_indexer(pd.Index(id_text(votes.items)))
        if (numbers < 0).any():
            raise InputError(
                f"The rows have no ids, so the items of the votes must be row numbers from 0 to "
                f"{rows - 1}, which {listed(votes.items[numbers < 0], 3)} is not."
            )
        return votes.take(pd.Index(numbers).get_indexer(pd.RangeIndex(rows)))
    if len(votes) != rows:
        raise InputError(f"There are {len(votes):,} rows of votes for {rows:,} rows.")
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
    if names := long_columns(table):
        return _long_votes(table, names, exact)
    header = list(table.frame.columns)
    if table.from_text and any(re.match(r"-1|[\d.e+]+ \(\d+\)$", name) for name in header):
        raise InputError("The first line of the votes holds votes. Add a line of source names.")
    votes = wide_votes(table.with_empty_rows(), exact=exact)
    private = np.bincount(votes.choice)[votes.choice] == 1
    if len(header) == 3 and private.sum() > _MOST_PRIVATE_CLASSES:
        raise InputError(
            f"The columns {listed(header)} do not look like three sources. If there is one vote a "
            "line, name them 'item', 'worker' and 'label'."
        )
    return votes


def long_columns(table: Table) -> list[str]:
    """The columns of item, worker and label; none if the table is wide."""
    found: dict[str, list[str]] = {role: [] for role in _ROLES}
    for name in table.frame.columns:
        stem = re.sub(r"[ _-]?id$", "", key := name_key(name)) or "id"
        role = next((role for role, names in _ROLES.items() if stem in names), None)
        if role or re.search(r"[ _-]id$", key):
            found[role or "item"].append(name)
    if not (found["item"] or found["worker"]):
        return []
    if not all(found.values()):
        raise InputError(
            f"The table of votes has the columns {listed(table.frame.columns, 10)}. It needs "
            "'item', 'worker' and 'label', or else nothing but a column for each source."
        )
    for role, names in found.items():
        # 'label' settles nothing: beside 'answer' it is often the true class.
        found[role] = [name for name in names if name_key(name) == role != "label"] or names
        if len(found[role]) > 1:
            raise InputError(
                f"Each vote's {role} could be in any of {listed(names)}. Rename the others."
            )
    return [names[0] for names in found.values()]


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
    return without_blanks(tidy(ids)).str.replace(r"^(\d+)\.0$", r"\1", regex=True)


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
    values, cast = pd.Series(cells, dtype=object), np.array(counts)
    text = without_blanks(tidy(values))
    values = values.mask(text.map(spelling_key, na_action="ignore").isin(_ABSTENTIONS))
    numeric = (
        text.str.fullmatch(r"[-(\u2212\u2013]?([\d.,]+|inf)[-)]?").fillna(False).to_numpy(bool)
    )
    numbers = parse_numbers(text.where(numeric), table.decimal or ".").to_numpy()
    named = ~numeric & (merge_spellings(values, exact=exact).codes >= 0)
    refused = numeric & ~np.isin(numbers, np.append(numbers[numbers >= 0].round(), ABSTAIN))
    refused |= np.isinf(numbers)
    if (numbers >= 0).any() and cast[named].sum() < _FEWEST_VOTES:  # a stray word among numbers
        refused |= named
    for at in np.flatnonzero(refused).tolist():
        raise InputError(
            f"Source '{owners[at]}' votes for {cells[at]}. A vote is a class name or a class "
            "number from 0; -1 or an empty cell abstains."
        )
    if not (named.any() or (numbers >= 0).any()):
        raise InputError("There are no votes: every source abstains on every row.")
    for at in np.flatnonzero(numeric).tolist():
        if numbers[at] == ABSTAIN:
            values[at] = None
        elif not text[at].isdecimal():  # 1.0 is 1, but 007 may be a name
            values[at] = int(numbers[at])
    # Repeated roughly as often as they occur, so that the commonest spelling names each class.
    repeats = 1 + cast * 10_000 // cast.sum()
    labels = number_labels(values.repeat(repeats), from_text=table.from_text, exact=exact)
    return labels.codes[repeats.cumsum() - 1], labels.classes
