"""Apply labelling functions to the rows of a frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, TypeAlias

import pandas as pd

from trueup.data.layout import unique_names
from trueup.data.tables import Table, is_frame, table_from_frame
from trueup.data.vote_tables import as_numbered, wide_votes
from trueup.data.votes import Votes
from trueup.errors import InputError

Rule: TypeAlias = Callable[[Any], Any]


class _Row(SimpleNamespace):
    """Cells by key or attribute, as in a Series, at a fraction of its cost."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name] if name in vars(self) else self.__getattr__(name)

    def __setitem__(self, name: str, cell: Any) -> None:
        vars(self)[name] = cell

    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"there is no column named '{name}'")

    def get(self, name: str, default: Any = None) -> Any:
        return vars(self).get(name, default)


def apply_rules(rules: Iterable[Rule] | Mapping[str, Rule], frame: Any) -> Votes:
    """Call each labelling function on each row. Snorkel's functions work as they are.

    Args:
        rules: Functions from a row to a class, or to ``None`` or -1 to abstain. A row's cells are
            ``row.text`` or ``row["text"]``. A mapping names the functions.
        frame: A pandas or polars frame.

    Raises:
        InputError: If a function raises. It names the function and the row.

    Example:
        >>> def link(row):
        ...     return "spam" if "http" in row.text else None
        >>> rules = {"link": link, "short": lambda row: "ham" if len(row.text) < 5 else None}
        >>> apply_rules(rules, pd.DataFrame({"text": ["see http://a", "hi"]})).to_matrix().tolist()
        [[1, -1], [-1, 0]]
    """
    if not is_frame(frame):
        raise InputError("Labelling functions need a table to be applied to.")
    if not isinstance(rules, Mapping):
        rules = list(rules)
        names = [getattr(rule, "name", None) or getattr(rule, "__name__", "rule") for rule in rules]
        rules = dict(zip(unique_names(names), rules, strict=True))
    if not rules:
        raise InputError("Give at least one labelling function.")
    rows = [_Row(**cells) for cells in table_from_frame(frame).frame.to_dict("records")]  # type: ignore[arg-type]
    columns = {name: _apply(name, rule, rows) for name, rule in rules.items()}
    votes = as_numbered(wide_votes(Table(pd.DataFrame(columns))))
    return replace(votes, index=getattr(frame, "index", None))


def _apply(name: str, rule: Rule, rows: list[Any]) -> pd.Series:
    votes: list[Any] = []
    try:
        votes.extend(map(rule, rows))
    except Exception as error:
        raise InputError(
            f"The labelling function '{name}' failed on row {len(votes)}: "
            f"{type(error).__name__}: {error}"
        ) from error
    return pd.Series(votes)
