"""The ``calibration`` check: whether confidence can be taken at its word."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trueup.errors import listed
from trueup.numerics.arrays import Flags, Floats, Ints
from trueup.numerics.intervals import share_interval
from trueup.report import CheckResult, Status
from trueup.report.exhibits import Curve, Exhibit, Listing
from trueup.report.result import count, percent
from trueup.uncertainty import Reliability, deferral_curve, measure_calibration
from trueup.workflows.checks.forecasts import Forecasts, forecasts_of
from trueup.workflows.evidence import Evidence
from trueup.workflows.examples import shorten
from trueup.workflows.fairness.columns import group_columns

_FEWEST_ROWS = 100
_GAPS = (0.01, 0.03)  # the least that can matter, and what always does
_FALSE_ALARMS = 0.005
_MOST_GROUPS = 8
_DEFERRED = (0, 0.05, 0.1, 0.2, 0.3, 0.5)


@dataclass(frozen=True)
class _View:
    """The reliability of all rows, or of some."""

    name: str
    found: Reliability

    @property
    def lean(self) -> float:
        """Mean confidence less accuracy."""
        found = self.found
        return float(np.average(found.confidence - found.accuracy, weights=found.rows))


def check_calibration(evidence: Evidence) -> CheckResult:
    """Warn if the user's confidence is clearly further from accuracy than chance would put it."""
    forecasts = forecasts_of(evidence)
    if isinstance(forecasts, str):
        return CheckResult(Status.SKIPPED, forecasts)
    if len(forecasts.rows) < _FEWEST_ROWS:
        return CheckResult(Status.SKIPPED, f"Needs {_FEWEST_ROWS} distinct labelled rows.")

    measured = measure_calibration(forecasts.probs, forecasts.labels, seed=evidence.seed)
    confidence, right = forecasts.confidence, forecasts.predicted == forecasts.labels
    views = _views(evidence, forecasts, confidence, right)
    # A small gap matters if it is much of the error rate.
    matters = float(np.clip((1 - measured.accuracy) / 3, *_GAPS))
    faults, excuse = _faults(views, matters), ""
    # A model that is calibrated for the true classes looks too sure against wrong labels.
    agreement = forecasts.agreement(evidence) if faults else None
    if agreement is not None and not _faults(
        _views(evidence, forecasts, agreement, right), matters
    ):
        faults, excuse = [], " Wrong labels account for the gap."

    overall = measured.overall
    summary = (
        f"{forecasts.source} on average {percent(measured.confidence)} sure and "
        f"{percent(measured.accuracy)} right on {count(len(right), 'row')}. The calibration error "
        f"is {_points(overall.error)}, of which chance would give {100 * overall.chance:.1f}."
        f"{excuse}{_describe(faults, views)}"
    )
    if faults and forecasts.option == "out-of-fold":
        faults, summary = [], f"{summary} That is no fault of the data, or of a model of yours."
    deferral, curve = _deferral(confidence, right)
    if (tenth := deferral[_DEFERRED.index(0.1)])["deferred"]:
        summary += (
            f" Deferring the least sure {percent(tenth['deferred'])} takes accuracy to "
            f"{tenth['accuracy']:.1%}."
        )
    metrics = {
        "source": forecasts.option,
        "rows": len(right),
        "accuracy": measured.accuracy,
        "confidence": measured.confidence,
        "calibration_error": overall.error,
        "calibration_error_by_chance": overall.chance,
        "calibration_error_by_class": measured.by_class.error,
        "calibration_error_by_group": {view.name: view.found.error for view in views[2:]},
        "p_value": overall.p_value,
        "log_loss": measured.log_loss,
        "brier": measured.brier,
        "deferral": deferral,
    }
    exhibits: list[Exhibit] = [_diagram(overall), curve]
    if views[2:]:
        exhibits.append(_group_table(views[2:]))
    actions = [_advice(faults[0], views)] if faults else []
    return CheckResult(Status.WARN if faults else Status.PASS, summary, metrics, actions, exhibits)


