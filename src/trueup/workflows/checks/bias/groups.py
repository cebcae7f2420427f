"""Named groups: gaps between them, groups too small to judge, and columns that reveal them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from trueup.bias import Gap, GroupMetrics, Groups, joint_proxy_score, proxy_scores
from trueup.bias.groups import FEWEST_FOR_A_RATE, intersect
from trueup.errors import listed
from trueup.numerics.arrays import sample_rows
from trueup.report import CheckResult, Status
from trueup.report.exhibits import Bars, Exhibit, Listing
from trueup.report.result import percent
from trueup.workflows.checks.bias.frames import feature_frame
from trueup.workflows.checks.bias.predictions import Judged
from trueup.workflows.evidence import Evidence
from trueup.workflows.examples import shorten
from trueup.workflows.fairness.account import rate_cell, rate_titles

_WARN_FROM, _FAIL_FROM = 0.02, 0.10  # for the lower end of a gap's interval
_FOUR_FIFTHS = 0.8
_FEWEST_ROWS = 30
_FEW_CLASSES = 5
_UNEVEN = 10
_PROXY_FROM = 0.25
_PROXY_ROWS = 20_000
_MOST_SHOWN, _MOST_RECORDED = 20, 500
_CRITERIA = ("equalized-odds", "equal-opportunity", "demographic-parity", "accuracy-parity")


def judge_groups(
    evidence: Evidence, judged: Judged, columns: list[Groups]
) -> Iterator[CheckResult]:
    """A finding for each column, each pair of them, and all of them together."""
    crossed = [*combinations(columns, 2), *[columns] * (len(columns) > 2)]
    miss = 0.05 / max(len(columns) + len(crossed), 1)
    for groups in columns:
        yield _judge_column(evidence, groups, judged.measure(groups), miss)
    for parts in crossed:
        yield _judge_crossing(judged.measure(intersect(parts)), miss)


def _judge_column(
    evidence: Evidence, groups: Groups, measured: GroupMetrics, miss: float
) -> CheckResult:
    name = groups.name
    gaps = {criterion: measured.gap(criterion, miss=miss) for criterion in _CRITERIA}
    status, sentences, actions = _error_gaps(measured, gaps)
    if selection := _unequal_selection(measured, miss):
        sentences.append(selection)
        actions.append(
            f"If '{name}' should not bear on how often a class is predicted, use "
            f"trueup fit --group '{name}' --method demographic-parity."
        )
    if thin := _too_thin(measured):
        sentences.append(
            f"There is not enough evidence about {listed(thin)} in '{name}': too few rows, or too "
            "few of one class."
        )
        actions.append(
            f"Collect more rows of {listed(thin)}; an overall score hides how they fare."
        )
    scarce = [
        groups.names[at] for at in np.flatnonzero(groups.sizes * _UNEVEN < groups.sizes.max())
    ]
    if unmentioned := [group for group in scarce if group not in thin]:
        sentences.append(
            f"The data has under a tenth as many rows of {listed(unmentioned)} as of "
            f"'{groups.names[groups.sizes.argmax()]}'."
        )
        actions.append(f"Check that {listed(unmentioned)} will be as rare where the model is used.")
    proxies, revealed = _proxies(evidence, groups)
    if strong := [column for column, score in proxies.items() if score >= _PROXY_FROM]:
        sentences.append(f"'{name}' shows through {listed(strong)}.")
        actions.append(
            f"Leaving '{name}' out will not hide it from a model that has {listed(strong)}."
        )
    if not sentences:
        sentences.append(
            f"No gap was shown between the groups of '{name}'; their error rates differ by at most "
            f"{100 * gaps['equalized-odds'].high:.0f} points."
        )
    exhibits: list[Exhibit] = [_listing(measured)]
    if bars := [(column, score, percent(score)) for column, score in proxies.items()]:
        title = f"How much of '{name}' each column reveals"
        exhibits.append(Bars(title, bars, frozenset(strong), full=1))
    metrics = _metrics(measured, gaps) | {
        "not_enough_evidence": thin,
        "under_represented": scarce,
        "proxies": proxies,
        "revealed_by_features": revealed,
    }
    status = Status.WARN if actions and status == Status.PASS else status
    return CheckResult(status, " ".join(sentences), {"groups": {name: metrics}}, actions, exhibits)


def _judge_crossing(measured: GroupMetrics, miss: float) -> CheckResult:
    """Most combinations are small, so their size alone is no finding."""
    gaps = {criterion: measured.gap(criterion, miss=miss) for criterion in _CRITERIA}
    status, sentences, _ = _error_gaps(measured, gaps)
    metrics = _metrics(measured, gaps) | {"not_enough_evidence": _too_thin(measured)}
    name = measured.groups.name
    actions = [f"Give fit a --group for each of {name}; it serves their combinations alike too."]
    return CheckResult(
        status,
        " ".join(sentences[:1]),
        {"groups": {name: metrics}},
        actions if sentences else [],
        [_listing(measured)],
    )


def _error_gaps(
    measured: GroupMetrics, gaps: dict[str, Gap]
) -> tuple[Status, list[str], list[str]]:
    name, odds = measured.groups.name, gaps["equalized-odds"]
    shown = [gap for gap in (odds, gaps["accuracy-parity"]) if gap.low > _WARN_FROM]
    if not shown:
        return Status.PASS, [], []
    action = (
        f"Narrow the gap with trueup fit --group '{name}'."
        if odds.low > _WARN_FROM
        else f"Report accuracy for each group of '{name}': the overall figure hides the worst."
    )
    status = Status.FAIL if odds.low >= _FAIL_FROM else Status.WARN
    return status, [_describe(name, gap) for gap in shown], [action]


def _unequal_selection(measured: GroupMetrics, miss: float) -> str | None:
    """The surest breach of the four-fifths rule. Either of two classes may be the wanted one."""
    each = replace(measured, positive=None)
    mirrored = len(measured.classes) == 2  # then the two classes' comparisons are one
    breaches = [
        gap
        for gap in each.gaps("demographic-parity", miss=miss * (1 + mirrored))
        if gap.low > _WARN_FROM and gap.below[1] < _FOUR_FIFTHS * gap.above[1]
    ]
    if not breaches:
        return None
    gap, groups = breaches[-1] if mirrored else max(breaches, key=lambda g: g.low), measured.groups
    labelled = each.rates("base_rate")[:, measured.classes.index(gap.label)]
    above, below = (labelled[groups.names.index(name)] for name, _ in (gap.above, gap.below))
    return (
        f"{_describe(groups.name, gap)} In the labels it is {percent(above)} and {percent(below)}."
    )


def _describe(column: str, gap: Gap) -> str:
    label = shorten(gap.label)
    rate = {
        "accuracy": "accuracy",
        "selection_rate": f"the share predicted as '{label}'",
        "true_positive_rate": f"the true positive rate of '{label}'",
        "false_positive_rate": f"the false positive rate of '{label}'",
    }[gap.rate]
    (above, higher), (below, lower) = gap.above, gap.below
    return (
        f"By '{column}', {rate} is {percent(higher)} for '{shorten(above)}' and {percent(lower)} "
        f"for '{shorten(below)}', a gap of at least {100 * gap.low:.0f} points."
    )


def _too_thin(measured: GroupMetrics) -> list[str]:
    """Groups with few rows; among few classes, also those that nearly lack a common class."""
    groups, classes = measured.groups, len(measured.classes)
    thin = groups.sizes * measured.independent < _FEWEST_ROWS
    if classes <= _FEW_CLASSES:
        cells = np.bincount(groups.codes * classes + measured.truth, minlength=len(thin) * classes)
        cells = cells.reshape(-1, classes)
        judged = cells.sum(axis=0) >= (0 if classes == 2 else _FEWEST_ROWS)
        thin |= (cells[:, judged] < FEWEST_FOR_A_RATE).any(axis=1)
    return [groups.names[at] for at in np.flatnonzero(thin)]


def _proxies(evidence: Evidence, groups: Groups) -> tuple[dict[str, float], float | None]:
    """What the five most telling columns reveal, and what all features but the column itself do."""
    dataset, rows = evidence.dataset, evidence.independent
    if dataset.modality is None or len(rows) < _FEWEST_ROWS:
        return {}, None
    rows = rows[sample_rows(len(rows), _PROXY_ROWS, evidence.seed)]
    features, sample = evidence.features, groups.take(rows)
    points, scores = features.points[rows], {}
    if features.table is not None:
        names = np.array([column.name for column in features.featuriser.columns(dataset)])
        points = points[:, names[features.table.owners] != groups.name]
        frame = feature_frame(evidence, dataset, rows).drop(columns=groups.name, errors="ignore")
        best = proxy_scores(frame, sample, seed=evidence.seed).head()
        scores = {str(name): float(score) for name, score in best.items() if score >= 0.01}
    return scores, joint_proxy_score(points, sample, seed=evidence.seed) if points.size else None


def _metrics(measured: GroupMetrics, gaps: dict[str, Gap]) -> dict[str, Any]:
    groups, rates = measured.groups, [*rate_titles(measured)]
    rates += ["precision", "base_rate"] * (measured.positive is not None)
    values = {rate: (measured.rates(rate), *measured.intervals(rate)) for rate in rates}
    sizes = groups.sizes
    metrics: dict[str, Any] = {
        "positive": None if measured.positive is None else str(measured.classes[measured.positive]),
        "by_group": {
            groups.names[at]: {"rows": int(sizes[at])}
            | {
                rate + end: _number(part[at, 0])
                for rate, parts in values.items()
                for end, part in zip(("", "_low", "_high"), parts, strict=True)
            }
            for at in _worst(measured, _MOST_RECORDED)
        },
        "worst_group_accuracy": measured.worst_group_accuracy,
        "accuracy_variance": measured.accuracy_variance,
        "disparate_impact": _number(measured.disparate_impact),
    }
    for criterion, gap in gaps.items():
        key = criterion.replace("-", "_") + "_gap"
        metrics |= {key: _number(gap.value), f"{key}_low": gap.low, f"{key}_high": gap.high}
    return metrics


def _listing(measured: GroupMetrics) -> Listing:
    groups, titles, shown = measured.groups, rate_titles(measured), _worst(measured, _MOST_SHOWN)
    title = f"By '{groups.name}', in percent with 95% intervals"
    if measured.positive is not None:
        title += f"; '{shorten(measured.classes[measured.positive])}' counts as positive"
    if len(shown) < len(groups.names):
        title += f" (the worst {len(shown)} of {len(groups.names):,} groups)"
    lines = [
        [shorten(groups.names[at]), f"{groups.sizes[at]:,}"]
        + [rate_cell(measured, rate, at) for rate in titles]
        for at in shown
    ]
    return Listing(title, ["Group", "Rows", *titles.values()], lines)


def _worst(measured: GroupMetrics, most: int) -> list[int]:
    """The groups whose accuracy is most surely low, in their own order."""
    return sorted(
        np.argsort(measured.intervals("accuracy")[1][:, 0], kind="stable")[:most].tolist()
    )


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
