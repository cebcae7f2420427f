"""Part of the ``shift`` check: later rows of the data beside its earliest."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from trueup.errors import listed
from trueup.numerics.intervals import share_interval
from trueup.numerics.two_sample import FEWEST_ROWS
from trueup.report import CheckResult, Status
from trueup.report.exhibits import Curve, Exhibit, Listing
from trueup.report.result import count
from trueup.shift import Period, drift_over_time
from trueup.shift.detection import ENOUGH_ROWS
from trueup.shift.timeline import split_in_time
from trueup.workflows.adapting.samples import old_alone, old_rows
from trueup.workflows.checks.shift_cost import FAILING_LOSS
from trueup.workflows.checks.shift_exhibits import column_listing
from trueup.workflows.evidence import Evidence


def judge_time(evidence: Evidence) -> CheckResult:
    """Warn if a period drifted from the first; fail if a model of the first loses 5 points."""
    assert evidence.dataset.times is not None
    rows, labelled = old_rows(evidence)
    times = evidence.dataset.times.iloc[rows]
    if len(split_in_time(times)) < 2:
        return CheckResult(
            Status.WARN,
            f"Drift over time was not tested: '{times.name}' does not make two periods of "
            f"{FEWEST_ROWS} rows.",
            {"drifted_over_time": None},
            ["Give more rows, or a column with more distinct times."],
        )
    labels = evidence.codes[rows] if labelled else None
    periods = drift_over_time(old_alone(evidence).take(rows), times, labels, seed=evidence.seed)
    drifted = [period for period in periods if period.drifted]
    few = min(len(period.rows) for period in periods) < ENOUGH_ROWS
    span = f"{_shown(periods[0].start)} to {_shown(periods[-1].end)}"
    summary, actions = f"No drift was found over {len(periods)} periods from {span}.", []
    if drifted:
        summary = (
            f"The rows drift over time, from the period that starts at {_shown(drifted[0].start)}. "
            f"In the last such period, {_changes(drifted[-1], periods[0])}."
        )
        actions.append(
            "Judge models on the latest rows, since a random split will flatter them, and retrain "
            "as new ones arrive."
        )
    elif few:
        summary += " They have too few rows to rule it out."
        actions.append(f"Give at least {ENOUGH_ROWS} rows for each period.")
    if undated := int(times.isna().sum()):
        summary += f" Left out {count(undated, 'row')} whose time is empty or unreadable."
        if undated > len(times) / 10:
            actions.append(f"Mend the times in '{times.name}': the rows without one may drift too.")

    losses = (_accuracy(periods[0]) - _accuracy(p) for p in periods if p.accuracy_fell)
    failed = max(losses, default=0) >= FAILING_LOSS
    metrics = {
        "drifted_over_time": None if few and not drifted else bool(drifted),
        "periods": [_metrics(period) for period in periods],
    }
    status = Status.FAIL if failed else Status.WARN if actions else Status.PASS
    return CheckResult(status, summary, metrics, actions, _exhibits(periods, drifted))


def _shown(time: Any) -> str:
    if not isinstance(time, pd.Timestamp):
        return f"{time:.10g}"
    return f"{time:%Y-%m-%d}" if time == time.normalize() else f"{time:%Y-%m-%d %H:%M}"


def _accuracy(period: Period) -> float:
    return np.nan if period.hits is None else float(period.hits.mean())


def _changes(period: Period, first: Period) -> str:
    changes = []
    if (shift := period.shift) and shift.matters:
        columns = f", most in {listed(shift.drifted, 3)}" * bool(shift.drifted)
        changes.append(f"the features differ{columns} (distance {shift.distance:.2f})")
    if period.shares_moved:
        changes.append("the class shares differ")
    if period.accuracy_fell:
        changes.append(
            f"a model of the first period falls from {_accuracy(first):.1%} to "
            f"{_accuracy(period):.1%}"
        )
    return "; ".join(changes)


def _metrics(period: Period) -> dict[str, Any]:
    return {
        "start": _shown(period.start),
        "end": _shown(period.end),
        "rows": len(period.rows),
        "drifted": period.drifted,
        "distance": period.shift.distance if period.shift else None,
        "drifted_columns": period.shift.drifted if period.shift else [],
        "accuracy": None if period.hits is None else _accuracy(period),
    }


def _exhibits(periods: list[Period], drifted: list[Period]) -> list[Exhibit]:
    lines = [
        [
            str(at),
            f"{_shown(period.start)} to {_shown(period.end)}",
            f"{len(period.rows):,}",
            f"{period.shift.distance:.2f}" if period.shift else "",
            _changes(period, periods[0]),
        ]
        for at, period in enumerate(periods, 1)
    ]
    header = ["Period", "Times", "Rows", "Distance", "Change"]
    exhibits: list[Exhibit] = [Listing("Each period beside the first", header, lines)]
    points = [
        (str(at), _accuracy(period), *share_interval(period.hits.sum(), len(period.hits)))
        for at, period in enumerate(periods, 1)
        if period.hits is not None
    ]
    if points:
        exhibits.append(Curve("Accuracy in each period, of a model of the first", points))
    if drifted and (shift := drifted[-1].shift) and shift.drifted:
        exhibits.append(column_listing(shift.columns, "The columns of the last drifted period"))
    return exhibits
