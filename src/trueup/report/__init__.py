"""Results, and their terminal, HTML, JSON, CSV and JUnit views."""

from trueup.report.report import Report
from trueup.report.result import CheckResult, Status

__all__ = ["CheckResult", "Report", "Status"]
