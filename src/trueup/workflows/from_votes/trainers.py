"""The two kinds of classifier that are trained on votes."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from trueup.models.boosting import Trees, grow_trees
from trueup.models.linear import WEAK_PENALTY, Dense, LinearSolver
from trueup.numerics.arrays import Floats, Ints
from trueup.workflows.from_votes.pool import Pool

_ROUNDS = 100


class LinearTrainer:
    """Linear heads."""

    name = "linear head"
    settings = (0.03, 0.3, 3.0)
    """The penalties to try on trusted rows."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._classes = pool, len(pool.classes)
        self._solver = LinearSolver(pool.features.inputs, self._classes)

    def train(self, rows: Ints, targets: Floats) -> Dense:
        """Train on rows whose targets sum to their weights."""
        return self._solver.fit(rows, targets, WEAK_PENALTY)

    def train_trusted(self, some: Ints, setting: float) -> Dense:
        """Train on some positions of ``Pool.trusted`` alone."""
        return self._small.fit(some, np.eye(self._classes)[self._pool.labels[some]], setting)

    @cached_property
    def _small(self) -> LinearSolver:
        """Knows only the phrases and directions that trusted rows have, which is far quicker."""
        return LinearSolver(self._pool.features.inputs[self._pool.trusted], self._classes)


class TreeTrainer:
    """Boosted trees, for tables."""

    name = "LightGBM"
    settings = (0.4 * _ROUNDS,)
    """The numbers of rounds to try on trusted rows."""

    def __init__(self, pool: Pool, seed: int) -> None:
        self._pool, self._seed = pool, seed

    def train(self, rows: Ints, targets: Floats, rounds: int = _ROUNDS) -> Trees:
        """Train on rows whose targets sum to their weights."""
        table = self._pool.features.table
        assert table is not None
        return grow_trees(
            table.cells[rows],
            targets,
            rounds=rounds,
            categorical=table.categorical,
            seed=self._seed,
        )[0]

    def train_trusted(self, some: Ints, setting: float) -> Trees:
        """Train on some positions of ``Pool.trusted`` alone."""
        targets = np.eye(len(self._pool.classes))[self._pool.labels[some]]
        return self.train(self._pool.trusted[some], targets, int(setting))
