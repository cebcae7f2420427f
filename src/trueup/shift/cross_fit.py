"""Score every row of a pool with a model that saw neither it nor any copy of it."""

from __future__ import annotations

import numpy as np

from trueup.models.boosting import boosted_probs
from trueup.models.linear import LinearSolver, recalibrated_loss, tune_penalty
from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.folds import assign_folds
from trueup.numerics.likelihood import soft_loss
from trueup.shift.samples import Pool

_MANY_ROWS = 5_000  # from here, half of them train a model nearly as well as three quarters
_AXES = 32


def cross_fitted(pool: Pool, labels: Ints, *, curved: bool = False, seed: int = 0) -> Floats:
    """(rows, classes) logits of the linear head or of trees, whichever predicts better.

    Args:
        pool: The rows.
        labels: Class numbers from 0. A row with -1 is scored, and never learnt from.
        curved: Try trees on points too, not only on tables. They see differences of spread.
        seed: Seeds the folds.
    """
    known = labels >= 0
    # Copies go under a labelled one of them, so that each fold gets its share of every class.
    first = np.argsort(~known, kind="stable")
    folds: Ints = np.empty(len(labels), np.intp)
    many = known.sum() >= max(_MANY_ROWS, 500 * (labels.max() + 1))
    folds[first] = assign_folds(labels[first], pool.copies[first], folds=4 - 2 * many, seed=seed)
    if len(np.unique(folds[known])) < len(np.unique(folds)) or len(np.unique(pool.copies)) < 50:
        folds = assign_folds(labels, seed=seed)  # so few patterns must be seen to be learnt
    targets = np.eye(labels.max() + 1, dtype=np.float32)[labels]

    solver = LinearSolver(pool.points, targets.shape[1])
    tried = [_linear(solver, targets, np.where(known, folds, -1), folds)]
    if pool.table is not None:
        cells, categorical = pool.table.cells, pool.table.categorical
        tried.append(
            np.log(boosted_probs(cells, labels, folds, categorical=categorical, seed=seed))
        )
    elif curved:
        tried.append(np.log(boosted_probs(_outline(pool, solver), labels, folds, seed=seed)))
    return min(tried, key=lambda z: recalibrated_loss(z[known], targets[known], soft_loss))


def _linear(solver: LinearSolver, targets: Floats, learnt_in: Ints, folds: Ints) -> Floats:
    """Tune the penalty on the first fold, then fit without each fold in turn."""
    blocks = [
        (solver.design[rows], targets[rows])
        for rows in (np.flatnonzero(learnt_in == fold) for fold in range(folds.max() + 1))
    ]
    penalty, _ = tune_penalty(
        lambda penalty, start: solver.solve(blocks[1:], soft_loss, penalty, start),
        lambda weights: recalibrated_loss(blocks[0][0] @ weights, blocks[0][1], soft_loss),
        solver.zeros(),
    )
    logits = np.empty(targets.shape, np.float32)
    for fold in range(len(blocks)):
        others = blocks[:fold] + blocks[fold + 1 :]
        # From scratch: another fold's weights have seen this one.
        weights = solver.solve(others, soft_loss, penalty, solver.zeros(), steps=30)
        logits[folds == fold] = solver.design[np.flatnonzero(folds == fold)] @ weights
    return logits


def _outline(pool: Pool, solver: LinearSolver) -> Floats:
    """Few enough columns for trees: the main axes, and each row's length and sparseness."""
    if pool.points.shape[1] <= _AXES:
        return pool.points
    rotated = np.asarray(solver.design)[:, :-1]
    main = rotated[:, np.argsort(-rotated.var(axis=0))[:_AXES]]
    lengths = np.linalg.norm(rotated, axis=1)
    return np.column_stack([main, lengths, np.abs(pool.points).sum(axis=1) / lengths.clip(1e-9)])
