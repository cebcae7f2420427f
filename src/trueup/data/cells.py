"""Cell text: tidy it, recognise blanks, and merge spellings of one value."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd

from trueup.numerics.arrays import Ints

BLANKS = frozenset(
    {"", "?", "nan", "n/a", "null", "<na>", "nat"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
BLANK_AMONG_NUMBERS = frozenset({"na", "none", "-", "--", ".", "missing", "unknown"})

_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d{1,3})?")
_MOST_LETTER_CODES = 10


def tidy(values: pd.Series) -> pd.Series:
    """Cells as stripped text in Unicode's compatibility form; an empty cell is missing."""
    text = values.astype("str")
    foreign = ~text.str.isascii() & text.notna()
    if foreign.any():
        text = text.mask(foreign, text[foreign].str.normalize("NFKC"))
    text = text.str.strip(" \t\r\n\0\ufeff\u200b")
    return text.mask(text == "")


def without_blanks(text: pd.Series, more: frozenset[str] = frozenset()) -> pd.Series:
    """Turn the usual ways of writing "no value" into missing cells."""
    return text.mask(text.str.lower().isin(BLANKS | more))


def name_key(name: object) -> str:
    """What column names are matched by: letter case and spacing do not count."""
    return " ".join(str(name).split()).casefold()


def spelling_key(text: str) -> str:
    """What two spellings of one value share: ``Cat``, ``cat.``; ``1``, ``1.0``."""
    key = name_key(text)
    key = key.removesuffix(".") or key
    return f"{Decimal(key).normalize():f}" if _NUMBER.fullmatch(key) else key


@dataclass(frozen=True)
class Levels:
    """The distinct values of a column.

    Attributes:
        codes: Per row, a position in ``names``, or -1 for a blank.
        keys: What the spellings of each value share.
        names: Each value in its commonest spelling.
        rows: For each value, the first row that spells it so.
        merged: For each value with several spellings, all of them as typed.
    """

    codes: Ints
    keys: list[str]
    names: list[str]
    rows: list[int]
    merged: dict[str, list[str]]


def merge_spellings(values: pd.Series, *, exact: bool = False) -> Levels:
    """Number the distinct values in an order that does not depend on how they are spelt."""
    typed_codes, typed = pd.factorize(values.astype("str"))
    distinct, first_row, counts = np.unique(typed_codes, return_index=True, return_counts=True)
    first_row, counts = first_row[distinct >= 0], counts[distinct >= 0]
    texts = tidy(pd.Series(typed, dtype="str"))
    if not exact:
        texts = without_blanks(texts, _blanks_beside(texts.dropna()))
    # In an alphabet, "a" and "A" are two classes; in a "y"/"N" column they are not.
    alphabet = texts[texts.str.len() == 1].str.lower().nunique() > _MOST_LETTER_CODES

    spellings: dict[str, list[int]] = defaultdict(list)
    for position, text in texts.dropna().items():
        keep = exact or (alphabet and len(text) == 1)
        spellings[text if keep else spelling_key(text)].append(int(position))  # type: ignore[call-overload]

    code_of_typed = np.full(len(typed) + 1, -1)  # the last entry answers for factorize's -1
    names, rows, merged, as_typed = [], [], {}, typed.tolist()
    for code, key in enumerate(sorted(spellings)):
        variants = spellings[key]
        code_of_typed[variants] = code
        commonest = max(variants, key=lambda position: counts[position])
        names.append(as_typed[commonest].strip())
        rows.append(int(first_row[commonest]))
        if len(variants) > 1:
            merged[names[-1]] = [as_typed[position] for position in variants]
    return Levels(code_of_typed[typed_codes], sorted(spellings), names, rows, merged)


def _blanks_beside(texts: pd.Series) -> frozenset[str]:
    """``NA`` is blank, except among other two-letter codes, where it may be a place."""
    others = texts[texts.str.lower() != "na"]
    return frozenset() if others.str.fullmatch("[A-Z]{2}").any() else frozenset({"na"})
