"""The file that ``trueup predict`` writes."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path

import pandas as pd

from trueup.data.files import write_atomically
from trueup.errors import InputError
from trueup.report.spreadsheet import safe_csv

_HEADER = b"row,prediction,confidence,prediction_set,ood,ood_score"


def require_predictions_file(path: Path) -> None:
    """Refuse to replace anything but earlier predictions."""
    if path.suffix.lower() in (".parquet", ".xlsx", ".json", ".jsonl", ".tsv"):
        raise InputError(f"Predictions are written as CSV. Name the file {path.stem}.csv.")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if file.readline(200).strip() not in (_HEADER, _HEADER + b",id"):
                raise InputError(
                    f"{path} does not hold earlier predictions, so it is left alone. Choose "
                    "another --out."
                )


def write_predictions(frame: pd.DataFrame, path: Path) -> None:
    """Write atomically, with each prediction set as a JSON list."""
    require_predictions_file(path)
    as_json = partial(json.dumps, ensure_ascii=False, default=str)
    sets = frame["prediction_set"].map(as_json, na_action="ignore")
    write_atomically(path, safe_csv(frame.assign(prediction_set=sets)).encode())
