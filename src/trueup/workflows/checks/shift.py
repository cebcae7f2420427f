"""The ``shift`` check: whether new or later rows differ from the data, and what that costs."""

from __future__ import annotations

from functools import reduce

from trueup.report import CheckResult, Status
from trueup.workflows.checks.shift_new import judge_new
from trueup.workflows.checks.shift_time import judge_time
from trueup.workflows.evidence import NEEDS_FEATURES, Evidence


def check_shift(evidence: Evidence) -> CheckResult:
    """Warn of a shift that matters; fail if it costs 5 points or the rows do not overlap."""
    given = {judge_new: evidence.has_new, judge_time: evidence.dataset.times is not None}
    if not any(given.values()):
        return CheckResult(Status.SKIPPED, "Needs --new or --time.")
    if evidence.dataset.modality is None:
        return CheckResult(Status.SKIPPED, NEEDS_FEATURES)
    return reduce(CheckResult.joined, (judge(evidence) for judge in given if given[judge]))
