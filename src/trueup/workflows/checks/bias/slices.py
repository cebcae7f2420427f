"""Rows that the model gets wrong far more often, found without a group column.

Every classifier errs most where classes meet, and that is no bias. So a slice warns only if it
has more errors than a simple model's doubt accounts for, or is a population apart.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from trueup.bias.slices import FEWEST_ROWS, Slice, find_slices
from trueup.numerics.arrays import Flags, Floats, Ints
from trueup.report import CheckResult, Status
from trueup.report.exhibits import Examples, Exhibit, Listing
from trueup.report.result import count, percent
from trueup.workflows.checks.bias.frames import feature_frame
from trueup.workflows.checks.bias.predictions import Judged
from trueup.workflows.evidence import Evidence
from trueup.workflows.examples import example

_LEAST_RATIO, _LEAST_EXCESS = 2.0, 0.10
_APART_RATIO, _APART_EXCESS = 3.0, 0.25
_DOUBT_BINS = 12
_ISLAND_DIMENSIONS = 5
_AS_GOOD = 1.1
_TYPICAL = 6


def judge_slices(evidence: Evidence, judged: Judged) -> CheckResult | None:
    """Search the distinct rows; None if they are too few, or have no features."""
    if evidence.dataset.modality is None:
        return None
    searched = judged.distinct & evidence.usable[judged.rows]
    rows, wrong = judged.rows[searched], ~judged.right[searched]
    if len(rows) < FEWEST_ROWS:
        return None
    features: Any = feature_frame(evidence, evidence.dataset, rows)
    if not len(features.columns):
        points = evidence.features.points
        features = points if len(rows) == len(points) else points[rows]

    found = find_slices(features, wrong, seed=evidence.seed)
    hard = [piece for piece in found if _exceeds(piece, piece.elsewhere)]
    weak = [piece for piece in hard if _apart(evidence, piece, rows)]
    for piece in _unexplained(evidence, features, rows, wrong) if found else []:
        if _is_new(piece, weak):
            weak.append(piece)
    hard = [piece for piece in hard if _is_new(piece, weak)]
    metrics = {
        "weak_slices": [_record(piece, rows) for piece in weak],
        "hard_slices": [_record(piece, rows) for piece in hard],
        "accuracy_where_sparse": _accuracy_where_sparse(evidence, rows, wrong),
    }
    exhibits = _exhibits(evidence, weak, hard, rows)
    if not weak:
        summary = f"No weak slice was found among {count(len(rows), 'row')}."
        if hard:
            summary += f" Errors gather where the classes overlap: {_sentence(hard[0], rows)}."
        return CheckResult(Status.PASS, summary, metrics, exhibits=exhibits)

    number = np.full(len(evidence.codes), None)
    for at, piece in reversed(list(enumerate(weak, 1))):
        number[rows[piece.members]] = at
    return CheckResult(
        Status.WARN,
        f"{count(len(weak), 'weak slice')}, confirmed on other rows: {_sentence(weak[0], rows)}.",
        metrics,
        [
            "Read the rows with a weak_slice in rows.csv. They may have wrong labels, lack a "
            "feature that matters to them, or be too few to learn from."
        ],
        exhibits,
        {"weak_slice": number[evidence.stand_in]},
    )


def slice_name(piece: Slice, rows: Ints) -> str:
    """Its rule, or the rows that it is like."""
    return piece.description or f"rows like {', '.join(map(str, rows[piece.typical[:3]]))}"


def _exceeds(
    piece: Slice, rate: float, ratio: float = _LEAST_RATIO, excess: float = _LEAST_EXCESS
) -> bool:
    return piece.rate >= max(ratio * rate, rate + excess)


def _is_new(piece: Slice, known: list[Slice]) -> bool:
    return all(other.members[piece.members].mean() < 0.5 for other in known)


def _apart(evidence: Evidence, piece: Slice, rows: Ints) -> bool:
    """Whether it fares worse than guessing; or far worse, and is a category or an island."""
    if piece.low > 1 - 1 / len(evidence.dataset.labels.classes):
        return True
    if not _exceeds(piece, piece.elsewhere, _APART_RATIO, _APART_EXCESS):
        return False
    if piece.description:
        return not piece.bounds
    # In few dimensions, any ball holds most of its rows' neighbours.
    neighbours = evidence.neighbours(rows[piece.typical])
    inside = np.isin(neighbours, rows[piece.members])[np.isin(neighbours, rows)]
    return evidence.graph.dimension >= _ISLAND_DIMENSIONS and inside.sum() > inside.size / 2


def _unexplained(evidence: Evidence, features: Any, rows: Ints, wrong: Flags) -> Iterator[Slice]:
    """Slices with far more errors than rows that a linear model is as sure of."""
    linear, flexible, straight = _doubts(evidence, rows)
    expected, curved = _error_rates(linear, wrong), _error_rates(flexible, wrong)
    for piece in find_slices(features, wrong, expected=expected, seed=evidence.seed):
        # A linear model cannot vouch for a curved border, along which a ball or a box may lie.
        could_be_border = not straight and (not piece.description or piece.bounds > 1)
        is_border = could_be_border and piece.low < _LEAST_RATIO * curved[piece.members].mean()
        if not is_border and _exceeds(piece, max(piece.expected, piece.elsewhere)):
            yield piece


def _doubts(evidence: Evidence, rows: Ints) -> tuple[Floats, Floats, bool]:
    """How sure a linear and a flexible model are of each row, and if the first is about as good."""
    sureness = np.zeros((2, len(evidence.codes)))
    if (verdict := evidence.own_verdict) is None:
        return sureness[0, rows], sureness[1, rows], False
    head, predicted = verdict.models[-1], verdict.classes[verdict.errors.predicted]
    sureness[0, verdict.rows] = head.max(axis=1)
    if len(verdict.models) > 1:
        sureness[1, verdict.rows] = verdict.models[0].max(axis=1)
    elif len(evidence.distinct) > 1:
        votes = evidence.codes[evidence.neighbours(verdict.rows)]
        agreement = (votes == predicted[:, None]).mean(axis=1)
        sureness[1, verdict.rows] = agreement + sureness[0, verdict.rows] / (votes.shape[1] + 1)
    labels = evidence.codes[verdict.rows]
    misses = (verdict.classes[head.argmax(axis=1)] != labels).sum(), (predicted != labels).sum()
    linear, flexible = sureness[:, evidence.stand_in[rows]]
    return linear, flexible, bool(misses[0] <= _AS_GOOD * misses[1])


def _error_rates(sureness: Floats, wrong: Flags) -> Floats:
    """For each row, the error rate among those that a model is about as sure of."""
    shares = np.linspace(0, 1, _DOUBT_BINS + 1)[1:-1] ** 2  # finer where errors are common
    bins = np.searchsorted(np.quantile(sureness, shares), sureness)
    return np.bincount(bins, wrong)[bins] / np.bincount(bins)[bins]


def _accuracy_where_sparse(evidence: Evidence, rows: Ints, wrong: Flags) -> float | None:
    """On the tenth of the rows whose neighbours are farthest."""
    if len(evidence.distinct) < FEWEST_ROWS:
        return None
    reach = evidence.graph.distances[evidence.node[rows], -1]
    return float(1 - wrong[reach >= np.quantile(reach, 0.9)].mean())


def _sentence(piece: Slice, rows: Ints) -> str:
    return (
        f"{percent(piece.rate)} are wrong {'where' if piece.description else 'among'} "
        f"{slice_name(piece, rows)} ({count(piece.members.sum(), 'row')}), against "
        f"{percent(piece.elsewhere)} elsewhere"
    )


def _record(piece: Slice, rows: Ints) -> dict[str, Any]:
    return {
        "description": slice_name(piece, rows),
        "rows": int(piece.members.sum()),
        "error": piece.rate,
        "error_low": piece.low,
        "error_high": piece.high,
        "error_elsewhere": piece.elsewhere,
        "p_value": piece.p_value,
    }


def _exhibits(
    evidence: Evidence, weak: list[Slice], hard: list[Slice], rows: Ints
) -> list[Exhibit]:
    kinds = [f"Weak slice {at + 1}" for at in range(len(weak))] + ["Overlap"] * len(hard)
    lines = [
        [
            kind,
            slice_name(piece, rows),
            f"{piece.members.sum():,}",
            f"{percent(piece.rate)} ({percent(piece.low)} to {percent(piece.high)})",
            percent(piece.elsewhere),
        ]
        for kind, piece in zip(kinds, weak + hard, strict=True)
    ]
    header = ["Kind", "Slice", "Rows", "Wrong", "Elsewhere"]
    exhibits: list[Exhibit] = [Listing("Where errors gather", header, lines)] if lines else []
    if weak and not weak[0].description:
        groups = [[example(evidence.dataset, r) for r in rows[p.typical[:_TYPICAL]]] for p in weak]
        exhibits.append(Examples("Mistaken rows near each centre", groups, kinds[: len(weak)]))
    return exhibits
