"""Whether old rows still teach what is true of recent ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr

from trueup.errors import InputError
from trueup.numerics.arrays import Ints

_FEWEST_ROWS = 30
_MOST_ROWS = 3_000


@dataclass(frozen=True)
class Staleness:
    """Two classifiers on the same recent rows.

    Attributes:
        old: The accuracy of one trained on the oldest third of the rows.
        recent: Of one trained on as many other rows of the newest third.
        rows: How many rows trained each; as many tested them.
        p_value: Of ``old`` falling so far short by chance, by McNemar's exact test.
    """

    old: float
    recent: float
    rows: int
    p_value: float


def measure_staleness(
    times: Any, labels: Any, predict: Callable[[Ints, Ints], Any], *, seed: int = 0
) -> Staleness | None:
    """Compare learning from old rows with learning from recent ones; None if too few are dated.

    Both training sets have the same size, so that only their age differs.

    Args:
        times: Dates or numbers; rows without one are left out.
        labels: Of any type.
        predict: Trains on the first positions it is given, and returns labels for the second.
        seed: Seeds the samples.
    """
    ranks, labels = pd.factorize(pd.Series(times), sort=True)[0], np.asarray(labels)
    if len(ranks) != len(labels):
        raise InputError(f"There are {len(labels):,} labels, but {len(ranks):,} times.")
    if not (dated := ranks >= 0).any():
        return None
    early, late = np.quantile(ranks[dated], [1 / 3, 2 / 3], method="nearest")
    if early == late:  # most rows share one time, which goes to one side only
        early, late = (early - 1, late) if early else (early, late + 1)
    shuffle = np.random.default_rng(seed).permutation
    old, new = (
        shuffle(np.flatnonzero(dated & (ranks <= early))),
        shuffle(np.flatnonzero(ranks >= late)),
    )
    size = min(len(old), len(new) // 2, _MOST_ROWS)
    if size < _FEWEST_ROWS:
        return None
    tested = new[size : 2 * size]
    from_old, from_new = (
        np.asarray(predict(rows[:size], tested)) == labels[tested] for rows in (old, new)
    )
    p_value = bdtr((from_old & ~from_new).sum(), (from_old != from_new).sum(), 0.5)
    return Staleness(float(from_old.mean()), float(from_new.mean()), size, float(p_value))