def _views(
    evidence: Evidence, forecasts: Forecasts, confidence: Floats, right: Flags
) -> list[_View]:
    """All rows; all, by predicted class; and then each group that is large enough."""

    def view(name: str, rows: Any, within: Ints | None) -> _View:
        within = None if within is None else within[rows]
        return _View(
            name, Reliability.of(confidence[rows], right[rows], within, seed=evidence.seed)
        )

    views = [view("", slice(None), None), view("", slice(None), forecasts.predicted)]
    for column in group_columns(evidence.dataset):
        groups = column.largest(_MOST_GROUPS).take(forecasts.rows)
        for code in np.flatnonzero(groups.sizes >= _FEWEST_ROWS):
            name = f"{shorten(groups.name)} = {shorten(groups.names[code])}"
            # With two classes, a lean towards one shows only within each.
            within = forecasts.predicted if forecasts.probs.shape[1] == 2 else None
            views.append(view(name, groups.codes == code, within))
    return views


def _faults(views: list[_View], matters: float) -> list[_View]:
    level = max(_FALSE_ALARMS / len(views), 0.0005)
    return [view for view in views if view.found.excess >= matters and view.found.p_value <= level]


def _describe(faults: list[_View], views: list[_View]) -> str:
    if not faults:
        return ""
    if (first := faults[0]) is views[1]:
        return (
            " Confidence leans towards some classes: within each predicted class, the error is "
            f"{_points(first.found.error)}."
        )
    way = "miscalibrated"
    if abs(first.lean) > first.found.error / 2:
        way = "overconfident" if first.lean > 0 else "underconfident"
    if first is views[0]:
        return f" The probabilities are {way}."
    others = f" They are also off for {listed(v.name for v in faults[1:])}." * (len(faults) > 1)
    return f" For '{first.name}' they are {way}, by {_points(first.found.error)}.{others}"


def _advice(fault: _View, views: list[_View]) -> str:
    if fault is views[0]:
        return (
            "Do not read the probabilities as chances until they are recalibrated on held-out "
            "rows, as by trueup.uncertainty.fit_sharpness."
        )
    if fault is views[1]:
        return (
            "Recalibrate each class's probability on held-out rows. Training on re-weighted "
            "classes, or on other class shares than these, causes such a lean."
        )
    return "Recalibrate each group, or use trueup fit --group and predict --coverage-per group."


def _deferral(confidence: Floats, right: Flags) -> tuple[list[dict[str, float]], Curve]:
    curve = deferral_curve(right, -confidence)
    lines, points = [], {}
    for at in map(curve.at, _DEFERRED):
        deferred, accuracy, kept = (
            float(curve.deferred[at]),
            float(curve.scores[at]),
            curve.kept[at],
        )
        least = float(-curve.thresholds[at])
        lines.append({"deferred": deferred, "accuracy": accuracy, "least_confidence": least})
        points[at] = (f"{deferred:.0%}", accuracy, *share_interval(round(accuracy * kept), kept))
    return lines, Curve("Accuracy as the least sure rows are deferred", list(points.values()))


def _diagram(found: Reliability) -> Listing:
    lines = []
    for rows, confidence, accuracy in zip(
        found.rows, found.confidence, found.accuracy, strict=True
    ):
        low, high = share_interval(round(accuracy * rows), rows)
        interval = f"{low:.1%} to {high:.1%}"
        lines.append([f"{confidence:.1%}", f"{accuracy:.1%}", interval, f"{rows:,}"])
    header = ["Confidence", "Accuracy", "95% interval", "Rows"]
    return Listing("Accuracy at each level of confidence", header, lines)


def _group_table(views: list[_View]) -> Listing:
    lines = [
        [view.name, f"{view.found.rows.sum():,}"]
        + [f"{100 * value:.1f}" for value in (view.lean, view.found.error, view.found.chance)]
        for view in views
    ]
    header = ["Group", "Rows", "Confidence less accuracy", "Error", "By chance"]
    return Listing("Calibration of each group, in points", header, lines)


def _points(share: float) -> str:
    return f"{100 * share:.1f} points"
