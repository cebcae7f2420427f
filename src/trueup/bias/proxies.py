"""Find what reveals a row's group to a model that is not told it."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from trueup.bias.groups import as_columns, intersect
from trueup.bias.parity import MOST_GROUPS
from trueup.bias.rules import Bins
from trueup.models.linear import LinearSolver, recalibrated_loss
from trueup.numerics.arrays import Floats, Ints, sample_rows
from trueup.numerics.folds import assign_folds
from trueup.numerics.likelihood import entropy, soft_loss

_PRIOR_ROWS = 2.0
_MOST_ROWS = 4_000
_PENALTY = 0.25


def proxy_scores(frame: Any, groups: Any, *, seed: int = 0) -> pd.Series:
    """The share of the uncertainty about the group that each column removes, highest first.

    This is Theil's U, with each half of the rows predicted from the other, so that a column with
    many values gains nothing by chance. 0 is nothing and 1 is everything.

    Example:
        >>> frame = pd.DataFrame({"title": ["Mr", "Ms"] * 200, "floor": [1, 1, 2, 2] * 100})
        >>> proxy_scores(frame, ["m", "f"] * 200).round(1).to_dict()
        {'title': 1.0, 'floor': 0.0}
    """
    frame = frame if hasattr(frame, "columns") else pd.DataFrame(frame)
    codes, halves = _halves(groups, len(frame), seed)
    prior, blind = np.bincount(codes) / len(codes), entropy(codes)

    def score(bins: Bins) -> float:
        counts = np.zeros((2, bins.count, len(prior)))
        np.add.at(counts, (halves, bins.codes, codes), 1)
        chances = (counts + _PRIOR_ROWS * prior) / (counts.sum(2, keepdims=True) + _PRIOR_ROWS)
        return _explained(-float(np.log(chances[1 - halves, bins.codes, codes]).sum()), blind)

    scores = {name: score(Bins.of(pd.Series(frame[name]))) for name in frame.columns}
    return pd.Series(scores, dtype=float).sort_values(ascending=False, kind="stable")


def joint_proxy_score(points: Floats, groups: Any, *, seed: int = 0) -> float:
    """The same for all of some (rows, dimensions) features together, by a linear classifier."""
    codes, halves = _halves(groups, len(points), seed)
    rows = sample_rows(len(codes), _MOST_ROWS, seed)
    targets, seen = np.eye(codes.max() + 1, dtype=np.float32)[codes[rows]], halves[rows] == 0
    sample = np.asarray(points)[rows].astype(np.float32)
    head = LinearSolver(sample, targets.shape[1]).fit(np.flatnonzero(seen), targets[seen], _PENALTY)
    loss = recalibrated_loss(head.logits(sample[~seen]), targets[~seen], soft_loss)
    return _explained(loss, entropy(codes[rows][~seen]))


def _explained(loss: float, blind_loss: float) -> float:
    return max(1 - loss / blind_loss, 0) if blind_loss else 0.0


def _halves(groups: Any, rows: int, seed: int) -> tuple[Ints, Ints]:
    codes = intersect(as_columns(groups, rows)).largest(MOST_GROUPS).codes
    return codes, assign_folds(codes, folds=2, seed=seed)
