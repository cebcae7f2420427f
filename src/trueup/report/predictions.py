"""The file that ``trueup predict`` writes."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

import pandas as pd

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
    sets = [
        json.dumps(labels, ensure_ascii=False, default=str) for labels in frame["prediction_set"]
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".trueup-") as staging:
        partial = Path(staging, path.name)
        partial.write_bytes(safe_csv(frame.assign(prediction_set=sets)).encode())
        partial.replace(path)
