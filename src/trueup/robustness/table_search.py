"""Search the valid rows around each row for one that a model gets wrong, by its scores alone.

A step tries other values for every column, one column at a time, and then combines the best of
them. So a model that adds up its columns falls in one step, and trees, which are flat between
their thresholds, are probed at values that the data takes. Rows that come close start again from
random points, with more values to try.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trueup.numerics.arrays import Flags, Floats, Ints
from trueup.robustness.table_space import Space
from trueup.robustness.table_survey import Survey

_BLOCK = 64  # the numbers probed in one step; with more, only the ends of their windows are

_LEVELS_A_VALUE = 4  # the changes of category tried in a step, for each value of a number
_SWEEPS = 6
_RIVALS = 3
_FIRST_VALUES = 3
_RANDOM_POINTS = 32
_FLAT_SHARE = 0.6  # with more probes that change nothing, a margin does not show how close a row is
_RESTARTS = ((1.0, 12), (0.5, 32), (0.3, 12), (0.3, 12), (0.15, 32), (0.15, 12))
"""A row starts again if its margin is under this share of what it lost, with this many values."""


@dataclass(frozen=True)
class Budget:
    """Numbers move by ``eps`` units in the ``norm``, and ``swaps`` categories may change."""

    eps: float
    norm: str
    swaps: int


class Search:
    """One search around some rows.

    Args:
        leads: From points, and the row of each, to that row's leads over every class.
        space: What is valid.
        origin: The rows.
        budget: How far they may move.
        survey: The values worth trying.
        random: The source of randomness.
    """

    def __init__(
        self,
        leads: Callable[[Floats, Ints], Floats],
        space: Space,
        origin: Floats,
        budget: Budget,
        survey: Survey,
        random: np.random.Generator,
    ) -> None:
        self._model, self._space, self._origin = leads, space, origin
        self._budget, self._survey, self._random = budget, survey, random
        self._down, self._up = space.window(origin, budget.eps)
        self._categories = space.categories[: len(space.categories) * bool(budget.swaps)]
        self._at = np.zeros_like(origin)
        self._leads = leads(origin, np.arange(len(origin)))
        self._labels = self._leads.argmax(axis=1)
        self._tried, self._flat = np.zeros((2, len(origin)))
        self._ignored = np.zeros_like(self._leads)  # infinite for the classes not aimed at
        self._worst, self._least = self._at.copy(), self._leads.min(axis=1)

    @staticmethod
    def probes(space: Space, budget: Budget) -> int:
        """About how many points one step makes for each row."""
        numbers = len(space.numbers)
        if numbers > _BLOCK:
            return 3 * (_BLOCK if budget.norm == "linf" else numbers)
        return max(8 * numbers, _RANDOM_POINTS)

    def run(self) -> tuple[Floats, Floats]:
        """Return the offsets of least margin found, and margins that are negative if broken."""
        clean, rows = self._least.copy(), np.arange(len(self._origin))
        self._descend(rows, _FIRST_VALUES)
        order = np.argsort(self._leads, axis=1)
        blind = self._flat > _FLAT_SHARE * self._tried
        self._sample(self._standing(rows))
        for attempt, (share, values) in enumerate(_RESTARTS):
            near = self._standing(rows[blind | (self._least < share * (clean - self._least))])
            if attempt % 2 and order.shape[1] > 2:  # the nearest class may not be the weakest
                rank = 1 + (attempt // 2) % min(_RIVALS, order.shape[1] - 2)
                self._ignored[:] = np.inf
                self._ignored[rows, order[:, rank]] = 0
            else:
                self._ignored[:] = 0
            if attempt:
                self._sample(near[blind[near]], points=2 * _RANDOM_POINTS)
                self._sample(near[~blind[near]], points=4)
            else:
                self._at[near] = self._worst[near]
                self._leads[near] = self._query(near, self._at[near])
            self._descend(near, values)
        if len(self._space.numbers) <= _BLOCK:
            self._undo_needless_changes()
        return self._worst, self._least

    def _undo_needless_changes(self) -> None:
        """Leave in a broken row only the changes that it takes."""
        for column in range(self._worst.shape[1]):
            several = np.count_nonzero(self._worst, axis=1) > 1
            rows = np.flatnonzero((self._least < 0) & several & (self._worst[:, column] != 0))
            simpler = self._worst[rows]
            simpler[:, column] = 0
            self._worst[rows[self._query(rows, simpler).min(axis=1) < 0], column] = 0

    def _descend(self, rows: Ints, values: int) -> None:
        """Take steps until the margin stops falling."""
        numbers = len(self._space.numbers)
        size = _BLOCK if self._budget.norm == "linf" else max(numbers, 1)
        for sweep in range(_SWEEPS + self._budget.swaps):
            before, order = self._margins(rows), self._random.permutation(numbers)
            for start in range(0, numbers, size):
                block = np.sort(order[start : start + size])
                if not len(standing := self._standing(rows)):
                    return
                # Spread over many numbers, an L2 move is small in each: the slope at hand matters.
                if len(block) > _BLOCK and sweep:
                    self._move_numbers(standing, block, self._small_steps(standing))
                else:
                    self._move_numbers(standing, block, self._options(standing, block, values))
            self._swap_category(self._standing(rows), values)
            after = self._margins(rows)
            # Give up on a row that would need many more sweeps as good as this one.
            rows = self._standing(rows[before - after > 0.1 * after])

    def _move_numbers(self, rows: Ints, block: Ints, options: Floats) -> None:
        space, budget = self._space, self._budget
        columns, at = space.numbers[block], self._at[rows]
        fresh = options != at[:, columns, None]
        fresh[..., 1:] &= options[..., 1:] != options[..., :-1]
        row, column, _ = np.nonzero(fresh)
        probes = at[row]
        probes[np.arange(len(row)), columns[column]] = options[fresh]
        start, found = self._leads[rows], self._query(rows[row], probes)
        fits = np.ones(len(row), bool)
        if budget.norm == "l2":  # the others are valid rows too, and still show the slope
            fits = space.cost(probes[:, space.numbers]) <= budget.eps**2
        self._accept(rows[row[fits]], probes[fits], found[fits])

        # Suppose that the columns' effects add up, and aim at the classes that would then win.
        with np.errstate(invalid="ignore"):
            effects = np.nan_to_num(found - start[row])
        changes = np.zeros((*options.shape, start.shape[1]), np.float32)
        changes[fresh] = effects
        options = np.where(fresh, options, at[:, columns, None])
        hoped = start + self._ignored[rows] + changes.min(axis=2).sum(axis=1)
        combined = []
        for rivals in np.argsort(hoped, axis=1).T[: min(_RIVALS, start.shape[1] - 1)]:
            change = changes[np.arange(len(rows)), :, :, rivals].astype(float)
            if budget.norm == "linf":
                choices = _best_of_each(options, change, at[:, columns])
            else:
                choices = self._within_ball(rows, options, change)
            for choice in choices:
                combined.append(at.copy())
                combined[-1][:, columns] = choice
        self._try(rows, np.stack(combined, axis=1))

    def _options(self, rows: Ints, block: Ints, values: int) -> Floats:
        """(rows, block, options) sorted offsets: none, both ends, and some of the data's values."""
        down, up = self._down[np.ix_(rows, block)], self._up[np.ix_(rows, block)]
        if len(self._space.numbers) > _BLOCK:
            return np.dstack([down, np.zeros_like(up), up])
        inner = np.zeros((*up.shape, values))
        contest = self._contest(rows)
        for place, column in enumerate(self._space.numbers[block]):
            start = self._origin[rows, column]
            window = start + down[:, place], start + up[:, place]
            suggested = self._survey.values(column, window, contest, values, self._random)
            inner[:, place] = np.nan_to_num(suggested - start[:, None])
        inner = inner.clip(down[..., None], up[..., None])
        return np.sort(np.dstack([down, np.zeros_like(up), up, inner]), axis=2)

    def _small_steps(self, rows: Ints) -> Floats:
        """(rows, numbers, 3) offsets: a little down, as they are, and a little up."""
        space = self._space
        step = self._budget.eps * space.unit[space.numbers] / len(space.numbers) ** 0.5
        step = np.where(space.whole[space.numbers], np.ceil(step), step)
        options = self._at[np.ix_(rows, space.numbers)][..., None] + step[:, None] * [-1, 0, 1]
        return options.clip(self._down[rows, :, None], self._up[rows, :, None])

    def _within_ball(self, rows: Ints, options: Floats, change: Floats) -> list[Floats]:
        """Combinations in the L2 ball: the best buys for their cost, and down the slope."""
        space, eps = self._space, self._budget.eps
        costs = (options / space.unit[space.numbers, None]) ** 2

        def bought(price: Floats) -> Floats:
            best = (change + price[:, None, None] * costs).argmin(axis=2)
            return np.take_along_axis(options, best[..., None], 2)[..., 0]

        dear = np.ptp(change, axis=2).sum(axis=1) / eps**2
        cheap = np.zeros_like(dear)
        for _ in range(10):
            price = (cheap + dear) / 2
            fits = space.cost(bought(price)) <= eps**2
            cheap, dear = np.where(fits, cheap, price), np.where(fits, price, dear)
        centred = options - options.mean(axis=2, keepdims=True)
        slopes = (centred * change).sum(axis=2) / (centred**2).sum(axis=2).clip(min=1e-300)
        downhill = space.steepest(slopes, self._down[rows], self._up[rows], eps, "l2")
        halfway = (downhill + self._at[np.ix_(rows, space.numbers)]) / 2
        return [space.shrink(x, eps) for x in (bought(dear), bought(cheap), downhill, halfway)]

    def _swap_category(self, rows: Ints, values: int) -> None:
        """Try other levels of the categories, in place of an earlier change if none is left."""
        if not len(rows) or not len(self._categories):
            return
        count = _LEVELS_A_VALUE * values
        columns, codes = self._survey.levels(
            self._origin[rows], self._contest(rows), count, self._random
        )
        probes = np.repeat(self._at[rows, None], columns.shape[1], axis=1)
        self._set_levels(rows, probes, columns, codes)
        self._try(rows, probes)

    def _set_levels(self, rows: Ints, probes: Floats, columns: Ints, codes: Ints) -> None:
        """Change one category in each of (rows, probes, columns), undoing another if need be."""
        row, probe = np.arange(len(rows))[:, None], np.arange(probes.shape[1])[None]
        probes[row, probe, columns] = np.nan_to_num(codes - self._origin[rows[row], columns])
        changed = probes[:, :, self._categories] != 0
        row, probe = np.nonzero(changed.sum(axis=2) > self._budget.swaps)
        newest = columns[row, probe, None]
        others = changed[row, probe] & (self._categories != newest)
        undone = (others * (1 + self._random.random(others.shape))).argmax(axis=1)
        probes[row, probe, self._categories[undone]] = 0

    def _sample(self, rows: Ints, points: int = _RANDOM_POINTS) -> None:
        """Move to the best of some random points, most of them at the ends of the window."""
        if not len(rows):
            return
        space, random = self._space, self._random
        options = self._options(rows, np.arange(len(space.numbers)), 3)
        width = options.shape[2]
        picks = random.integers(-2, width + 2, (*options.shape[:2], points)).clip(0, width - 1)
        numbers = np.take_along_axis(options, picks, axis=2).transpose(0, 2, 1)
        if self._budget.norm == "l2":
            kept = random.random(numbers.shape) < random.random((len(rows), points, 1))
            numbers = space.shrink(numbers * kept, self._budget.eps)
        probes = np.zeros((len(rows), points, self._at.shape[1]))
        probes[:, :, space.numbers] = numbers
        for _ in range(min(self._budget.swaps, len(self._categories))):
            columns = random.choice(self._categories, (len(rows), points))
            self._set_levels(rows, probes, columns, random.integers(space.levels[columns]))
        self._try(rows, probes, leave=True)

    def _try(self, rows: Ints, probes: Floats, *, leave: bool = False) -> None:
        """Score (rows, probes, columns) offsets, and move to the best if it is better."""
        fresh: Flags = (probes != self._at[rows, None]).any(axis=2) | leave
        owners, probes = rows[np.nonzero(fresh)[0]], probes[fresh]
        if leave:
            self._leads[rows] = np.inf
        self._accept(owners, probes, self._query(owners, probes))

    def _accept(self, owners: Ints, offsets: Floats, leads: Floats) -> None:
        rows, best = _least_of_each(owners, margins := leads.min(axis=1))
        self._tried += np.bincount(owners, minlength=len(self._tried))
        self._flat += np.bincount(owners, margins == self._least[owners], len(self._flat))
        lower = margins[best] < self._least[rows]
        self._worst[rows[lower]] = offsets[best[lower]]
        self._least[rows[lower]] = margins[best[lower]]
        rows, best = _least_of_each(owners, aimed := (leads + self._ignored[owners]).min(axis=1))
        lower = aimed[best] < self._margins(rows)
        self._at[rows[lower]], self._leads[rows[lower]] = offsets[best[lower]], leads[best[lower]]

    def _query(self, owners: Ints, offsets: Floats) -> Floats:
        if not len(owners):
            return self._leads[:0]
        return self._model(self._space.moved(self._origin[owners], offsets), owners)

    def _contest(self, rows: Ints) -> tuple[Ints, Ints]:
        return self._labels[rows], (self._leads[rows] + self._ignored[rows]).argmin(axis=1)

    def _margins(self, rows: Ints) -> Floats:
        return np.asarray((self._leads[rows] + self._ignored[rows]).min(axis=1))

    def _standing(self, rows: Ints) -> Ints:
        return rows[self._least[rows] >= 0]


def _best_of_each(options: Floats, change: Floats, now: Floats) -> list[Floats]:
    """Every column at its best option; and only the more helpful half, in case they clash."""
    best = np.take_along_axis(options, change.argmin(axis=2)[..., None], 2)[..., 0]
    gains = -change.min(axis=2)
    helpful = gains > 0
    ranks = np.argsort(np.argsort(-gains, axis=1), axis=1)
    half = helpful & (2 * ranks <= helpful.sum(axis=1, keepdims=True))
    return [np.where(helpful, best, now), np.where(half, best, now)]


def _least_of_each(owners: Ints, values: Floats) -> tuple[Ints, Ints]:
    """The distinct ``owners``, which are sorted, and the position of each one's least value."""
    if not len(owners):
        return owners, owners
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    least = np.repeat(np.minimum.reduceat(values, starts), np.diff(starts, append=len(owners)))
    hits = np.flatnonzero(values == least)
    return owners[starts], hits[np.searchsorted(hits, starts)]
