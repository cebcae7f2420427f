"""Drift within one data set: each period beside the first."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from trueup.errors import InputError
from trueup.numerics.arrays import Flags, Ints, sample_rows
from trueup.numerics.two_sample import FEWEST_ROWS
from trueup.shift.columns import compare_counts
from trueup.shift.cross_fit import cross_fitted
from trueup.shift.detection import LEVEL, Shift, detect_shift
from trueup.shift.samples import Pool, Sample, checked_labels, moved_on, paired

_MOST_PERIODS = 6
_PERIOD_ROWS = 150  # the fewest, where there are rows for more than two periods
_SAMPLED_ROWS = 2_500
_LEAST_MOVED = 0.05
_LEAST_LOSS = 0.03


@dataclass(frozen=True)
class Period:
    """The rows of a span of time.

    Attributes:
        start: The earliest time in it.
        end: The latest.
        rows: Their positions in the data.
        shift: How they differ from the rows of the first period; None for that one.
        hits: For a sample of them, whether a model of the first period is right; None without
            labels.
        shares_moved: Whether the class shares differ from the first period's by 5 points or more.
        accuracy_fell: Whether that model is less accurate than on its own period, by 3 or more.
    """

    start: Any
    end: Any
    rows: Ints
    shift: Shift | None
    hits: Flags | None = None
    shares_moved: bool = False
    accuracy_fell: bool = False

    @property
    def drifted(self) -> bool:
        """Whether the features, the class shares or the accuracy have surely changed."""
        return bool(self.shift and self.shift.matters) or self.shares_moved or self.accuracy_fell


def drift_over_time(data: Any, times: Any, labels: Any = None, *, seed: int = 0) -> list[Period]:
    """Cut the rows into up to six periods of about equal size, and compare each with the first.

    With labels this also sees a change in P(y | x), as a fall in accuracy.

    Args:
        data: A frame without the time and label columns, or an array.
        times: Each row's timestamp or number. Rows without one are left out.
        labels: Each row's class.
        seed: Seeds the samples and folds.

    Raises:
        InputError: If the times do not make two periods of ten rows.
    """
    sample, when = paired(data, data)[0], pd.Series(times).reset_index(drop=True)
    if len(when) != len(sample) or when.dtype.kind not in "iufM":
        raise InputError(f"Give a timestamp or a number for each of the {len(sample):,} rows.")
    first, *others = spans = split_in_time(when)
    if not others:
        raise InputError(f"The times do not make two periods of {FEWEST_ROWS} rows each.")
    sample = _without_clocks(sample, first, others[-1])
    level, earliest = LEVEL / len(others), sample.take(first)
    shifts = [None] + [
        detect_shift(earliest, sample.take(rows), level=level, most=_SAMPLED_ROWS, seed=seed)
        for rows in others
    ]
    heads = [
        (when[rows].min(), when[rows].max(), rows, shift)
        for rows, shift in zip(spans, shifts, strict=True)
    ]
    if labels is None:
        return [Period(*head) for head in heads]
    codes = np.unique(checked_labels(labels, len(sample)), return_inverse=True)[1]
    counts = [np.bincount(codes[rows], minlength=codes.max() + 1) for rows in spans]
    changes = [compare_counts(counts[0], later) for later in counts]
    hits = _hits(sample, codes, spans, seed)
    return [
        Period(*head, own, p_value < level and moved >= _LEAST_MOVED, fell(hits[0], own, level))
        for head, own, (moved, p_value) in zip(heads, hits, changes, strict=True)
    ]


def _without_clocks(sample: Sample, first: Ints, last: Ints) -> Sample:
    """Without other dates that follow the time, as a date of closing follows that of opening."""
    ends = zip(sample.columns, sample.take(first).columns, sample.take(last).columns, strict=True)
    kept = [column for column, old, new in ends if not moved_on(old, new)]
    return Sample(columns=kept) if kept else sample


def split_in_time(times: pd.Series) -> list[Ints]:
    """The rows of each period. Rows of one time stay together, and those without one are left."""
    dated = np.flatnonzero(times.notna())
    ranks = times.iloc[dated].rank()
    _, moments, counts = np.unique(ranks, return_inverse=True, return_counts=True)
    periods = int(np.clip(len(dated) // _PERIOD_ROWS, 2, _MOST_PERIODS))
    middles = (counts.cumsum() - counts / 2) / max(len(dated), 1)
    period_of = (middles * periods).astype(np.intp)[moments]
    spans: list[Ints] = []
    for rows in (dated[period_of == period] for period in range(periods)):
        if spans and min(len(rows), len(spans[-1])) < FEWEST_ROWS:
            rows = np.union1d(spans.pop(), rows)
        spans.append(rows)
    return spans


def fell(before: Flags, after: Flags, level: float = LEVEL) -> bool:
    """Whether a share of right answers has surely fallen, and by 3 points or more."""
    loss, pooled = before.mean() - after.mean(), np.concatenate([before, after]).mean()
    error = np.sqrt(pooled * (1 - pooled) * (1 / len(before) + 1 / len(after)))
    return bool(loss >= _LEAST_LOSS and ndtr(-loss / error) < level)


def _hits(sample: Sample, codes: Ints, spans: list[Ints], seed: int) -> list[Flags]:
    """Where a model of the first period is right, in a sample of each."""
    first, *others = spans = [rows[sample_rows(len(rows), _SAMPLED_ROWS, seed)] for rows in spans]
    classes, known = np.unique(codes[first], return_inverse=True)
    later = np.concatenate(others)
    predicted = np.full(len(first) + len(later), classes[0])
    if len(classes) > 1:
        pool = Pool.of(sample.take(first), sample.take(later))
        logits = cross_fitted(pool, np.append(known, np.full(len(later), -1)), seed=seed)
        predicted = classes[logits.argmax(axis=1)]
    right = predicted == codes[np.concatenate(spans)]
    return np.split(right, np.cumsum([len(rows) for rows in spans[:-1]]))
