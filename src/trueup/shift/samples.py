"""Old and new rows in one form, whether they came as arrays or as tables."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from trueup.data import Column, Dataset, Kind, read_dataset
from trueup.data.cells import name_key
from trueup.data.read import UNLABELLED
from trueup.data.tables import is_frame
from trueup.errors import InputError
from trueup.models.tabular import CategoryEncoder, EncodedTable, TableEncoder
from trueup.models.vectors import VectorScaler
from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.duplicates import identical_rows
from trueup.numerics.two_sample import checked_samples

_MOST_COPIES = 20
_RECENT = 0.9  # new dates whose median is past this share of the old ones have just moved on


@dataclass(frozen=True)
class Sample:
    """Rows to compare: the ``columns`` of a table, or else ``points``."""

    points: Floats | None = None
    columns: list[Column] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.columns[0].values if self.points is None else self.points)

    def take(self, rows: Ints) -> Sample:
        """Some of the rows."""
        if self.points is not None:
            return Sample(self.points[rows])
        return Sample(columns=[replace(c, values=c.values.iloc[rows]) for c in self.columns])


@dataclass(frozen=True)
class Pool:
    """Both samples under one encoding, the source above the target.

    Words and categories are learnt from both: knowing all those of the source, and only those,
    would itself set it apart. Numbers keep the scale of the source.
    """

    points: Floats
    split: int
    table: EncodedTable | None = None

    @classmethod
    def of(cls, source: Sample, target: Sample) -> Pool:
        """Encode two samples that :func:`paired` gave."""
        if source.points is not None and target.points is not None:
            return cls(np.concatenate([source.points, target.points]), len(source))
        pairs = list(zip(source.columns, target.columns, strict=True))
        pairs = [pair for pair in pairs if not moved_on(*pair)] or pairs
        columns = [
            replace(new, values=pd.concat([old.values, new.values], ignore_index=True))
            for old, new in pairs
        ]
        learnt = [
            both if both.kind in (Kind.CATEGORY, Kind.TEXT) else old
            for (old, _), both in zip(pairs, columns, strict=True)
        ]
        table = TableEncoder.fit(learnt).encode(columns)
        return cls(table.points, len(source), table)

    @property
    def sides(self) -> Ints:
        """For each row, 0 in the source and 1 in the target."""
        return (np.arange(len(self.points)) >= self.split).astype(np.intp)

    @cached_property
    def copies(self) -> Ints:
        """For each row, the first row with the same values, unless these are common.

        How often a common row occurs is itself evidence, so its copies count one by one.
        """
        first = identical_rows(self.points)
        most = min(_MOST_COPIES, np.bincount(self.sides).min() // 5)
        return np.where(np.bincount(first)[first] > most, np.arange(len(first)), first)


def moved_on(old: Column, new: Column) -> bool:
    """Whether a column holds dates that are simply later, as those of new rows always are."""
    dated = old.kind == Kind.DATE and old.values.count() and new.values.count()
    return bool(dated and new.values.median() > old.values.quantile(_RECENT))


def paired(source: Any, target: Any) -> tuple[Sample, Sample]:
    """Read two frames, matching their columns by name; or two arrays, and bring them to scale.

    Raises:
        InputError: If the two do not hold the same kind of row, or either is too small to test.
    """
    if isinstance(source, Sample):
        return source, target
    if is_frame(source) != is_frame(target):
        raise InputError("Pass the old and the new rows alike: as two frames, or as two arrays.")
    if not is_frame(source):
        first, second = checked_samples(source, target)
        scaler = VectorScaler.fit(first)
        return Sample(scaler.encode(first)), Sample(scaler.encode(second))
    old = read_dataset(source, UNLABELLED)
    kinds = {c.name: str(c.order or c.kind) for c in old.columns if c.is_feature}
    if not kinds:
        raise InputError("The frame has no columns of numbers, categories, dates or text.")
    new = read_dataset(target, UNLABELLED, kinds=kinds, only_named=True)
    checked_samples(np.zeros(len(old)), np.zeros(len(new)))
    return paired_tables(old, new)


def paired_tables(
    old: Dataset, new: Dataset, without: Collection[str] = ()
) -> tuple[Sample, Sample]:
    """The feature columns of two tables in one order, with their categories numbered alike."""
    found = {name_key(c.name): c for c in new.columns} | {c.name: c for c in new.columns}
    ours, theirs = [], []
    for column in sorted(old.columns, key=lambda column: column.name.casefold()):
        if not column.is_feature or column.name in without:
            continue
        other = found.get(column.name) or found[name_key(column.name)]
        ours.append(as_spelt(column, old))
        if column.kind == Kind.CATEGORY:
            other = _renumbered(as_spelt(other, new), _codes_in(column, other), ours[-1].levels)
        theirs.append(replace(other, name=column.name))
    return Sample(columns=ours), Sample(columns=theirs)


def checked_labels(labels: Any, rows: int) -> np.ndarray:
    """One label for each row, none of them missing."""
    given = np.asarray(labels)
    if given.shape != (rows,) or pd.isna(given).any():
        raise InputError(f"Give one label for each of the {rows:,} old rows, none of them missing.")
    return given


def as_spelt(column: Column, dataset: Dataset) -> Column:
    """A column whose categories are named as its cells spell them."""
    if column.kind != Kind.CATEGORY:
        return column
    rows = np.zeros(len(column.levels) + 1, np.intp)  # one of each category, and a missing cell
    rows[column.values.fillna(-1).to_numpy(np.intp)] = np.arange(len(column.values))
    cells = dataset.cells[column.name].iloc[rows[:-1]]
    return replace(column, levels=[str(cell).strip() for cell in cells])


def _codes_in(like: Column, column: Column) -> Floats:
    """For each category of a column, its code in ``like``; NaN if it is not there."""
    each = replace(column, values=pd.Series(np.arange(len(column.levels), dtype=float)))
    return CategoryEncoder.fit(like).encode(each)[1][:, 0].astype(float)


def _renumbered(column: Column, codes: Floats, known: list[str]) -> Column:
    """With the given codes. Categories without one follow the ``known`` ones."""
    unseen = np.flatnonzero(np.isnan(codes))
    codes = np.append(codes, np.nan)
    codes[unseen] = len(known) + np.arange(len(unseen))
    values = pd.Series(codes[column.values.fillna(-1).to_numpy(np.intp)])
    return replace(column, values=values, levels=[*known, *(column.levels[at] for at in unseen)])
