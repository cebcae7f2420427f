"""The ``leakage`` check: columns and probabilities that already know the label."""

from __future__ import annotations

from trueup.data import Kind
from trueup.errors import listed
from trueup.report import CheckResult, Status
from trueup.report.exhibits import Bars, Exhibit
from trueup.report.result import percent
from trueup.workflows.evidence import Evidence


def check_leakage(evidence: Evidence) -> CheckResult:
    """Fail on in-sample probabilities or a copy of the label; warn on a near copy."""
    dataset, giveaways = evidence.dataset, evidence.giveaways
    if giveaways is None and dataset.probs is None:
        needs = "a table's feature columns, embeddings or --probs"
        return CheckResult(
            Status.SKIPPED, f"Needs {needs if dataset.labels.counts.any() else 'labels'}."
        )
    giveaways = giveaways or {}
    ids = [
        column.name
        for column in dataset.columns
        if column.kind == Kind.ID and column.name in giveaways
    ]
    copies = [
        name
        for name, found in giveaways.items()
        if found.exact and found.discrete and name not in ids
    ]
    strong = [name for name in giveaways if name not in ids + copies]

    findings, actions = [], []
    if in_sample := evidence.in_sample:
        findings.append(
            f"The probabilities {'seem to' if in_sample.certain else 'may'} be in-sample: "
            f"{in_sample.reason}."
        )
        actions.append(
            "Make the probabilities again by cross-validation, so that no row is scored by a "
            "model that saw it."
        )
    if copies:
        findings.append(f"Leakage: {listed(copies)} gives the label away on every row.")
        actions.append(f"Remove {listed(copies)} before training: it restates the label.")
    if strong:
        best = max(giveaways[name].accuracy for name in strong)
        findings.append(
            f"Likely leakage: {listed(strong)} alone predicts up to {best:.1%} of the labels."
        )
        actions.append(
            f"Find out whether {listed(strong)} is known before the outcome is. If not, remove "
            "it and "
            "audit again with --ignore."
        )
    if evidence.left_out:
        findings.append(f"The other checks left out {listed(sorted(evidence.left_out))}.")
    if ids:
        findings.append(
            f"The id {listed(ids)} gives the label away, as when rows are sorted by class."
        )
        actions.append(
            f"Keep {listed(ids)} out of your model, as this audit did, and shuffle before "
            "splitting."
        )

    what = "feature column" if dataset.embeddings is None else "dimension of the embeddings"
    searched = [f"No single {what} gives the label away."] * (evidence.giveaways is not None)
    searched += ["Nothing shows the probabilities to be in-sample."] * (dataset.probs is not None)
    metrics = {
        "columns": {name: found.accuracy for name, found in giveaways.items()},
        "in_sample_probs": None if dataset.probs is None else bool(evidence.in_sample),
    }
    exhibits: list[Exhibit] = []
    if giveaways:
        blind = float(dataset.labels.counts.max() / dataset.labels.counts.sum())
        bars = [
            (name, found.accuracy, f"{found.accuracy:.1%}") for name, found in giveaways.items()
        ][:20]
        bars.append(("(the commonest class)", blind, percent(blind)))
        exhibits.append(Bars("Held-out accuracy from one column", bars, frozenset(giveaways)))
    status = (
        Status.FAIL
        if copies or (in_sample and in_sample.certain)
        else Status.WARN
        if findings
        else Status.PASS
    )
    return CheckResult(status, " ".join(findings or searched), metrics, actions, exhibits)
