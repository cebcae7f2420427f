"""The lead of a report, shared by its views."""

from __future__ import annotations

from typing import Any

from trueup.report.result import CheckResult, Status, count

_FEATURES = {"table": "table", "text": "texts", "images": "images", "embeddings": "embeddings"}


def describe_data(data: dict[str, Any]) -> str:
    """One line on what was audited."""
    parts = [count(data["rows"], "row"), count(data["classes"], "class", "classes")]
    parts.append(_FEATURES.get(data["features"], "no features"))
    if data["encoder"]:
        parts[-1] += f" embedded with {data['encoder']}"
    return ", ".join(parts)


def headline(checks: dict[str, CheckResult]) -> str:
    """The verdict in one sentence."""
    statuses = [result.status for result in checks.values()]
    wording = {
        Status.ERROR: "could not run",
        Status.FAIL: "failed",
        Status.WARN: "warned",
        Status.PASS: "passed",
        Status.SKIPPED: "did not apply",
    }
    parts = [
        f"{statuses.count(status)} {words}"
        for status, words in wording.items()
        if status in statuses
    ]
    return f"Of {count(len(statuses), 'check')}, {', '.join(parts)}."


def next_steps(checks: dict[str, CheckResult]) -> list[tuple[str, Status, str]]:
    """Every action with its check and status, the most urgent first."""
    steps: dict[str, tuple[str, Status, str]] = {}
    for status in Status:
        for name, result in checks.items():
            for action in result.actions if result.status == status else []:
                steps.setdefault(action, (name, status, action))  # checks can share a remedy
    return list(steps.values())
