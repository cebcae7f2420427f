"""The model card, in Markdown."""

from __future__ import annotations

import re
from collections.abc import Sequence

from trueup.errors import printable
from trueup.report.verification import Verification

_MOST_LISTED = 50


def model_card(
    source: str,
    inputs: str,
    columns: Sequence[str],
    classes: Sequence[object],
    checked: Verification,
) -> str:
    """Say what a model takes and gives, how it was chosen, and where it stops."""
    header, *trials = checked.table()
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
        "## Did it help?",
        "",
        checked.verdict,
        "",
        *(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *trials]),
        "",
        checked.method,
        "",
        "## Limits",
        "",
        "- Scores, prediction sets and the false-alarm rate hold for data like the training data.",
        "- Calibration was measured before any refit, and coverage is an average over all classes.",
        "- Fairness was not measured, nor robustness to any attack that is not named above.",
        "- The folder holds encoded training rows, for its out-of-distribution score. Share it "
        "as you would the data.",
    ]
    return "\n".join(lines) + "\n"


def _text(value: object) -> str:
    """Escaped, so that Markdown and HTML show it as it is."""
    return re.sub(r"([\\`*_\[\]<>|&#!~])", r"\\\1", printable(" ".join(str(value).split())))


def _list(values: Sequence[object]) -> str:
    more = f" and {len(values) - _MOST_LISTED:,} more" * (len(values) > _MOST_LISTED)
    return ", ".join(map(_text, values[:_MOST_LISTED])) + more
