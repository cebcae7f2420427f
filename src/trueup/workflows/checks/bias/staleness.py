"""Stale data: whether old rows mislead about recent ones, and whether accuracy falls with time."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from trueup.bias import Groups, measure_staleness
from trueup.models.boosting import grow_trees
from trueup.models.linear import LinearSolver
from trueup.numerics.arrays import Ints
from trueup.numerics.intervals import difference_intervals
from trueup.report import CheckResult, Status
from trueup.report.exhibits import Curve
from trueup.report.result import percent
from trueup.shift.timeline import split_in_time
from trueup.workflows.checks.bias.predictions import Judged
from trueup.workflows.evidence import Evidence
from trueup.workflows.examples import shorten

_LEVEL, _LEAST_LOSS = 0.005, 0.03
_ROUNDS, _PENALTY = 60, 0.25


def judge_staleness(evidence: Evidence, judged: Judged, times: pd.Series) -> CheckResult:
    """Warn if the oldest rows teach worse than recent ones, or the last period is served worse."""
    found, sentences = None, []
    if evidence.dataset.modality is not None:
        rows = evidence.independent
        predict = partial(_train_and_predict, evidence, rows)
        found = measure_staleness(times[rows], evidence.codes[rows], predict, seed=evidence.seed)
    if found and found.p_value <= _LEVEL and found.recent - found.old >= _LEAST_LOSS:
        sentences.append(
            f"The oldest rows are stale: on recent rows, a model of them scores "
            f"{percent(found.old)}, and one of as many recent rows {percent(found.recent)}."
        )
    measured = judged.measure(_periods(times))
    (hits, sizes), names = (
        (part[:, 0] for part in measured.counts["accuracy"]),
        measured.groups.names,
    )
    periods = np.flatnonzero(sizes[:-1])  # the last group is the undated rows
    low, high = (ends[:, 0] for ends in measured.intervals("accuracy"))
    points = [(names[at], hits[at] / sizes[at], low[at], high[at]) for at in periods]
    if len(periods) > 1:
        counts = np.array([hits[periods], sizes[periods]]) * judged.independent
        earlier, last = counts[:, :-1].sum(axis=1), counts[:, -1]
        if difference_intervals(tuple(earlier), tuple(last), 2 * _LEVEL)[0] > _LEAST_LOSS:
            sentences.append(
                f"Accuracy has fallen from {percent(earlier[0] / earlier[1])} to "
                f"{percent(last[0] / last[1])} since {points[-1][0]}."
            )
    metrics: dict[str, Any] = {
        "staleness": found and asdict(found),
        "accuracy_by_period": {name: float(share) for name, share, *_ in points},
    }
    numbered = [(str(at), *point[1:]) for at, point in enumerate(points, 1)]
    curve = Curve(f"Accuracy in each period of '{times.name}', oldest first", numbered)
    if sentences:
        action = (
            "Train on recent rows, or weight them up, and test on the latest, not a random split."
        )
        return CheckResult(Status.WARN, " ".join(sentences), metrics, [action], [curve])
    if found is None and (len(periods) < 2 or evidence.dataset.modality is not None):
        return CheckResult(
            Status.WARN,
            f"There is not enough evidence on whether the data is stale: '{times.name}' has too "
            "few early or late rows.",
            metrics,
            ["Give --time a column that spreads a few hundred rows over time."],
        )
    return CheckResult(Status.PASS, "The data shows no sign of going stale.", metrics, [], [curve])


def _train_and_predict(evidence: Evidence, rows: Ints, training: Ints, tested: Ints) -> Ints:
    features, training, tested = evidence.features, rows[training], rows[tested]
    classes, labels = np.unique(evidence.codes[training], return_inverse=True)
    targets = np.eye(max(len(classes), 2), dtype=np.float32)[labels]
    if table := features.table:
        trees, _ = grow_trees(
            table.cells[training],
            targets,
            rounds=_ROUNDS,
            categorical=table.categorical,
            seed=evidence.seed,
        )
        logits = trees.logits(table.cells[tested])
    else:
        solver = LinearSolver(features.points[training], targets.shape[1])
        logits = solver.fit(slice(None), targets, _PENALTY).logits(features.points[tested])
    return classes[logits[:, : len(classes)].argmax(axis=1)]


def _periods(times: pd.Series) -> Groups:
    """The periods, named by their starts; then the undated rows."""
    spans = [rows for rows in split_in_time(times) if len(rows)]
    codes = np.full(len(times), len(spans))
    for at, rows in enumerate(spans):
        codes[rows] = at
    names = [shorten(times.iloc[rows].min()).removesuffix(" 00:00:00") for rows in spans]
    return Groups(str(times.name), codes, [*names, ""])
