"""Number the groups that rows belong to."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from trueup.errors import InputError
from trueup.numerics.arrays import Ints


def group_codes(groups: Any, rows: int, labels: Ints | None = None) -> Ints:
    """Number groups from 0, in order of appearance. Missing values are a group of their own.

    Args:
        groups: A value of any kind for each row, or columns of them, whose combinations count.
        rows: How many rows there should be.
        labels: Class numbers, to divide each group by.

    >>> group_codes(["b", "a", "b", None], 4).tolist()
    [0, 1, 0, 2]
    """
    values = np.asarray(groups)
    if values.ndim not in (1, 2) or len(values) != rows:
        raise InputError(
            f"Give a group for each of the {rows:,} rows; the groups have shape {values.shape}."
        )
    codes = np.zeros(rows, np.int64) if labels is None else labels.astype(np.int64)
    for column in [values] if values.ndim == 1 else values.T:
        codes = pd.factorize(codes * rows + pd.factorize(column, use_na_sentinel=False)[0])[0]
    return codes
