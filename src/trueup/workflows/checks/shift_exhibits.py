"""Part of the ``shift`` check: the evidence behind its finding on ``--new``."""

from __future__ import annotations

import numpy as np

from trueup.data import Dataset
from trueup.numerics.arrays import Floats, Ints
from trueup.report.exhibits import Bars, Examples, Exhibit, Listing
from trueup.report.result import percent
from trueup.shift import ColumnDrift, Diagnosis, Shift
from trueup.workflows.checks.shift_cost import Cost
from trueup.workflows.evidence import Evidence
from trueup.workflows.examples import class_name, example, shorten

_MOST_LINES = 12
_MOST_EXAMPLES = 8


def exhibits_of(
    evidence: Evidence,
    shift: Shift,
    found: Diagnosis | None,
    cost: Cost | None,
    ours: Ints,
    theirs: Ints,
) -> list[Exhibit]:
    """The columns, class shares and rows behind a shift, and the terms of the bound on its cost."""
    exhibits: list[Exhibit] = [column_listing(shift.columns)] * bool(shift.columns)
    if not shift.matters:
        return exhibits
    if found is not None:
        exhibits.append(_shares(found, evidence.dataset))
    dataset = evidence.dataset
    shown = dataset.texts is not None or dataset.images is not None or len(dataset.columns) > 0
    if shown and (found is None or found.kind != "label"):
        seen = shift.separation
        exhibits += [
            _examples("New rows that are least like the data", evidence.new, theirs, seen.target),
            _examples("Rows of the data that are least like the new", dataset, ours, -seen.source),
        ]
    if found is not None and cost is not None:
        exhibits.append(_bound(found, cost))
    return exhibits


def column_listing(columns: list[ColumnDrift], title: str = "How far each column moved") -> Listing:
    """The columns that moved most."""
    lines = [
        [
            shorten(column.name),
            f"{column.distance:.2f}",
            "yes" if column.drifted else "later" if column.later else "no",
            shorten(column.change, 160),
        ]
        for column in columns[:_MOST_LINES]
    ]
    title += f" ({len(lines)} of {len(columns):,})" * (len(lines) < len(columns))
    return Listing(title, ["Column", "Distance", "Drifted", "Change"], lines)


def _shares(found: Diagnosis, dataset: Dataset) -> Bars:
    old, new = found.source_priors, found.target_priors
    bars = [
        (
            class_name(dataset, found.classes[at]),
            new[at],
            f"{percent(new[at])}, from {percent(old[at])}",
        )
        for at in np.argsort(-np.abs(new - old), kind="stable")[:_MOST_LINES]
    ]
    how = "Estimated" if found.kind == "label" else "Predicted"
    return Bars(f"{how} class shares of the new rows", bars)


def _examples(title: str, dataset: Dataset, rows: Ints, scores: Floats) -> Examples:
    strongest = rows[np.argsort(-scores, kind="stable")[:_MOST_EXAMPLES]]
    return Examples(title, [[example(dataset, row) for row in strongest]])


def _bound(found: Diagnosis, cost: Cost) -> Listing:
    seen, weights = found.shift.separation, found.weights
    worth = (
        "No weights can make the old rows stand for the new."
        if weights is None
        else f"Weighted, the old rows are worth {percent(found.effective_share)} of their number."
    )
    lines = [
        ["Error on the data", f"{1 - cost.before.mean():.3f}", f"Of {cost.model}."],
        [
            "Half the divergence",
            f"{seen.gap.size:.3f}",
            f"From a proxy A-distance of {seen.proxy_a_distance:.2f}. A stronger classifier of new "
            "against old rows could find more.",
        ],
        [
            "Error of the best model of both",
            "unknown",
            "It takes labels of the new rows, so the other two terms guarantee nothing.",
        ],
        ["Overlap (not a term)", percent(seen.overlap), worth],
    ]
    title = "Ben-David's bound: the error on new rows is at most the sum of three terms"
    return Listing(title, ["Term", "Value", "Note"], lines)
