"""The result of an audit."""

from __future__ import annotations

import html
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from trueup.report.folder import write_report_folder
from trueup.report.junit import junit_xml
from trueup.report.page import html_page
from trueup.report.result import CheckResult, Status
from trueup.report.spreadsheet import safe_csv
from trueup.report.terminal import plain_summary

SCHEMA_VERSION = 1


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """Findings about a data set. Printing it gives the summary; a notebook shows the page.

    Attributes:
        checks: Each check's result, by name.
        rows: One line for each input row, in order, as in ``rows.csv``.
        data: What was audited, as under ``data`` in ``report.json``.
    """

    checks: dict[str, CheckResult]
    rows: pd.DataFrame
    data: dict[str, Any]

    def exit_code(self, fail_on: str | None = None) -> int:
        """3 if a check could not run, 1 if one trips the gate ``fail_on``, else 0."""
        results = self.checks.values()
        if any(result.status == Status.ERROR for result in results):
            return 3
        return int(any(result.trips(fail_on) for result in results))

    def to_dict(self) -> dict[str, Any]:
        """The findings as ``report.json`` has them."""
        checks = {
            name: {
                "status": str(r.status),
                "summary": r.summary,
                "metrics": r.metrics,
                "actions": r.actions,
            }
            for name, r in self.checks.items()
        }
        return {"schema_version": SCHEMA_VERSION, "data": self.data, "checks": checks}

    def to_html(self) -> str:
        """One page that needs no network and no script."""
        return html_page(self.data, self.checks)

    def save(self, folder: str | os.PathLike[str], *, fail_on: str = "fail") -> None:
        """Write ``report.html``, ``report.json``, ``rows.csv`` and ``junit.xml``.

        An earlier report in the folder is replaced. No other file is, nor one that was edited.

        Args:
            folder: Where to write; it is created if need be.
            fail_on: The mildest status that ``junit.xml`` counts as a failure.
        """
        files = {
            "report.html": self.to_html(),
            "rows.csv": safe_csv(self.rows),
            "junit.xml": junit_xml(self.data["name"], self.checks, fail_on),
        }
        write_report_folder(Path(folder), self.to_dict(), files)

    def __repr__(self) -> str:
        return plain_summary(self.data, self.checks)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        return (
            '<iframe title="trueup report" sandbox style="width:100%;height:80vh;border:0" '
            f'srcdoc="{html.escape(html_page(self.data, self.checks, embedded=True))}"></iframe>'
        )
