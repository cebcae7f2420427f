"""Join votes, in whichever form they were given, to a data set."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trueup.data.cells import name_key
from trueup.data.columns import Kind, read_column
from trueup.data.dataset import Dataset
from trueup.data.rules import apply_rules
from trueup.data.tables import Table, without_columns
from trueup.data.vote_classes import share_classes
from trueup.data.vote_tables import id_text, matching_columns, read_votes, table_votes, wide_votes
from trueup.data.votes import Votes
from trueup.errors import InputError, listed


def split_off_votes(
    table: Table, path: Path | None, given: Any, label: Any, encoding: str, exact: bool
) -> tuple[Table, Votes]:
    """Read the votes that go with a table, and take their columns out of it.

    If the table is itself the file of votes, what is left of it is a row for each item.
    """
    given = _single(given)
    if _is_file(given):
        if path is None or not path.samefile(given):
            return table, read_votes(given, encoding=encoding, exact_labels=exact)
        votes = table_votes(table, exact)
        frame = table.frame[[]] if votes.items is None else votes.items.to_frame()
        return replace(table, frame=frame), votes

    unlabelled = without_columns(table, [label] if isinstance(label, str) else [])
    members = list(given.values()) if isinstance(given, Mapping) else given
    if isinstance(members, list | tuple) and members and all(map(callable, members)):
        return table, apply_rules(given, _typed(unlabelled))
    if isinstance(members, list | tuple) and members and all(isinstance(m, str) for m in members):
        names = matching_columns(unlabelled, members)
        votes = wide_votes(replace(table, frame=table.frame[names]), exact=exact)
        return replace(table, frame=table.frame.drop(columns=names)), votes
    return table, read_votes(given, exact_labels=exact)


def with_votes(
    dataset: Dataset, given: Any, classes: Iterable[Any] | None, encoding: str, exact: bool
) -> Dataset:
    """The data set with a row of votes for each of its rows, and one list of classes."""
    given = _single(given)
    if isinstance(given, list | tuple) and any(isinstance(m, str) or callable(m) for m in given):
        raise InputError(
            "Only a table has columns to match or rows for labelling functions, and no file of "
            f"votes is named {listed(given)}."
        )
    votes = read_votes(given, encoding=encoding, exact_labels=exact)
    if votes.items is not None:
        dataset = _with_ids(dataset, str(votes.items.name))
        votes = _by_item(votes, votes.items, dataset)
    elif len(votes) != len(dataset):
        raise InputError(f"There are {len(votes):,} rows of votes for {len(dataset):,} rows.")
    if not len(votes.ballots):
        raise InputError("There are no votes: every source abstains on every row.")
    votes, labels = share_classes(
        votes, dataset.labels, parse_classes(classes), complete=-1 not in dataset.labels.codes
    )
    return replace(dataset, votes=votes, labels=labels)


def parse_classes(classes: str | Iterable[Any] | None) -> list[Any] | None:
    """``"a, b"`` as ``["a", "b"]``, and ``"0,1"`` as ``[0, 1]``."""
    if not isinstance(classes, str):
        return None if classes is None else list(classes)
    names = [name.strip() for name in classes.split(",") if name.strip()]
    return list(map(int, names)) if all(map(str.isdecimal, names)) else list(names)


def _single(given: Any) -> Any:
    """A lone file stands by itself, and a lone pattern or function in a list."""
    if isinstance(given, list | tuple) and len(given) == 1 and _is_file(given[0]):
        return given[0]
    return [given] if callable(given) or (isinstance(given, str) and not _is_file(given)) else given


def _is_file(given: Any) -> bool:
    return isinstance(given, os.PathLike) or (isinstance(given, str) and os.path.isfile(given))


def _typed(table: Table) -> pd.DataFrame:
    """A text file's numbers as numbers, so that a function can compare them."""
    if not table.from_text:
        return table.frame
    columns = (read_column(table.frame[name], None, table.decimal) for name in table.frame)
    return table.frame.assign(**{c.name: c.values for c in columns if c.kind == Kind.NUMBER})


def _with_ids(dataset: Dataset, name: str) -> Dataset:
    """Without ``--id``, a column that is named as the items are serves as one."""
    found = [column for column in dataset.columns if name_key(column.name) == name_key(name)]
    if dataset.ids is not None or not found:
        return dataset
    columns = [replace(c, kind=Kind.ID) if c is found[0] else c for c in dataset.columns]
    return replace(dataset, columns=columns, ids=dataset.cells[found[0].name])


def _by_item(votes: Votes, items: pd.Series, dataset: Dataset) -> Votes:
    if dataset.ids is None and dataset.columns:
        raise InputError(
            f"The votes name their rows by '{items.name}'. Name the data's column of those ids "
            "with --id."
        )
    ids = id_text(pd.Series(np.arange(len(dataset))) if dataset.ids is None else dataset.ids)
    position = pd.Index(id_text(items)).get_indexer(pd.Index(ids))
    if (position < 0).all():
        raise InputError(
            f"No item of the votes, such as {listed(items, 3)}, is among the data's ids, such as "
            f"{listed(ids, 3)}."
        )
    if (repeated := ids.duplicated().to_numpy() & (position >= 0)).any():
        raise InputError(f"The id '{ids[repeated].iloc[0]}' names more than one row of the data.")
    if unmatched := len(items) - int((position >= 0).sum()):
        dataset.notes.append(f"The data lacks {unmatched:,} of the items that have votes.")
    return votes.take(position)
