"""The checks of an audit. Each is a function from the shared evidence to a result."""

from collections.abc import Callable

from trueup.report import CheckResult
from trueup.workflows.checks.balance import check_balance
from trueup.workflows.checks.bias import check_bias
from trueup.workflows.checks.calibration import check_calibration
from trueup.workflows.checks.duplicates import check_duplicates
from trueup.workflows.checks.labels import check_labels
from trueup.workflows.checks.leakage import check_leakage
from trueup.workflows.checks.outliers import check_outliers
from trueup.workflows.checks.robustness import check_robustness
from trueup.workflows.checks.schema import check_schema
from trueup.workflows.checks.shift import check_shift
from trueup.workflows.checks.votes import check_votes
from trueup.workflows.evidence import Evidence

CHECKS: dict[str, Callable[[Evidence], CheckResult]] = {
    "leakage": check_leakage,
    "votes": check_votes,
    "labels": check_labels,
    "duplicates": check_duplicates,
    "outliers": check_outliers,
    "balance": check_balance,
    "schema": check_schema,
    "shift": check_shift,
    "bias": check_bias,
    "calibration": check_calibration,
    "robustness": check_robustness,
}
"""In the order of the report. Leakage comes first because it undermines the other findings."""

READERS = {
    "--model": ("robustness", "bias", "calibration", "shift"),
    "--new": ("shift", "outliers", "bias", "robustness"),
    "--group": ("bias", "calibration"),
    "--time": ("shift", "bias"),
}
"""The checks that make use of each option."""
