"""CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import pandas as pd
from pandas.api.types import is_numeric_dtype

_FORMULA = r"(?s)\s*[=+\-@].+"
_NUMBER = r"[+-]\d*\.?\d+"


def safe_csv(frame: pd.DataFrame) -> str:
    """The frame as CSV, with an apostrophe before any text that would be run as a formula."""
    texts = {
        name: frame[name].astype("str")
        for name in frame.columns
        if not is_numeric_dtype(frame[name])
    }
    guarded = {
        name: text.mask(text.str.fullmatch(_FORMULA) & ~text.str.fullmatch(_NUMBER), "'" + text)
        for name, text in texts.items()
    }
    return frame.assign(**guarded).to_csv(index=False, lineterminator="\r\n")
