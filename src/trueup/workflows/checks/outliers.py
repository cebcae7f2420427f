"""The ``outliers`` check: rows that are far from all others."""

from __future__ import annotations

import numpy as np

from trueup.ood import find_outliers
from trueup.report import CheckResult, Status
from trueup.report.exhibits import Examples, Exhibit, Histogram
from trueup.report.result import count, percent
from trueup.workflows.checks.foreign_rows import judge_foreign_rows
from trueup.workflows.evidence import NEEDS_FEATURES, Evidence
from trueup.workflows.examples import example, shorten, strongest

_FEWEST_ROWS = 15
_FAILING_SHARE = 0.05


def check_outliers(evidence: Evidence) -> CheckResult:
    """Look within the data, and in any new rows."""
    if evidence.dataset.modality is None:
        return CheckResult(Status.SKIPPED, NEEDS_FEATURES)
    within = _judge_outliers(evidence)
    return within.joined(judge_foreign_rows(evidence)) if evidence.has_new else within


def _judge_outliers(evidence: Evidence) -> CheckResult:
    """Fail if 5% of the rows are outliers; warn if any is."""
    dataset = evidence.dataset
    if len(evidence.distinct) < _FEWEST_ROWS:
        columns = {"outlier": np.zeros(len(dataset), bool)}
        return CheckResult(
            Status.SKIPPED, f"Needs at least {_FEWEST_ROWS} distinct rows.", columns=columns
        )
    found = find_outliers(evidence.distinct_points, evidence.graph, seed=evidence.seed)
    scores = np.where(evidence.usable, found.scores[evidence.node], np.nan)
    # A row with a neighbourhood's worth of copies is not alone; the duplicates check reports it.
    company = np.bincount(evidence.duplicates)[evidence.duplicates]
    flagged = evidence.usable & found.flagged[evidence.node] & (company <= 10)

    total = int(flagged.sum())
    metrics = {"flagged": total, "neighbour_recall": evidence.graph.recall}
    shown = [
        example(dataset, row, score=f"{scores[row]:.1f}", odd=_odd_cells(evidence, row))
        for row in strongest(scores, flagged, 16)
    ]
    exhibits: list[Exhibit] = []
    summary, actions = "No row lies unusually far from the others.", []
    if total:
        summary = (
            f"{count(total, 'row')} ({percent(total / len(dataset))}) "
            f"{'lies' if total == 1 else 'lie'} far from all others."
        )
        actions = [
            f"Look at the {count(total, 'row')} with outlier in rows.csv. Mend or drop what is "
            "broken or "
            "foreign; keep what is rare but real."
        ]
        span = (-4.0, float(np.clip(4 * np.ceil(np.nanmax(scores) / 4), 4, 20)))
        exhibits = [
            Examples(
                "The farthest rows, with their distance in standard deviations",
                [shown],
                score_name="Score",
            ),
            Histogram.of("Rows by outlier score", scores, flagged, span),
        ]
    status = (
        Status.FAIL
        if total >= max(_FAILING_SHARE * len(dataset), 5)
        else Status.WARN
        if total
        else Status.PASS
    )
    return CheckResult(
        status, summary, metrics, actions, exhibits, {"outlier": flagged, "outlier_score": scores}
    )


def _odd_cells(evidence: Evidence, row: int) -> dict[str, str]:
    """The few cells of a table that account for most of a row's distance."""
    features = evidence.features
    if features.table is None:
        return {}
    around = features.points[evidence.neighbours(np.array([row]))[0, :10]]
    parts = np.bincount(features.table.owners, ((around - features.points[row]) ** 2).mean(axis=0))
    names = [column.name for column in features.featuriser.columns(evidence.dataset)]
    odd = [names[at] for at in np.argsort(-parts)[:3] if parts[at] >= parts.max() / 2]
    return {name: shorten(evidence.dataset.cells[name].iloc[row]) for name in odd}
