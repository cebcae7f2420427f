"""The groups of a data set's rows."""

from __future__ import annotations

import pandas as pd

from trueup.bias.groups import Groups, read_groups
from trueup.data import Dataset, Kind


def group_columns(dataset: Dataset) -> list[Groups]:
    """Each ``--group`` column, read. One with a single group, or with too many, is refused."""
    return [group_column(dataset, name, cells) for name, cells in dataset.groups.items()]


def group_column(dataset: Dataset, name: str, cells: pd.Series) -> Groups:
    """Read cells as those of the data set's column: ``--kind category`` keeps numbers apart."""
    coded = any(c.name == name and c.kind == Kind.CATEGORY for c in dataset.columns)
    return read_groups(cells.rename(name), bands=not coded, decimal=dataset.decimal or ".")
