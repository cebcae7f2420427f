"""Join votes, in whichever form they were given, to a data set."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from trueup.data.cells import name_key
from trueup.data.columns import Kind, read_column
from trueup.data.dataset import Dataset
from trueup.data.rules import apply_rules
from trueup.data.tables import Table, without_columns
from trueup.data.vote_classes import Classes, share_classes
from trueup.data.vote_tables import (
    by_row_number,
    id_text,
    long_columns,
    matching_columns,
    read_votes,
    table_votes,
    wide_votes,
)
from trueup.data.votes import Votes
from trueup.errors import InputError, listed


def split_off_votes(
    table: Table, data: Any, given: Any, others: list[str], encoding: str, exact: bool
) -> tuple[Table, Votes]:
    """Read the votes that go with a table, and take their columns out of it.

    Args:
        table: As read from ``data``. If that is also the source of votes, what is left of it is a
            row for each item.
        data: The user's DATA.
        given: The user's ``votes``.
        others: Columns that another option names, and that no pattern should match.
        encoding: Of a file of votes.
        exact: Whether to keep spellings apart.
    """
    given = _single(given)
    if same_source(data, given):
        votes = table_votes(table, exact)
        return replace(table, frame=_of_items(table, len(votes))), votes
    members = list(given.values()) if isinstance(given, Mapping) else given
    if isinstance(members, list | tuple) and members and all(map(callable, members)):
        return table, apply_rules(given, _typed(without_columns(table, others[:1])))
    if isinstance(members, list | tuple) and members and all(isinstance(m, str) for m in members):
        names = matching_columns(without_columns(table, others), members)
        if len(names) == table.frame.shape[1]:
            table = table.with_empty_rows()
        votes = wide_votes(replace(table, frame=table.frame[names]), exact=exact)
        return replace(table, frame=table.frame.drop(columns=names)), votes
    return table, read_votes(given, encoding=encoding, exact_labels=exact)


def same_source(data: Any, given: Any) -> bool:
    """Whether the votes are the very object or file that is the data."""
    given = _single(given)
    files = _is_file(data) and _is_file(given) and all(map(os.path.exists, (data, given)))
    return given is data or (files and Path(data).samefile(given))


def _of_items(table: Table, rows: int) -> pd.DataFrame:
    """What a table of votes says about its items: the columns that do not vary within one."""
    if not (names := long_columns(table)):
        return pd.DataFrame(index=range(rows))
    items = id_text(table.frame[names[0]])
    others = table.frame.drop(columns=names)
    steady = others.columns[others.astype("str").groupby(items).nunique().max() <= 1]
    return table.frame.loc[items.notna() & ~items.duplicated(), [names[0], *steady]].reset_index(
        drop=True
    )


def with_votes(
    dataset: Dataset, given: Any, classes: Classes, encoding: str, exact: bool
) -> Dataset:
    """The data set with a row of votes for each of its rows, and one list of classes."""
    given = _single(given)
    if isinstance(given, list | tuple) and any(isinstance(m, str) or callable(m) for m in given):
        raise InputError(
            "Only a table has columns to match or rows for labelling functions, and no file of "
            f"votes is named {listed(given)}."
        )
    votes = read_votes(given, encoding=encoding, exact_labels=exact)
    if votes.items is not None and (dataset.columns or dataset.ids is not None):
        dataset = _with_ids(dataset, str(votes.items.name))
        votes = _by_item(votes, votes.items, dataset)
    else:
        votes = by_row_number(votes, len(dataset))
    if not len(votes.ballots):
        raise InputError("There are no votes: every source abstains on every row.")
    votes, labels = share_classes(
        votes, dataset.labels, classes, complete=-1 not in dataset.labels.codes
    )
    return replace(dataset, votes=votes, labels=labels)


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
    if dataset.ids is None:
        raise InputError(
            f"The votes name their rows by '{items.name}'. Name the data's column of those ids "
            "with --id."
        )
    ids = id_text(dataset.ids)
    position = pd.Index(id_text(items)).get_indexer(pd.Index(ids))
    if (position < 0).all():
        raise InputError(
            f"No item of the votes, such as {listed(items, 3)}, is among the data's ids, such as "
            f"{listed(ids, 3)}."
        )
    if (repeated := ids.duplicated().to_numpy() & (position >= 0)).any():
        raise InputError(f"The id '{ids[repeated].iloc[0]}' names more than one row of the data.")
    return replace(votes.take(position), unplaced=len(items) - int((position >= 0).sum()))
