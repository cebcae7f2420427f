"""The summary for a terminal."""

from __future__ import annotations

import io
from collections import defaultdict
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from trueup.errors import listed, printable
from trueup.report.overview import describe_data, headline, next_steps
from trueup.report.result import CheckResult, Status

_STYLES = {
    Status.ERROR: "bold magenta",
    Status.FAIL: "bold red",
    Status.WARN: "bold yellow",
    Status.PASS: "bold green",
    Status.SKIPPED: "dim",
}


def summary(data: dict[str, Any], checks: dict[str, CheckResult]) -> RenderableType:
    """What to do next, then each check's finding, then how the columns were read."""
    parts: list[RenderableType] = [
        Text.assemble(_text(data["name"], "bold"), _text(f": {describe_data(data)}")),
        _text(headline(checks)),
    ]
    steps = [
        [_text(f"{n}.", _STYLES[s]), _text(action)]
        for n, (_, s, action) in enumerate(next_steps(checks), 1)
    ]
    findings = [
        [_text(r.status, _STYLES[r.status]), _text(name), _text(r.summary)]
        for name, r in checks.items()
    ]
    kinds = defaultdict(list)
    for name, kind in data["columns"].items():
        kinds[kind].append(name)
    sections = {
        "What to do next": steps or [[_text("These checks found nothing that needs doing.")]],
        "Findings": findings,
        "Columns (change one with --kind NAME=KIND)": [
            [_text(k), _text(listed(v, 12))] for k, v in kinds.items()
        ],
    }
    for title, lines in sections.items():
        if lines:
            parts += [_text(f"\n{title}", "bold"), _grid(lines)]
    return Group(*parts)


def plain_summary(data: dict[str, Any], checks: dict[str, CheckResult]) -> str:
    """The summary as uncoloured text."""
    buffer = io.StringIO()
    Console(file=buffer, width=100, force_terminal=False, force_jupyter=False).print(
        summary(data, checks)
    )
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _grid(lines: list[list[Text]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    for _ in lines[0][:-1]:
        grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for line in lines:
        grid.add_row(*line)
    return grid


def _text(content: str, style: str = "") -> Text:
    """Text that neither Rich nor the terminal reads as formatting."""
    return Text(printable(content), style)
