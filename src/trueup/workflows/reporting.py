"""Put findings about a data set into a report."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from trueup.data import Dataset
from trueup.report import CheckResult, Report


def report_on(
    dataset: Dataset,
    results: dict[str, CheckResult],
    by_row: Mapping[str, Any],
    seed: int,
    **facts: Any,
) -> Report:
    """The ``by_row`` columns go between each row's label and id; ``facts`` add to the data's."""
    labels = dataset.labels
    first = {"row": np.arange(len(dataset)), "label": labels.decode(labels.codes)}
    ids = {} if dataset.ids is None else {"id": dataset.ids}
    usual = {
        "name": dataset.name,
        "rows": len(dataset),
        "classes": len(labels.classes),
        "features": dataset.modality,
        "encoder": None,
        "columns": {},
        "seed": int(seed),
    }
    return Report(results, pd.DataFrame({**first, **by_row, **ids}), usual | facts)
