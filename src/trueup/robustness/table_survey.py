"""Which values of each column sway a model, learnt once and used for every row.

Trees can carve out a single value, such as one amount of capital gain, that a row's own few probes
would miss. A survey sweeps each column through the data's values at a few rows.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from trueup.numerics.arrays import Floats, Ints, sample_rows
from trueup.robustness.table_space import Space

_ROWS = 16
_VALUES = 256
_LEVELS = 1024


class Survey:
    """A model's scores along each column, measured when first needed.

    A contest is the (own class, rival class) of each row.

    Args:
        model: From points to scores.
        space: What is valid.
        points: The data.
    """

    def __init__(self, model: Callable[[Floats], Floats], space: Space, points: Floats) -> None:
        self._model, self._space, self._points = model, space, points
        self._rows = points[sample_rows(len(points), _ROWS)].astype(float)
        self._swept: dict[int, tuple[Floats, Floats]] = {}

    def values(
        self,
        column: int,
        window: tuple[Floats, Floats],
        contest: tuple[Ints, Ints],
        count: int,
        random: np.random.Generator,
    ) -> Floats:
        """(rows, count) values of a number, in each row's (least, greatest) where it has any.

        Half are those that most favoured the rival in some sweep; the rest are drawn evenly.
        """
        values, scores = self._sweep(column)
        first = np.searchsorted(values, window[0])
        last = np.searchsorted(values, window[1], "right")
        spread = (np.arange(count) + random.random((len(first), count))) / count
        picks = first[:, None] + (spread * (last - first)[:, None]).astype(int)
        places = np.arange(len(values))
        outside = (places < first[:, None]) | (places >= last[:, None])
        sweeps = [0, *1 + random.permutation(len(self._rows))][: count // 2 + 1]
        for slot, sweep in zip(random.permutation(count), sweeps, strict=False):
            leads = scores[sweep, contest[0]] - scores[sweep, contest[1]]
            picks[:, slot] = np.where(outside, np.inf, leads).argmin(axis=1)
        return values[picks.clip(max=len(values) - 1)]

    def levels(
        self, origin: Floats, contest: tuple[Ints, Ints], count: int, random: np.random.Generator
    ) -> tuple[Ints, Ints]:
        """The (rows, count) columns and codes of the changes of category that promise most."""
        rows, sweep = np.arange(len(origin)), 1 + random.integers(len(self._rows))
        columns, codes, promise = [], [], []
        for column in self._space.categories:
            levels, scores = self._sweep(column)
            both = scores[0] + scores[sweep]
            leads = both[contest[0]] - both[contest[1]]
            own = np.searchsorted(levels, origin[:, column]).clip(max=len(levels) - 1)
            leads -= leads[rows, own][:, None]
            leads[np.isnan(origin[:, column])] = np.inf
            columns += [column] * len(levels)
            codes.append(levels.astype(int))
            promise.append(leads + 1e-6 * random.random(leads.shape, np.float32))  # parts ties
        picks = np.argsort(np.hstack(promise), axis=1)[:, :count]
        return np.array(columns)[picks], np.concatenate(codes)[picks]

    def _sweep(self, column: int) -> tuple[Floats, Floats]:
        """Sorted values, and (sweeps, classes, values) scores; the first is the others' mean."""
        if column not in self._swept:
            given = self._points[:, column]
            seen = np.unique(given[~np.isnan(given)]).astype(float)
            most = _LEVELS if self._space.levels[column] else _VALUES
            seen = seen[np.linspace(0, len(seen) - 1, min(len(seen), most)).astype(int)]
            seen = seen if len(seen) else self._space.low[[column]]
            probes = np.repeat(self._rows, len(seen), axis=0)
            probes[:, column] = np.tile(seen, len(self._rows))
            sweeps = self._model(probes).reshape(len(self._rows), len(seen), -1).transpose(0, 2, 1)
            mean = sweeps.mean(axis=0, keepdims=True)
            self._swept[column] = seen, np.concatenate([mean, sweeps], dtype=np.float32)
        return self._swept[column]
