"""The part of the ``outliers`` check that looks in ``--new`` for rows of no known class."""

from __future__ import annotations

import numpy as np

from trueup.numerics.arrays import Floats, sample_rows
from trueup.numerics.conformal import alarm_threshold, p_values
from trueup.numerics.folds import assign_folds
from trueup.report import CheckResult, Status
from trueup.report.exhibits import Examples, Exhibit, Histogram
from trueup.report.result import count, percent
from trueup.workflows.evidence import Evidence
from trueup.workflows.examples import example, strongest
from trueup.workflows.novelty import Lookout

_FEWEST_ROWS = 100
_MOST_SCORED = 200_000
_FALSE_ALARMS = 0.05
_LEVEL = 0.02  # of each of the two tests
_LEAST_EXCESS, _FAILING_EXCESS = 0.02, 0.1


def judge_foreign_rows(evidence: Evidence) -> CheckResult:
    """Warn if more new rows are flagged than chance explains, or a few stand out; fail at 10%."""
    from scipy.stats import false_discovery_control, hypergeom  # slow to load

    rows = evidence.distinct[evidence.groups[evidence.distinct] == evidence.distinct]
    if len(rows) < _FEWEST_ROWS:
        summary = f"The new rows were not judged: that takes {_FEWEST_ROWS} distinct rows of DATA."
        return CheckResult(Status.WARN, summary, {"new_rows": None})
    lookout, new = _lookout(evidence), np.flatnonzero(evidence.new_usable)
    new = new[sample_rows(len(new), _MOST_SCORED, evidence.seed)]
    ordinary, scores = lookout.held_out, lookout.scores(evidence.new_features, new)
    threshold = alarm_threshold(ordinary, _FALSE_ALARMS)
    flagged, expected = scores > threshold, ordinary > threshold
    total, excess = int(flagged.sum()), max(flagged.mean() - _FALSE_ALARMS, 0) / (1 - _FALSE_ALARMS)

    # The row at the threshold counts among the ordinary ones that reach it, which makes this exact.
    reaching = total + expected.sum()
    chance = hypergeom.sf(total - 1, len(new) + len(ordinary), reaching + 1, len(new))
    many = chance < _LEVEL and excess >= _LEAST_EXCESS
    sure = false_discovery_control(p_values(scores, ordinary)) < _LEVEL
    # The more new rows there are, the farther the highest passes the held-out ones by chance.
    reach = max(2 * np.log(len(new) / len(ordinary) / _LEVEL), 3)
    sure |= scores > ordinary.max() + reach * ordinary.std()
    summary = (
        f"{count(total, 'new row')} of {len(new):,} ({percent(flagged.mean())}) would be flagged "
        f"as foreign, where {percent(_FALSE_ALARMS)} would be by chance."
    )
    status, actions = Status.PASS, []
    if many or sure.any():
        status = Status.FAIL if many and excess >= _FAILING_EXCESS else Status.WARN
        summary += (
            f" So at least about {percent(excess)} are unlike any class of DATA."
            if many
            else f" {sure.sum():,} of them cannot be put down to chance."
        )
        actions = [
            "Look at the most foreign rows of --new. Add a class for those that you need, and "
            "turn the others away by the ood column of trueup predict."
        ]
    top = strongest(scores, flagged, 100)
    metrics = {
        "scored": len(new),
        "flagged": total,
        "foreign_share": float(excess),
        "most_foreign": new[top].tolist(),
    }
    exhibits = _histograms({"Held-out rows of DATA": ordinary, "Rows of --new": scores}, threshold)
    if total:
        shown = [example(evidence.new, new[at], score=f"{scores[at]:.1f}") for at in top[:16]]
        exhibits.insert(0, Examples("The most foreign rows of --new", [shown], score_name="Score"))
    return CheckResult(status, summary, {"new_rows": metrics}, actions, exhibits)


def _lookout(evidence: Evidence) -> Lookout:
    """The score that ``fit`` would give the data; without labels, that of a single class."""
    labelled = evidence.usable & (evidence.codes >= 0)
    few = labelled.sum() < max(_FEWEST_ROWS, evidence.usable.sum() / 2)
    labels = np.zeros(len(labelled), int) if few else evidence.codes
    rows = np.flatnonzero(evidence.usable if few else labelled)
    aside = assign_folds(0 * rows, evidence.groups[rows], seed=evidence.seed) == 0
    return Lookout.fit(evidence.features, labels, (rows[~aside], rows[aside]), evidence.seed)


def _histograms(sets: dict[str, Floats], threshold: float) -> list[Exhibit]:
    """On one axis, so that they can be compared."""
    tops = (float(np.quantile(scores, 0.99, method="nearest")) for scores in sets.values())
    span = (-2.0, float(np.clip(2 * np.ceil(max(threshold, *tops) / 2), 4, 20)))
    return [
        Histogram.of(f"{name}, by how foreign they look", scores, scores > threshold, span)
        for name, scores in sets.items()
    ]
