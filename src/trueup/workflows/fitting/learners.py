"""What ``fit`` can train without PyTorch. A learner tunes itself once, and refits with that."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import entr

from trueup.models.boosting import Trees, grow_trees
from trueup.models.linear import Dense, LinearSolver, recalibrated_loss, tune_penalty
from trueup.numerics.arrays import Flags, Floats, Ints, sample_rows
from trueup.numerics.likelihood import Loss, soft_loss
from trueup.workflows.features import Features
from trueup.workflows.fitting.classifiers import Classifier, logits_of

_TUNING_ROWS = 10_000
_STEPS = 40
_AMPLE_TUNING_ROWS = (
    2_000  # on so many, choosing the number of rounds flatters the trees by nothing
)


@dataclass(frozen=True)
class Task:
    """The rows that learners draw on.

    Attributes:
        features: Of every row.
        tuning: The rows that a learner sets aside, among those it is given, to tune on.
        classes: How many there are.
        seed: For all randomness.
    """

    features: Features
    tuning: Flags
    classes: int
    seed: int

    @cached_property
    def solver(self) -> LinearSolver:
        """Shared by the linear learners."""
        return LinearSolver(self.features.points, self.classes)

    def tuned_trees(self, rows: Ints, targets: Floats) -> tuple[Trees, int]:
        """Trees that stop by the tuning rows, and their rounds. Each set is grown only once."""
        table, aside = self.features.table, self.tuning[rows]
        assert table is not None
        key = hashlib.sha256(rows.tobytes() + targets.tobytes()).digest()
        if key not in self._grown:
            self._grown[key] = grow_trees(
                table.cells[rows[~aside]],
                targets[~aside],
                validation=(table.cells[rows[aside]], targets[aside]) if aside.any() else None,
                categorical=table.categorical,
                seed=self.seed,
            )
        return self._grown[key]

    @cached_property
    def _grown(self) -> dict[bytes, tuple[Trees, int]]:
        return {}


class Learner(Protocol):
    """A way to train."""

    def fit(self, rows: Ints, targets: Floats) -> Classifier:
        """Train on some rows, with a (rows, classes) target for each."""


class LinearLearner:
    """The linear head, with its penalty tuned on the first call."""

    name = "linear head"

    def __init__(self, task: Task, loss: Loss = soft_loss) -> None:
        self._task, self._solver, self._loss = task, task.solver, loss
        self._tuned: tuple[float, Floats] | None = None

    def fit(self, rows: Ints, targets: Floats) -> Dense:
        """Train, starting from the last solution."""
        solver = self._solver
        penalty, start = self._tuned or self._tune(rows, targets)
        weights = solver.solve([(solver.design[rows], targets)], self._loss, penalty, start, _STEPS)
        self._tuned = penalty, weights
        return solver.export(weights)

    def _tune(self, rows: Ints, targets: Floats) -> tuple[float, Floats]:
        task, solver = self._task, self._solver
        sample = sample_rows(len(rows), max(_TUNING_ROWS, 50 * task.classes), task.seed)
        design, targets, aside = (
            solver.design[rows[sample]],
            targets[sample],
            task.tuning[rows[sample]],
        )
        training, held_out = [(design[~aside], targets[~aside])], design[aside]
        # No model gets below the entropy of soft targets, so progress is measured from there.
        least = float(entr(targets[aside]).sum()) if self._loss is soft_loss else 0
        return tune_penalty(
            lambda penalty, start: solver.solve(training, self._loss, penalty, start),
            lambda weights: (
                recalibrated_loss(held_out @ weights, targets[aside], self._loss) - least
            ),
            solver.zeros(),
        )


class TreeLearner:
    """LightGBM, with its number of rounds tuned on the first call."""

    name = "LightGBM"

    def __init__(self, task: Task) -> None:
        self._task = task
        self._rounds: int | None = None

    def fit(self, rows: Ints, targets: Floats) -> Trees:
        """Train."""
        table, seed = self._task.features.table, self._task.seed
        assert table is not None
        if self._rounds is None:
            self._rounds = self._task.tuned_trees(rows, targets)[1]
        return grow_trees(
            table.cells[rows],
            targets,
            rounds=self._rounds,
            categorical=table.categorical,
            seed=seed,
        )[0]


def plain_learner(task: Task, rows: Ints, targets: Floats) -> type[LinearLearner | TreeLearner]:
    """The linear head; for a table, the better of it and trees on the tuning rows."""
    if task.features.table is None:
        return LinearLearner
    aside = task.tuning[rows]
    inner = replace(task, tuning=np.roll(task.tuning, 1))  # other rows, for their own tuning

    def loss(kind: type[LinearLearner | TreeLearner]) -> float:
        classifier: Classifier
        if kind is TreeLearner and aside.sum() >= _AMPLE_TUNING_ROWS:
            classifier = task.tuned_trees(rows, targets)[0]
        else:
            classifier = kind(inner).fit(rows[~aside], targets[~aside])
        return recalibrated_loss(
            logits_of(classifier, task.features, rows[aside]), targets[aside], soft_loss
        )

    return TreeLearner if loss(TreeLearner) < loss(LinearLearner) else LinearLearner
