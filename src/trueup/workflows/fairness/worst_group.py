"""Train for the group that fares worst: DFR, GroupDRO and IRM beside the model so far."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trueup.bias.groups import FEWEST_FOR_A_RATE, Groups, intersect
from trueup.bias.metrics import GroupMetrics
from trueup.models.linear import Dense
from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.intervals import share_intervals
from trueup.report.result import count
from trueup.report.verification import Stage
from trueup.shift import generalisation
from trueup.workflows.fairness.account import TITLE, figures, group_table, measure
from trueup.workflows.fairness.catalogue import GROUP_METHODS
from trueup.workflows.fitting.classifiers import logits_of
from trueup.workflows.fitting.stages import Groundwork
from trueup.workflows.model import Model

_PRIOR_ROWS = 3
_ABSENT = -30.0  # the logit of a class that no training row has


def lift_worst_group(groundwork: Groundwork, columns: list[Groups], names: list[str]) -> Model:
    """Ship the method with the best held-out accuracy on its worst class within a group."""
    groups, split = intersect(columns), groundwork.split
    logits = {"plain": groundwork.logits}
    for name in names:
        classifier = _train(name, groundwork, groups, *groundwork.targets())
        logits[name] = logits_of(classifier, split.features, split.judging)
    measured = {
        name: measure(groundwork, [groups], split.judging, scored.argmax(axis=1))
        for name, scored in logits.items()
    }
    worst = {name: _worst_accuracy(metrics[0]) for name, metrics in measured.items()}
    best = max(worst, key=lambda name: worst[name].shrunk)  # the first of equals, which is plain
    shown = "; ".join(
        f"{name} {100 * value:.1f} (95% interval {100 * low:.0f} to {100 * high:.0f})"
        for name, (value, low, high, _) in worst.items()
    )
    outcome = f"The model is '{best}'" + ", whose gain could be chance" * (
        worst[best].low <= worst["plain"].value
    )
    metrics = figures(measured[best]) | figures(measured["plain"], "plain_")
    metrics |= {
        "method": best,
        "worst_group_accuracy": worst[best].value,
        "plain_worst_group_accuracy": worst["plain"].value,
    }
    stage = Stage(
        TITLE,
        f"Accuracy on the worst class within a group: {shown}. "
        + ("No method beat the plain model." if best == "plain" else f"{outcome}."),
        group_table(measured),
        f"Percentages with 95% intervals, on {count(len(split.judging), 'held-out row')} as "
        f"labelled. A group's classes with under {FEWEST_FOR_A_RATE} of them are pooled. "
        "Predicting needs only the features.",
        metrics,
    )
    if best == "plain":
        return groundwork.unchanged(stage)
    classifier = _train(best, groundwork, groups, *groundwork.targets(final=True))
    return groundwork.assemble(classifier, logits[best], stage=stage)


def _train(name: str, work: Groundwork, groups: Groups, rows: Ints, targets: Floats) -> Dense:
    points, labels, task = work.split.features.points[rows], targets.argmax(axis=1), work.task
    if in_loop := GROUP_METHODS[name].in_loop:
        from trueup.workflows.fitting.neural import train_head

        method = getattr(generalisation, in_loop)(groups.codes[rows])
        return train_head(
            points, labels, task.classes, [method], epochs=work.epochs, seed=task.seed
        )
    head = generalisation.DFR(seed=task.seed).fit(points, labels, groups.codes[rows])
    weights = np.zeros((points.shape[1], task.classes), np.float32)
    biases = np.full(task.classes, _ABSENT, np.float32)
    weights[:, head.classes_], biases[head.classes_] = *head.dense_.weights, *head.dense_.biases
    return Dense([weights], [biases])


class _Worst(NamedTuple):
    value: float
    low: float
    high: float
    shrunk: float  # towards the overall accuracy, so that one stray row decides nothing


def _worst_accuracy(metrics: GroupMetrics) -> _Worst:
    """The lowest accuracy on a class within a group. Small ones are pooled, but never left out."""
    codes, right = metrics.groups.codes, metrics.truth == metrics.predicted
    cells = codes * len(metrics.classes) + metrics.truth
    for pool in (-2 - codes, -1):  # within each group, then all that are still small
        _, cells, sizes = np.unique(cells, return_inverse=True, return_counts=True)
        cells = np.where(sizes[cells] < FEWEST_FOR_A_RATE, pool, cells)
    _, cells, rows = np.unique(cells, return_inverse=True, return_counts=True)
    hits = np.bincount(cells, right)
    low, high = share_intervals(hits, rows)
    shrunk = (hits + _PRIOR_ROWS * right.mean()) / (rows + _PRIOR_ROWS)
    at = shrunk.argmin()
    return _Worst(*map(float, (hits[at] / rows[at], low.min(), high[at], shrunk[at])))
