"""The ``robustness`` check: how much accuracy a model keeps under attack."""

from __future__ import annotations

from trueup.report import CheckResult, Status
from trueup.workflows.attacking.verdict import judge_robustness
from trueup.workflows.evidence import Evidence


def check_robustness(evidence: Evidence) -> CheckResult:
    """What ``trueup attack`` finds with its default options."""
    if evidence.threat is None:
        needs = "--eps" if evidence.model is not None else "--model and --eps"
        return CheckResult(Status.SKIPPED, f"Needs {needs}.")
    if not (evidence.codes >= 0).any():
        return CheckResult(Status.SKIPPED, "Needs labels.")
    return judge_robustness(evidence.subject, evidence.threat)
