"""The errors that trueup raises on purpose."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class InputError(ValueError):
    """The user's data or options cannot be used. The message names the cause and the fix."""


class TrainingError(RuntimeError):
    """Training went wrong, as when the loss stops being a number."""


class MissingExtraError(ImportError):
    """A feature needs an optional dependency that is not installed."""

    def __init__(self, purpose: str, extra: str, otherwise: str = "") -> None:
        super().__init__(
            f"{purpose} needs the '{extra}' extra. "
            f"In your clone of trueup, run: pip install '.[{extra}]' {otherwise}".rstrip()
        )


def unknown_name(what: str, name: object, choices: Iterable[str]) -> InputError:
    """Build the error for a misspelt name, with the nearest choice if one is close."""
    known = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(str(name).casefold(), known, n=1)
    hint = (
        f"Did you mean '{known[close[0]]}'?"
        if close
        else f"Choose from: {listed(known.values(), 20)}."
    )
    return InputError(f"There is no {what} named '{name}'. {hint}")


def listed(items: Iterable[object], most: int = 5) -> str:
    """Quote the first few items for a message, and count the rest."""
    items = list(items)
    shown = ", ".join(f"'{item}'" for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def printable(text: str) -> str:
    """Show control characters as escapes, so that terminals and XML parsers take them as text."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def require_deep(purpose: str, otherwise: str = "") -> None:
    """Raise unless the ``deep`` extra is installed. This imports none of it."""
    if not all(map(find_spec, ("torch", "transformers"))):
        raise MissingExtraError(purpose, "deep", otherwise)
