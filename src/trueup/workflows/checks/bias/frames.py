"""A table's features as a frame that rules can be written about."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from trueup.data import Column, Dataset, Kind
from trueup.numerics.arrays import Ints
from trueup.workflows.evidence import Evidence
from trueup.workflows.examples import shorten


def feature_frame(evidence: Evidence, dataset: Dataset, rows: Ints) -> pd.DataFrame:
    """The numbers, dates and categories of the data or of ``--new``; none unless it is a table."""
    featuriser = evidence.features.featuriser
    pairs = zip(featuriser.columns(evidence.dataset), featuriser.columns(dataset), strict=True)
    return pd.DataFrame(
        {
            known.name: _values(column, known, evidence.dataset.cells[known.name], rows)
            for known, column in pairs
            if column.kind != Kind.TEXT
        },
        index=pd.RangeIndex(len(rows)),
    )


def _values(column: Column, known: Column, cells: pd.Series, rows: Ints) -> Any:
    """Categories are spelt as the data first spells them."""
    values = column.values.to_numpy()[rows]
    if column.kind != Kind.CATEGORY:
        return pd.to_datetime(values, unit="D") if column.kind == Kind.DATE else values
    first = known.values.dropna().drop_duplicates()
    spelt = {
        known.levels[int(code)]: cell for code, cell in zip(first, cells[first.index], strict=True)
    }
    codes, names = pd.factorize(pd.Index([shorten(spelt.get(key, key)) for key in column.levels]))
    return pd.Categorical.from_codes(
        np.append(codes, -1)[np.nan_to_num(values, nan=-1).astype(int)], names
    )
