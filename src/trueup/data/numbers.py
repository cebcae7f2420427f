"""Read numbers as people write them: ``1,234.5``, ``1.234,5``, ``(12)``, ``$3``, ``4 kg``."""

from __future__ import annotations

from collections.abc import Iterable

import pandas as pd

from trueup.errors import InputError

_STYLES = {
    ".": r"[+-]?((\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+)([eE][+-]?\d+)?",
    ",": r"[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][+-]?\d+)?",
}
_UNIT = r"^.*\d\s*(?P<unit>%|°?[A-Za-zμ/]{1,6}[23]?)$"
_REWRITES = [
    (r"\s*[$€£¥₹]\s*", ""),
    ("[\u2212\u2013]", "-"),
    (r"^\((.+)\)$", r"-\1"),
    (r"^(.+)-$", r"-\1"),
    ("[ '\u2019]([0-9]{3})", r"\1"),
]


def count_numbers(text: pd.Series) -> int:
    """How many cells read as numbers, under the decimal mark that fits best."""
    return max(_style_counts(_bare(text)).values())


def common_decimal_mark(columns: Iterable[pd.Series]) -> str | None:
    """The decimal mark that the columns show, if those that show one agree."""
    marks = {_evident_mark(_bare(text)) for text in columns} - {None}
    return marks.pop() if len(marks) == 1 else None


def parse_numbers(text: pd.Series, decimal: str | None = None) -> pd.Series:
    """Cells as floats, NaN where one is no number.

    Args:
        text: Tidied cells.
        decimal: The table's decimal mark, for columns such as ``1,234`` that fit either.
    """
    plain = _plain_floats(text) if decimal != "," else None
    if plain is not None:
        return plain
    bare = _bare(text)
    mark = _evident_mark(bare) or decimal
    with_comma = bare[bare.str.contains(",", regex=False) & bare.str.fullmatch(_STYLES["."])]
    if mark is None and len(with_comma):
        raise InputError(
            f"In column '{text.name}', the comma in '{with_comma.iloc[0]}' could mark decimals or "
            "thousands. Say which mark is the decimal one: --decimal , or --decimal ."
        )
    mark = mark or "."
    bare = bare.where(bare.str.fullmatch(_STYLES[mark]))
    return bare.str.replace("." if mark == "," else ",", "").str.replace(",", ".").astype("float64")


def _plain_floats(text: pd.Series) -> pd.Series | None:
    try:
        return text.astype("float64[pyarrow]").astype("float64")
    except ValueError:
        return None


def _bare(text: pd.Series) -> pd.Series:
    """Strip currency, a unit that the whole column shares, and spacing; move the sign forward."""
    if not text.str.contains(r"[^\d.,eE+-]|-$").any():
        return text
    units = text.dropna().head(200).str.extract(_UNIT)["unit"].value_counts()
    if len(units) == 1 and units.iloc[0] > min(text.count(), 200) / 2:
        text = text.str.removesuffix(str(units.index[0])).str.rstrip()
    for pattern, replacement in _REWRITES:
        text = text.str.replace(pattern, replacement, regex=True)
    return text


def _style_counts(bare: pd.Series) -> dict[str, int]:
    return {mark: int(bare.str.fullmatch(style).sum()) for mark, style in _STYLES.items()}


def _evident_mark(bare: pd.Series) -> str | None:
    counts = _style_counts(bare)
    best = max(counts, key=lambda mark: counts[mark])
    return best if counts["."] != counts[","] and counts[best] > bare.count() / 2 else None
