"""The ``balance`` check: how evenly the rows are spread over the classes."""

from __future__ import annotations

import numpy as np

from trueup.errors import listed
from trueup.labels.inputs import FEWEST_ROWS
from trueup.report import CheckResult, Status
from trueup.report.exhibits import Bars
from trueup.report.result import count, percent
from trueup.workflows.evidence import Evidence
from trueup.workflows.examples import class_names

_UNEVEN = 10
_SHOWN_AT_EACH_END = 8


def check_balance(evidence: Evidence) -> CheckResult:
    """Warn if a class has under a tenth of the largest one's rows, or too few to judge."""
    dataset = evidence.dataset
    counts = dataset.labels.counts
    if not counts.any():
        return CheckResult(Status.SKIPPED, "Needs labels.")
    names = class_names(dataset, range(len(counts)))
    falling = np.argsort(-counts, kind="stable")
    present = falling[counts[falling] > 0]
    largest, smallest = present[0], present[-1]
    ratio = float(counts[largest] / counts[smallest])
    rare = [names[code] for code in present if counts[code] < FEWEST_ROWS]
    small = [names[code] for code in present[::-1] if counts[code] * _UNEVEN < counts[largest]]
    absent = [names[code] for code in np.flatnonzero(counts == 0)]

    summary, actions = f"All {len(present):,} classes have {count(counts[largest], 'row')}.", []
    if ratio > 1:
        summary = (
            f"Classes range from {count(counts[smallest], 'row')} ('{names[smallest]}') to "
            f"{counts[largest]:,} ('{names[largest]}'), a ratio of {ratio:,.1f}."
        )
    if rare:
        summary += f" Too rare to judge: {listed(rare)}."
        actions.append(
            f"Check {listed(rare)} for typing slips, or collect more: under {FEWEST_ROWS} rows "
            "each."
        )
    if absent:
        origin = "probabilities" if dataset.votes is None else "votes"
        summary += f" No row is labelled {listed(absent)}, which the {origin} have."
        actions.append(f"Find out why no row is labelled {listed(absent)}.")
    if learnable := [name for name in small if name not in rare]:
        actions.append(
            "Judge models by per-class recall, and split by class: always answering "
            f"'{names[largest]}' scores "
            f"{percent(counts[largest] / counts.sum())}, and accuracy hardly notices "
            f"{listed(learnable)}."
        )

    shown, title = falling, "Rows in each class"
    if len(falling) > 2 * _SHOWN_AT_EACH_END:
        shown = np.concatenate([falling[:_SHOWN_AT_EACH_END], falling[-_SHOWN_AT_EACH_END:]])
        title = (
            f"Rows in the {_SHOWN_AT_EACH_END} largest and {_SHOWN_AT_EACH_END} smallest of "
            f"{len(counts):,} classes"
        )
    bars = [(names[code], float(counts[code]), f"{counts[code]:,}") for code in shown]
    metrics = {
        "counts": {
            str(label): int(rows)
            for label, rows in zip(dataset.labels.classes, counts, strict=True)
        },
        "imbalance_ratio": ratio,
        "rare_classes": rare,
        "absent_classes": absent,
    }
    status = Status.WARN if actions else Status.PASS
    return CheckResult(
        status, summary, metrics, actions, [Bars(title, bars, frozenset(small + rare))]
    )
