"""Which values of each column sway a model, learnt once and used for every row.

Trees can carve out a single value, such as one amount of capital gain, that a row's own few probes
would miss. A survey sweeps each column through the data's values at a few rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trueup.numerics.arrays import Floats, Ints, sample_rows
from trueup.robustness.table_space import Space

_ROWS = 16
_VALUES = 256


@dataclass(frozen=True)
class Survey:
    """The scores along each of a space's ``numbers``.

    Attributes:
        values: For each number, the sorted values that were tried.
        scores: For each number, (sweeps, classes, values). The first sweep is the others' mean.
    """

    values: list[Floats]
    scores: list[Floats]

    @classmethod
    def take(cls, model: Callable[[Floats], Floats], space: Space, points: Floats) -> Survey:
        """Sweep some of ``points`` through the values that any of them takes."""
        rows, values, scores = points[sample_rows(len(points), _ROWS)].astype(float), [], []
        for column in space.numbers:
            seen = np.unique(points[~np.isnan(points[:, column]), column])
            seen = seen[np.linspace(0, len(seen) - 1, min(len(seen), _VALUES)).astype(int)]
            seen = seen if len(seen) else space.low[[column]]
            probes = np.repeat(rows, len(seen), axis=0)
            probes[:, column] = np.tile(seen, len(rows))
            sweeps = model(probes).reshape(len(rows), len(seen), -1).transpose(0, 2, 1)
            values.append(seen.astype(float))
            scores.append(np.concatenate([sweeps.mean(axis=0, keepdims=True), sweeps], dtype="f4"))
        return cls(values, scores)

    def suggest(
        self,
        number: int,
        window: tuple[Floats, Floats],
        contest: tuple[Ints, Ints],
        count: int,
        random: np.random.Generator,
    ) -> Floats:
        """(rows, count) values of a number, in each row's (least, greatest) where it has any.

        Each is the value that most favoured the second class of the ``contest`` over the first in
        some sweep; after the first few, they are drawn evenly from the window.
        """
        values, scores = self.values[number], self.scores[number]
        first = np.searchsorted(values, window[0])
        last = np.searchsorted(values, window[1], "right")
        spread = (np.arange(count) + random.random((len(first), count))) / count
        picks = first[:, None] + (spread * (last - first)[:, None]).astype(int)
        places = np.arange(len(values))
        outside = (places < first[:, None]) | (places >= last[:, None])
        sweeps = [0, *1 + random.permutation(len(scores) - 1)][: count // 2 + 1]
        for slot, sweep in zip(random.permutation(count), sweeps, strict=False):
            leads = scores[sweep, contest[0]] - scores[sweep, contest[1]]
            picks[:, slot] = np.where(outside, np.inf, leads).argmin(axis=1)
        return values[picks.clip(max=len(values) - 1)]
