"""The largest inputs that trueup accepts."""

from __future__ import annotations

from trueup.errors import InputError

ROWS = 5_000_000
CLASSES = 10_000
TABLE_FILE_BYTES = 2_000_000_000
MODEL_CELLS = 300_000_000
"""Rows times classes, where trueup trains the model. Given probabilities have no such limit."""


def within(amount: int, limit: int, what: str, advice: str = "Audit a sample of it.") -> None:
    """Refuse input whose ``amount`` of ``what`` is over the limit."""
    if amount > limit:
        raise InputError(f"The data has {amount:,} {what}; the limit is {limit:,}. {advice}")
