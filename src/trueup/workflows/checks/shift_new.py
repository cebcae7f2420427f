"""Part of the ``shift`` check: the rows of ``--new`` beside the data."""

from __future__ import annotations

from typing import Any

import numpy as np

from trueup.errors import listed
from trueup.numerics.two_sample import FEWEST_ROWS
from trueup.report import CheckResult, Status
from trueup.report.result import count, percent
from trueup.shift import Diagnosis, Shift, detect_shift, diagnose_shift, invariance_floor
from trueup.shift.columns import compare_counts
from trueup.shift.detection import ENOUGH_ROWS, LEVEL
from trueup.shift.domains import effective_rows
from trueup.workflows.adapting.samples import new_rows, old_and_new, old_rows
from trueup.workflows.adapting.wording import HARMFUL_FLOOR, describe
from trueup.workflows.checks.shift_cost import FAILING_LOSS, Cost, cost_of
from trueup.workflows.checks.shift_exhibits import exhibits_of
from trueup.workflows.evidence import Evidence
from trueup.workflows.examples import shorten

_LEAST_SHARE = 0.02  # of the new rows, that are empty or of an unknown class

_REMEDIES = {
    "label": "Run fit with --new: it corrects the model for the new class shares.",
    "covariate": "Find out why the rows differ. If the change is real, run fit with --new: it "
    "weights the old rows, and keeps the result only if that helps.",
    "domain": "Importance weights are refused: no weighting of old rows can stand for new ones "
    "that lie elsewhere. Look for a changed unit, source or preprocessing. If the change is real, "
    "label some new rows; fit with --new aligns the two sets where it can.",
}


def judge_new(evidence: Evidence) -> CheckResult:
    """Compare the rows, name the kind of shift, and estimate what it costs."""
    ours, labelled = old_rows(evidence)
    theirs = new_rows(evidence)
    if min(len(ours), len(theirs)) < FEWEST_ROWS:
        return CheckResult(
            Status.WARN,
            f"The new rows were not compared: {count(len(theirs), 'usable row')} beside "
            f"{len(ours):,} of the data is too small a sample.",
            {"shifted": None, "new_rows": len(theirs)},
            [_more_rows()],
        )
    old, new = old_and_new(evidence, ours)
    found, cost = None, None
    if labelled:
        found = diagnose_shift(old, evidence.codes[ours], new, seed=evidence.seed)
    shift = found.shift if found else detect_shift(old, new, seed=evidence.seed)
    ours, theirs = ours[shift.source_rows], theirs[shift.target_rows]
    if found:
        cost = cost_of(evidence, found, ours, theirs)

    sentences, actions = [describe(shift, found, evidence.dataset)], []
    kind = found.kind if found else shift.kind
    if shift.matters is None:
        actions.append(_more_rows())
    elif shift.matters:
        actions.append(_REMEDIES[kind])
    if found and cost:
        sentences += cost.sentences(found)
        actions += _warnings(found, cost, evidence)
    if emptied := _emptied(evidence):
        sentences.append(emptied)
        actions.append("Find out why so many new rows are empty or unreadable.")
    sentences += _remarks(shift)

    status = Status.WARN if actions else Status.PASS
    if kind == "domain" or (
        cost and (shift.matters or cost.surprising) and cost.loss >= FAILING_LOSS
    ):
        status = Status.FAIL
    metrics = _metrics(shift, kind) | {"new_rows": len(new)}
    if found and cost:
        metrics |= _class_metrics(found, evidence) | cost.metrics
    exhibits = exhibits_of(evidence, shift, found, cost, ours, theirs)
    return CheckResult(status, " ".join(sentences), metrics, actions, exhibits)


def _more_rows() -> str:
    return f"Give at least {ENOUGH_ROWS} rows of each set; a thousand or more is better."


def _warnings(found: Diagnosis, cost: Cost, evidence: Evidence) -> list[str]:
    warnings = []
    floor = invariance_floor(found.source_priors, found.target_priors)
    if found.shift.matters and floor >= HARMFUL_FLOOR:
        have = "have" if found.kind == "label" else "may have"
        warnings.append(
            f"Avoid DANN and CORAL: the class shares {have} changed, so features that hide the "
            f"domain force the errors on old and new rows to sum to at least {percent(floor)}."
        )
    known = len(evidence.dataset.labels.classes)
    if evidence.new.labels.counts[known:].sum() >= _LEAST_SHARE * len(evidence.new):
        unseen = listed(map(shorten, evidence.new.labels.classes[known:]))
        warnings.append(f"The new rows have classes that the data lacks: {unseen}. Train on them.")
    elif cost.overrated:
        warnings.append(
            "The model does worse on the new rows, but a reference model does not. Let DATA be "
            "rows that it was not trained on."
        )
    elif cost.surprising:
        warnings.append(
            "The labels of the new rows show a loss that their features do not explain, so the "
            "rule or the way of labelling has changed. Train on the new labels."
        )
    return warnings


def _emptied(evidence: Evidence) -> str | None:
    """Empty texts and broken images are never compared, so their number is."""
    counts = [np.bincount(usable, minlength=2) for usable in (evidence.usable, evidence.new_usable)]
    before, after = (each[0] / each.sum() for each in counts)
    if after - before < _LEAST_SHARE or compare_counts(*counts)[1] >= LEVEL:
        return None
    return f"{percent(after)} of the new rows have no content, against {percent(before)} before."


def _remarks(shift: Shift) -> list[str]:
    """What is worth naming even where it raises no alarm."""
    unseen = [
        f"{listed(map(shorten, column.new_categories), 3)} in '{column.name}'"
        for column in shift.columns
        if column.new_categories
    ]
    remarks = [f"New categories: {'; '.join(unseen[:3])}{'; and more' * (len(unseen) > 3)}."]
    remarks *= bool(unseen)
    if later := [column.name for column in shift.columns if column.later]:
        remarks.append(f"The dates in {listed(later, 3)} are later, which was not counted.")
    return remarks


def _metrics(shift: Shift, kind: str) -> dict[str, Any]:
    seen = shift.separation
    return {
        "shifted": shift.matters,
        "kind": kind,
        "distance": shift.distance,
        "distance_interval": list(seen.gap.interval),
        "p_value": shift.p_value,
        "proxy_a_distance": seen.proxy_a_distance,
        "overlap": seen.overlap,
        "effective_share": effective_rows(seen.weights) / len(seen.source)
        if seen.overlaps
        else None,
        "drifted_columns": shift.drifted,
        "new_categories": {
            c.name: c.new_categories[:20] for c in shift.columns if c.new_categories
        },
        "columns": {
            c.name: {"distance": c.distance, "p_value": c.p_value, "drifted": c.drifted}
            for c in shift.columns
        },
    }


def _class_metrics(found: Diagnosis, evidence: Evidence) -> dict[str, Any]:
    names = [str(evidence.dataset.labels.classes[code]) for code in found.classes]
    return {
        "class_shares": dict(zip(names, found.source_priors.tolist(), strict=True)),
        "new_class_shares": dict(zip(names, found.target_priors.tolist(), strict=True)),
        "invariance_floor": invariance_floor(found.source_priors, found.target_priors),
        "effective_share": found.effective_share,
    }
