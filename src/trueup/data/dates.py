"""Read dates in their common spellings, and refuse those that could be read two ways."""

from __future__ import annotations

import pandas as pd

from trueup.errors import InputError

_TIME = r"([ T,]+\d{1,2}:\d{2}.*)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*\.?"
_WEEKDAY = r"((?i:mon|tue|wed|thu|fri|sat|sun)[A-Za-z]*\.?,? )?"
_DAY = r"\d{1,2}(st|nd|rd|th)?"
_YEAR_FIRST = r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
_YEAR_LAST = r"\d{1,2}[-/]\d{1,2}[-/](\d{4}|\d{2})|\d{1,2}\.\d{1,2}\.\d{4}"
_NAMED = rf"{_DAY}[ -]?{_MONTH}[ ,-]*\d{{2,4}}|{_MONTH}[ -]{_DAY},?[ -]\d{{4}}"
_NO_DAY = rf"(19|20)\d\d(-(0[1-9]|1[0-2])|-?Q[1-4])|{_MONTH}[ -]\d{{4}}"
_ZONE = r" [A-Z]{3,4}$"  # such names are ambiguous, so the time is taken as it stands


def count_dates(text: pd.Series) -> int:
    """How many cells have the shape of a date."""
    shapes = f"{_WEEKDAY}({_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED}){_TIME}|{_NO_DAY}"
    return int(text.str.fullmatch(f"({shapes})").sum())


def parse_dates(text: pd.Series, *, day_first: bool = False) -> pd.Series:
    """Cells as days since 1970, NaN where one is no date."""
    days = as_days(pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True))
    rest = text[days.isna()].dropna().str.replace(_ZONE, "", regex=True)
    # After a year the month comes next, whatever the order of the other cells.
    for year_first, cells in rest.groupby(rest.str.match(r"\d{4}")):
        swap = day_first and not year_first
        dates = pd.to_datetime(cells, format="mixed", dayfirst=swap, errors="coerce", utc=True)
        days = days.fillna(as_days(dates))
    return days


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
