"""The ``robustness`` check: a model's accuracy under attack, and signs of one in new rows."""

from __future__ import annotations

from trueup.report import CheckResult, Status
from trueup.workflows.attacking.verdict import judge_robustness
from trueup.workflows.checks.new_batch import judge_new_batch
from trueup.workflows.evidence import Evidence


def check_robustness(evidence: Evidence) -> CheckResult:
    """What ``trueup attack`` finds with its default options, and the test of the new batch."""
    if evidence.model is None:
        needs = "--model" if evidence.has_new else "--model, and --eps or --new"
        return CheckResult(Status.SKIPPED, f"Needs {needs}.")
    if evidence.threat is None and not evidence.has_new:
        return CheckResult(Status.SKIPPED, "Needs --eps or --new.")
    if not (evidence.codes >= 0).any():
        return CheckResult(Status.SKIPPED, "Needs labels.")
    if evidence.threat is None:
        return judge_new_batch(evidence)
    if not evidence.has_new:
        return judge_robustness(evidence.subject, evidence.threat)
    batch = judge_new_batch(evidence)  # first, so that a bad --new is refused before the attack
    return judge_robustness(evidence.subject, evidence.threat).joined(batch)
