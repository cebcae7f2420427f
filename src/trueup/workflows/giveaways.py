"""Search a data set's columns for any that give the label away."""

from __future__ import annotations

import numpy as np
import pandas as pd

from trueup.data import Column, Dataset, Kind
from trueup.labels.leakage import Giveaway, column_giveaway
from trueup.numerics.arrays import Floats, Ints, sample_rows
from trueup.numerics.duplicates import identical_rows
from trueup.numerics.folds import assign_folds
from trueup.workflows.features import array_column

_MOST_CELLS = 150_000
_FEWEST_ROWS = 1_000
_FEWEST_GROUPS = 50


def find_giveaways(dataset: Dataset, seed: int) -> dict[str, Giveaway] | None:
    """The suspect columns by name, or None if the data set has no columns or labels.

    A table's features and ids are searched, and the columns of an array. Beside texts or images
    the other columns reach no model, so they cannot leak.
    """
    ids = [
        column
        for column in dataset.columns
        if column.kind == Kind.ID and dataset.modality == "table"
    ]
    width = (
        len(dataset.feature_columns) if dataset.embeddings is None else dataset.embeddings.shape[1]
    )
    if not width or np.count_nonzero(dataset.labels.counts) < 2:
        return None
    labelled = np.flatnonzero(dataset.labels.codes >= 0)
    most = max(_MOST_CELLS // width, _FEWEST_ROWS, 20 * len(dataset.labels.classes))
    rows = labelled[sample_rows(len(labelled), most, seed)]
    labels = dataset.labels.codes[rows]
    if dataset.embeddings is not None:
        features = {
            array_column(at): cells
            for at, cells in enumerate(dataset.embeddings[rows].T.astype(float))
        }
    else:
        features = {column.name: _ordered(column, rows) for column in dataset.feature_columns}

    groups = identical_rows(np.column_stack(list(features.values())))
    many = len(np.unique(groups)) >= _FEWEST_GROUPS
    halves = assign_folds(labels, groups if many else None, folds=2, seed=seed)

    def suspects(columns: dict[str, Floats]) -> dict[str, Giveaway]:
        found = {name: column_giveaway(cells, labels, halves) for name, cells in columns.items()}
        return {name: giveaway for name, giveaway in found.items() if giveaway.suspect}

    found = suspects(features)
    # Where several measurements separate the classes, the task is easy and nothing has leaked.
    measurements = [name for name, giveaway in found.items() if not giveaway.discrete]
    if len(measurements) > max(1, width / 2) or dataset.embeddings is not None:
        found = {name: giveaway for name, giveaway in found.items() if giveaway.discrete}
    return found | suspects({column.name: _ordered(column, rows) for column in ids})


def _ordered(column: Column, rows: Ints) -> Floats:
    """Cells as numbers that keep their order, so that neighbouring ids can be compared."""
    cells = column.values.iloc[rows]
    if (
        column.kind == Kind.TEXT
        or not (numbers := pd.to_numeric(cells, errors="coerce")).notna().any()
    ):
        return pd.factorize(cells.astype("str"), sort=True)[0].astype(float)
    return numbers.to_numpy(float, na_value=np.nan)
