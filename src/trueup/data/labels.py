"""Turn a column of labels into class numbers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from trueup.data import limits
from trueup.data.cells import merge_spellings, spelling_key
from trueup.errors import InputError
from trueup.numerics.arrays import Ints


@dataclass(frozen=True)
class Labels:
    """The labels of a data set.

    Attributes:
        codes: Per row, a position in ``classes``, or -1 if the row has no label.
        classes: The distinct labels, sorted, as they were typed.
        merged: For each class with several spellings, all of them.
    """

    codes: Ints
    classes: list[Any]
    merged: dict[str, list[str]] = field(default_factory=dict)

    @property
    def counts(self) -> Ints:
        """The number of rows of each class."""
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.classes))

    def decode(self, codes: Ints) -> pd.Series:
        """Class numbers back as labels; -1 becomes a missing value."""
        classes = pd.Series(self.classes)
        if (codes < 0).any() and classes.dtype.kind in "ib":
            classes = classes.convert_dtypes()
        return classes.reindex(codes).reset_index(drop=True)

    def with_classes(self, classes: list[Any]) -> Labels:
        """The same labels, numbered among a longer list of classes, which is sorted."""
        classes = _sorted(classes)
        position = {label: code for code, label in enumerate(classes)}
        renumber = np.array([*(position[label] for label in self.classes), -1])
        return replace(self, codes=renumber[self.codes], classes=classes)


def no_labels(rows: int) -> Labels:
    """The labels of data that has none."""
    return Labels(np.full(rows, -1), [])


def read_labels(values: pd.Series, *, from_text: bool = False, exact: bool = False) -> Labels:
    """Number the classes, merging spellings of one label unless ``exact``.

    Args:
        values: One label a row.
        from_text: The cells come from a text file, so whole numbers become integers.
        exact: Keep ``Cat`` and ``cat`` apart, and words such as ``null`` as classes.
    """
    labels = number_labels(values, from_text=from_text, exact=exact)
    _require_classes(
        labels, "The labels" if values.name is None else f"The labels in '{values.name}'"
    )
    return labels


def number_labels(values: pd.Series, *, from_text: bool = False, exact: bool = False) -> Labels:
    """As :func:`read_labels`, for a few labels that need not show two classes."""
    if values.dtype == object and values.map(lambda cell: np.ndim(cell) > 0).any():
        raise InputError("The labels are lists. trueup needs exactly one class for each row.")
    if infer_dtype(values) == "bytes":
        values = pd.Series([cell.decode() for cell in values], name=values.name)
    levels = merge_spellings(values, exact=exact)
    classes = [
        name if isinstance(cell, str) else np.asarray(cell).item()
        for name, cell in zip(levels.names, values.iloc[levels.rows], strict=True)
    ]
    if from_text and not exact and all(_is_integer(name) for name in levels.names):
        classes = [int(spelling_key(name)) for name in levels.names]
    return Labels(levels.codes, classes, levels.merged).with_classes(classes)


def class_positions(labels: Iterable[Any], classes: Sequence[Any]) -> Ints:
    """The position in ``classes`` of each label, however it is spelt; -1 if it has none."""
    known = {spelling_key(str(name)): code for code, name in enumerate(classes)}
    known |= {str(name): code for code, name in enumerate(classes)}
    return np.array([known.get(str(n), known.get(spelling_key(str(n)), -1)) for n in labels], int)


def _is_integer(text: str) -> bool:
    key = spelling_key(text)
    return key.removeprefix("-").isdecimal() and str(int(key)) == key


def _sorted(classes: list[Any]) -> list[Any]:
    return sorted(classes, key=str if len({type(label) for label in classes}) > 1 else None)


def _require_classes(labels: Labels, subject: str) -> None:
    counts = labels.counts
    if not len(counts):
        raise InputError(f"{subject} are all empty.")
    if len(counts) == 1:
        raise InputError(
            f"{subject} have only one class, '{labels.classes[0]}'. At least two are needed."
        )
    if len(counts) > max(20, counts.sum() / 2):
        raise InputError(
            f"{subject} have {len(counts):,} different values in {counts.sum():,} rows, like an "
            "id or "
            "a measurement. trueup audits classification data: name a column of classes."
        )
    limits.within(len(counts), limits.CLASSES, "classes")
