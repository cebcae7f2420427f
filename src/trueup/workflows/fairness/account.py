"""The figures of a fairness stage, for people and for programs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from trueup.bias.groups import Groups
from trueup.bias.metrics import Gap, GroupMetrics, default_positive
from trueup.numerics.arrays import Ints
from trueup.workflows.examples import shorten

if TYPE_CHECKING:  # the audit uses this module too, and need not load the training code
    from trueup.workflows.fitting.stages import Groundwork

TITLE = "Does it serve the groups alike?"

_RATES = {
    "accuracy": "Accuracy",
    "selection_rate": "Selected",
    "true_positive_rate": "TPR",
    "false_positive_rate": "FPR",
}


def measure(
    groundwork: Groundwork, columns: list[Groups], rows: Ints, predicted: Ints
) -> list[GroupMetrics]:
    """The rates in each column's groups, for the predictions of some rows."""
    classes, labels = groundwork.evidence.dataset.labels.classes, groundwork.beliefs.labels[rows]
    positive = default_positive(classes)
    return [GroupMetrics(c.take(rows), classes, labels, predicted, positive) for c in columns]


def widest_gap(measured: list[GroupMetrics], criterion: str) -> Gap:
    """The gap of the column in which one is surest; or else widest, but for combinations."""
    gaps = [(m.gap(criterion, miss=0.05 / len(measured)), not m.groups.crossed) for m in measured]
    return max(gaps, key=lambda g: (g[0].low, g[1], np.nan_to_num(g[0].value, nan=-1)))[0]


def describe(gap: Gap) -> str:
    """In points, with the interval."""
    if np.isnan(gap.value):
        return "undefined"
    return (
        f"{100 * gap.value:.1f} points (95% interval {100 * gap.low:.1f} to {100 * gap.high:.1f})"
    )


def group_table(measured: dict[str, list[GroupMetrics]]) -> list[list[str]]:
    """A line for each group under each named model."""
    rates = rate_titles(next(iter(measured.values()))[0])
    table = [["Group", "Rows", "Model", *rates.values()]]
    for models in zip(*measured.values(), strict=True):
        groups = models[0].groups
        for at in np.flatnonzero(groups.sizes).tolist():
            head = [shorten(f"{groups.name}: {groups.names[at]}"), f"{groups.sizes[at]:,}"]
            for name, metrics in zip(measured, models, strict=True):
                table.append([*head, name, *(rate_cell(metrics, rate, at) for rate in rates)])
                head = ["", ""]
    return table


def figures(measured: list[GroupMetrics], prefix: str = "") -> dict[str, float | str]:
    """The headline figures that are defined."""
    found = {"accuracy": float(np.mean(measured[0].truth == measured[0].predicted))}
    for criterion in ("equalized-odds", "demographic-parity"):
        gap, key = widest_gap(measured, criterion), criterion.replace("-", "_") + "_gap"
        found |= {key: gap.value, f"{key}_low": gap.low, f"{key}_high": gap.high}
    return {prefix + key: float(value) for key, value in found.items() if not np.isnan(value)}


def rate_titles(metrics: GroupMetrics) -> dict[str, str]:
    """The rates that a table shows, and their headings: with many classes, accuracy alone."""
    return {"accuracy": "Accuracy"} if metrics.positive is None else _RATES


def rate_cell(metrics: GroupMetrics, rate: str, at: int) -> str:
    """One group's rate in percent, with its interval."""
    value, low, high = (
        100 * part[at, 0] for part in (metrics.rates(rate), *metrics.intervals(rate))
    )
    return "none" if np.isnan(value) else f"{value:.1f} ({low:.0f}-{high:.0f})"
