"""Selection bias: who is far more common in ``--new`` than in the data."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from trueup.bias import Groups, find_slices
from trueup.errors import listed
from trueup.numerics.arrays import Ints, sample_rows
from trueup.numerics.intervals import difference_intervals
from trueup.report import CheckResult, Status
from trueup.report.exhibits import Listing
from trueup.report.result import percent
from trueup.workflows.checks.bias.frames import feature_frame
from trueup.workflows.checks.bias.predictions import Judged
from trueup.workflows.checks.bias.slices import slice_name
from trueup.workflows.evidence import Evidence
from trueup.workflows.examples import shorten
from trueup.workflows.fairness.columns import group_column

_MOST_ROWS = 10_000
_FEWEST_NEW = 30
_GROUP_RATIO, _SLICE_RATIO, _LEAST_EXCESS = 1.5, 2.0, 0.05
_MOST_SHOWN = 10


class _Shortfall(NamedTuple):
    description: str
    share: float
    new_share: float

    def matters(self, ratio: float) -> bool:
        return self.new_share >= max(ratio * self.share, self.share + _LEAST_EXCESS)


def judge_selection(evidence: Evidence, judged: Judged) -> CheckResult:
    """Compare the groups' shares where ``--new`` has the columns, and search the features."""
    if evidence.new_usable.sum() < _FEWEST_NEW:
        return CheckResult(Status.PASS, "--new has too few rows to show selection bias.")
    found, reweighted = [], {}
    for name, cells in evidence.new.groups.items():
        both = pd.concat([evidence.dataset.groups[name], cells], ignore_index=True)
        groups = group_column(evidence.dataset, name, both)
        sizes = groups.take(np.arange(len(evidence.codes))).sizes
        found += _scarce_groups(groups, sizes, groups.sizes - sizes)
        reweighted[name] = _reweighted_accuracy(judged, groups, groups.sizes - sizes)
    found += _scarce_slices(evidence)
    found = found[:_MOST_SHOWN]
    metrics = {
        "selection": {
            "under_represented": [shortfall._asdict() for shortfall in found],
            "accuracy_at_new_shares": reweighted,
        }
    }
    if not found:
        summary = "The data covers the kinds of row in --new."
        if absent := [name for name in evidence.dataset.groups if name not in evidence.new.groups]:
            summary += f" --new lacks {listed(absent)}, so only the features were compared."
        return CheckResult(Status.PASS, summary, metrics)
    first = found[0]
    lines = [[name, percent(share), percent(new_share)] for name, share, new_share in found]
    return CheckResult(
        Status.WARN,
        f"The data under-represents part of --new ({first.description}): it is "
        f"{percent(first.new_share)} of the new rows, but {percent(first.share)} of the data.",
        metrics,
        ["Label more rows like the new ones; scores on this data say little about them."],
        [Listing("More common in deployment", ["Rows", "Data", "New"], lines)],
    )


def _scarce_groups(groups: Groups, sizes: Ints, new_sizes: Ints) -> list[_Shortfall]:
    rows, new_rows = sizes.sum(), new_sizes.sum()
    low, _ = difference_intervals((new_sizes, new_rows), (sizes, rows), 0.01 / len(sizes))
    sure = [
        _Shortfall(
            f"{groups.name} is '{shorten(groups.names[at])}'",
            float(sizes[at] / rows),
            float(new_sizes[at] / new_rows),
        )
        for at in np.argsort(-low)[: (low > 0).sum()]
    ]
    return [shortfall for shortfall in sure if shortfall.matters(_GROUP_RATIO)]


def _reweighted_accuracy(judged: Judged, groups: Groups, new_sizes: Ints) -> float | None:
    """The accuracy if the groups that the data has were as common as they are in ``--new``."""
    accuracy = judged.measure(groups).rates("accuracy")[:, 0]
    known = ~np.isnan(accuracy) & (new_sizes > 0)
    return float(np.average(accuracy[known], weights=new_sizes[known])) if known.any() else None


def _scarce_slices(evidence: Evidence) -> list[_Shortfall]:
    ours, theirs = (
        rows[sample_rows(len(rows), _MOST_ROWS, evidence.seed)]
        for rows in (np.flatnonzero(evidence.usable), np.flatnonzero(evidence.new_usable))
    )
    frames = (
        feature_frame(evidence, evidence.dataset, ours),
        feature_frame(evidence, evidence.new, theirs),
    )
    # New rows are bound to have later dates, which says nothing about who is in them.
    features: Any = pd.concat(frames, ignore_index=True).select_dtypes(exclude="datetime")
    if evidence.features.table is None:
        features = np.vstack([evidence.features.points[ours], evidence.new_features.points[theirs]])
    is_new = np.arange(len(features)) >= len(ours)
    found = [
        _Shortfall(
            piece.description or "its " + slice_name(piece, np.r_[ours, theirs]),
            float(piece.members[~is_new].mean()),
            float(piece.members[is_new].mean()),
        )
        for piece in find_slices(features, is_new, seed=evidence.seed)
    ]
    return [shortfall for shortfall in found if shortfall.matters(_SLICE_RATIO)]
