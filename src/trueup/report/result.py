"""What a check finds."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from trueup.errors import InputError
from trueup.report.exhibits import Exhibit


class Status(StrEnum):
    """How a check ended, from the most to the least urgent."""

    ERROR = "error"
    """It could not run. This says nothing about the data."""
    FAIL = "fail"
    WARN = "warn"
    PASS = "pass"
    SKIPPED = "skipped"
    """It does not apply without an input that was not given."""


@dataclass(frozen=True)
class CheckResult:
    """One check's finding.

    Attributes:
        status: Compares equal to its name, as in ``status == "pass"``.
        summary: What was found, in a sentence or two.
        metrics: The figures, as JSON values; ``None`` where one is undefined.
        actions: What to do about it.
        exhibits: The evidence, for the HTML page.
        columns: What the check adds to ``Report.rows``.
    """

    status: Status
    summary: str
    metrics: dict[str, Any] = field(default_factory=dict)
    actions: list[str] = field(default_factory=list)
    exhibits: list[Exhibit] = field(default_factory=list, repr=False)
    columns: dict[str, Any] = field(default_factory=dict, repr=False)

    def joined(self, other: CheckResult) -> CheckResult:
        """With another finding of the same check, under the more urgent status."""
        return CheckResult(
            min(self.status, other.status, key=list(Status).index),
            f"{self.summary} {other.summary}",
            self.metrics | other.metrics,
            self.actions + other.actions,
            self.exhibits + other.exhibits,
            self.columns | other.columns,
        )

    def trips(self, gate: str | None) -> bool:
        """Whether this finding stops a ``--fail-on`` gate of ``"warn"`` or ``"fail"``."""
        if gate not in (None, "warn", "fail"):
            raise InputError(f"fail_on must be 'warn' or 'fail', not '{gate}'.")
        return gate is not None and self.status in (Status.FAIL, gate)


def count(number: Any, noun: str, plural: str | None = None) -> str:
    """``1 row``, ``1,200 rows``."""
    return f"{int(number):,} {noun if number == 1 else plural or noun + 's'}"


def percent(share: Any) -> str:
    """A share to the precision that matters, never rounding a small one to zero."""
    return (
        "<0.1%"
        if 0 < share < 0.0005
        else f"{share:.0%}"
        if share >= 0.1 or not share
        else f"{share:.1%}"
    )
