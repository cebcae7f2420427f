"""The model card, in Markdown."""

from __future__ import annotations

import re
from collections.abc import Sequence

from trueup.errors import printable
from trueup.report.verification import Stage, Verification

_MOST_LISTED = 50


def model_card(
    source: str,
    inputs: str,
    columns: Sequence[str],
    classes: Sequence[object],
    checked: Verification,
    stages: Sequence[Stage] = (),
) -> str:
    """Say what a model takes and gives, how it was chosen, and where it stops."""
    facts = {
        "Trained on": f"{checked.rows:,} rows of {_text(source)}",
        "Model": checked.learner,
        "Input": _text(inputs),
        "Columns": _list(columns),
        "Left out, as they restate the label": _list(checked.left_out),
        "Classes": _list(classes),
    }
    lines = [
        "# Model card",
        "",
        *(f"- **{name}:** {value}" for name, value in facts.items() if value),
        "",
        *_section("Did it help?", checked.verdict, checked.table(), checked.method),
        *(line for s in stages for line in _section(s.title, s.verdict, s.table, s.method)),
        "## Limits",
        "",
        "- Scores, prediction sets and the false-alarm rate hold for data like the training data.",
        "- Calibration was measured before any refit, and coverage is an average over all classes.",
        "- No group, shift or attack was measured but those named above.",
        "- The folder holds encoded training rows, for its out-of-distribution score. Share it "
        "as you would the data.",
    ]
    return "\n".join(lines) + "\n"


def _section(title: str, verdict: str, table: list[list[str]], method: str) -> list[str]:
    ruled = [*table[:1], *[["---"] * len(header) for header in table[:1]], *table[1:]]
    grid = "\n".join(f"| {' | '.join(map(_text, line))} |" for line in ruled)
    return [f"{part}\n" for part in (f"## {title}", _text(verdict), grid, _text(method)) if part]


def _text(value: object) -> str:
    """Escaped, so that Markdown and HTML show it as it is."""
    return re.sub(r"([\\`*_\[\]<>|&#!~])", r"\\\1", printable(" ".join(str(value).split())))


def _list(values: Sequence[object]) -> str:
    more = f" and {len(values) - _MOST_LISTED:,} more" * (len(values) > _MOST_LISTED)
    return ", ".join(map(_text, values[:_MOST_LISTED])) + more
