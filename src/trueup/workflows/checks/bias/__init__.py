"""The ``bias`` check: whom the model fails, and whom the data leave out."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from trueup.report import CheckResult, Status
from trueup.workflows.checks.bias.groups import judge_groups
from trueup.workflows.checks.bias.predictions import predictions_of
from trueup.workflows.checks.bias.selection import judge_selection
from trueup.workflows.checks.bias.slices import judge_slices
from trueup.workflows.checks.bias.staleness import judge_staleness
from trueup.workflows.evidence import Evidence
from trueup.workflows.fairness.columns import group_columns


def check_bias(evidence: Evidence) -> CheckResult:
    """Look for weak slices; with their options, also at groups, new data and age."""
    dataset = evidence.dataset
    columns = group_columns(dataset)
    if not (evidence.codes >= 0).any():
        return CheckResult(Status.SKIPPED, "Needs labels.")
    if (judged := predictions_of(evidence)) is None:
        return CheckResult(
            Status.SKIPPED, "Needs --probs, --model, or features and enough rows of two classes."
        )
    parts = [
        *judge_groups(evidence, judged, columns),
        judge_slices(evidence, judged),
        judge_selection(evidence, judged) if evidence.has_new else None,
        None if dataset.times is None else judge_staleness(evidence, judged, dataset.times),
    ]
    urgency = list(Status).index
    found = sorted(filter(None, parts), key=lambda part: urgency(part.status))
    if not found:
        return CheckResult(Status.SKIPPED, "Needs --group, or features and more rows.")
    result = reduce(CheckResult.joined, found)
    groups = {
        name: value for part in found for name, value in part.metrics.get("groups", {}).items()
    }
    metrics = {"predictions": judged.source, "accuracy": float(judged.right.mean())}
    return replace(
        result,
        summary=" ".join(f"{result.summary} {judged.caveat}".split()),
        metrics=metrics | result.metrics | {"groups": groups},
    )
