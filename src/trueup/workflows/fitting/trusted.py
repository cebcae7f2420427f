"""Join a small trusted set to the data, and read a mask of possible flips."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import vstack

from trueup.data import Dataset, Labels
from trueup.data.images import Images
from trueup.data.labels import class_positions
from trueup.data.matrices import read_matrix
from trueup.data.tables import read_table
from trueup.errors import InputError, listed
from trueup.numerics.arrays import Floats, Ints
from trueup.workflows.features import Encoded, Features


def class_numbers(labels: list[Any], classes: list[Any], source: str) -> Ints:
    """The position in ``classes`` of each of another file's labels, however it is spelt."""
    codes = class_positions(labels, classes)
    if strangers := [label for label, code in zip(labels, codes, strict=True) if code < 0]:
        raise InputError(f"{source} has classes that the data lacks: {listed(strangers)}.")
    return codes


def with_trusted_rows(features: Features, trusted: Encoded) -> Features:
    """The features with the trusted rows after them, and labels to match."""
    first, second = features.dataset, trusted.dataset
    renumber = np.append(class_numbers(second.labels.classes, first.labels.classes, "--clean"), -1)
    labels = Labels(
        np.concatenate([first.labels.codes, renumber[second.labels.codes]]), first.labels.classes
    )
    unknown = pd.Series([None] * len(second))
    groups = {
        name: pd.concat([cells, second.groups.get(name, unknown)], ignore_index=True).rename(name)
        for name, cells in first.groups.items()
    }
    dataset = Dataset(first.name, labels, groups=groups)
    if first.texts is not None and second.texts is not None:
        dataset = replace(dataset, texts=pd.concat([first.texts, second.texts], ignore_index=True))
    if first.images is not None and second.images is not None:
        dataset = replace(dataset, images=Images([*first.images.sources, *second.images.sources]))
    points, table = np.concatenate([features.points, trusted.points]), features.table
    if table is not None and trusted.table is not None:
        table = replace(
            table, points=points, cells=np.concatenate([table.cells, trusted.table.cells])
        )
    phrases = (
        None if trusted.phrases is None else vstack([features.phrases, trusted.phrases], "csr")
    )
    return replace(features, dataset=dataset, points=points, table=table, phrases=phrases)


def read_mask(source: Any, classes: list[Any]) -> Floats:
    """A (true, given) matrix of 0 and 1. A table's rows are named, or ordered as its columns."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() not in (
        ".npy",
        ".npz",
    ):
        source = read_table(Path(source)).frame
        if source.shape[1] == len(classes) + 1:
            source = source.set_index(source.columns[0])
    mask, names = read_matrix(source, len(classes), "mask's values")
    if mask.shape[1] != len(classes) or not np.isin(mask, (0, 1)).all():
        raise InputError(f"The mask must be {len(classes)} by {len(classes)}, of 0 and 1.")
    if names is None:
        return mask
    named_rows = isinstance(source, pd.DataFrame) and not isinstance(source.index, pd.RangeIndex)
    rows, columns = (
        np.argsort(class_numbers(order, classes, "The mask"))
        for order in (list(source.index) if named_rows else names, names)
    )
    return mask[np.ix_(rows, columns)]
