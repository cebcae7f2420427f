"""Read dates in their common spellings, and refuse those that could be read two ways."""

from __future__ import annotations

import pandas as pd

from trueup.errors import InputError

_TIME = r"([ T,]+\d{1,2}:\d{2}.*)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*\.?"
_YEAR_FIRST = r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
_YEAR_LAST = r"\d{1,2}[-/]\d{1,2}[-/](\d{4}|\d{2})|\d{1,2}\.\d{1,2}\.\d{4}"
_NAMED = rf"\d{{1,2}}[ -]{_MONTH}[ ,-]+\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}}"


def count_dates(text: pd.Series) -> int:
    """How many cells have the shape of a date."""
    return int(text.str.fullmatch(f"({_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED}){_TIME}").sum())


def parse_dates(text: pd.Series, *, day_first: bool = False) -> pd.Series:
    """Cells as days since 1970, NaN where one is no date."""
    dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    rest = text[dates.isna()].dropna()
    if len(rest):
        others = pd.to_datetime(rest, format="mixed", dayfirst=day_first, errors="coerce", utc=True)
        return as_days(dates).fillna(as_days(others))
    return as_days(dates)


def as_days(times: pd.Series) -> pd.Series:
    """Timestamps as days since 1970."""
    return (pd.to_datetime(times, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)


def day_comes_first(text: pd.Series, told: bool | None) -> bool | None:
    """The order that the dates show, or else the one ``told``; None if it does not matter."""
    text = text[text.str.fullmatch(f"({_YEAR_LAST}){_TIME}")].drop_duplicates()
    parts = text.str.extract(r"^(\d+)\D(\d+)").astype(int)
    day_first, month_first = (parts > 12).any()
    if day_first != month_first:
        return bool(day_first)
    if told is not None:
        return told
    unclear = text[(parts[0] != parts[1]) & (parts <= 12).all(axis=1)]
    if len(unclear) and (day_first or not unclear.str.match(r"\d+\.").all()):
        raise InputError(
            f"In column '{text.name}', the date '{unclear.iloc[0]}' could have the day or the "
            "month "
            f"first. Add --kind '{text.name}=date-dmy' or --kind '{text.name}=date-mdy'."
        )
    return True if len(unclear) else None  # dotted dates always start with the day
