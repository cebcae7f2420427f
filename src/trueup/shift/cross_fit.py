"""Score every row of a pool with a model that saw neither it nor any copy of it."""

from __future__ import annotations

import numpy as np

from trueup.models.boosting import boosted_probs
from trueup.models.linear import LinearSolver, recalibrated_loss, tune_penalty
from trueup.numerics.arrays import Flags, Floats, Ints, sample_rows
from trueup.numerics.folds import assign_folds
from trueup.numerics.likelihood import soft_loss
from trueup.shift.alignment import WIDE, main_axes
from trueup.shift.samples import Pool

_MANY_ROWS = 5_000  # from here, half of them train a model nearly as well as three quarters


def cross_fitted(pool: Pool, labels: Ints, *, curved: bool = False, seed: int = 0) -> Floats:
    """(rows, classes) logits of the linear head or of trees, whichever predicts better.

    Args:
        pool: The rows.
        labels: Class numbers from 0. A row with -1 is scored, and never learnt from.
        curved: Try trees on points too, not only on tables. They see differences of spread.
        seed: Seeds the folds.
    """
    known, folds = labels >= 0, _folds(pool, labels, seed)
    targets = np.eye(labels.max() + 1, dtype=np.float32)[labels[known]]
    tried = [_linear(pool.points, known, targets, folds)]
    if table := pool.table:
        probs = boosted_probs(table.cells, labels, folds, categorical=table.categorical, seed=seed)
        tried.append(np.log(probs))
    elif curved:
        tried.append(np.log(boosted_probs(_outline(pool.points), labels, folds, seed=seed)))
    return min(tried, key=lambda logits: recalibrated_loss(logits[known], targets, soft_loss))


def _folds(pool: Pool, labels: Ints, seed: int) -> Ints:
    """Copies go under a labelled one of them, so that each fold has its share of every class."""
    count = 2 if np.sum(labels >= 0) >= max(_MANY_ROWS, 500 * (labels.max() + 1)) else 4
    order, folds = np.argsort(labels < 0, kind="stable"), np.empty(len(labels), np.intp)
    folds[order] = assign_folds(labels[order], pool.copies[order], folds=count, seed=seed)
    return folds


def _linear(points: Floats, known: Flags, targets: Floats, folds: Ints) -> Floats:
    """Tune the penalty on the first fold, then fit without each fold in turn."""
    solver = LinearSolver(points[known], targets.shape[1])
    members = (np.flatnonzero(folds[known] == fold) for fold in range(folds.max() + 1))
    blocks = [(solver.design[rows], targets[rows]) for rows in members]
    penalty, _ = tune_penalty(
        lambda penalty, start: solver.solve(blocks[1:], soft_loss, penalty, start),
        lambda weights: recalibrated_loss(blocks[0][0] @ weights, blocks[0][1], soft_loss),
        solver.zeros(),
    )
    logits = np.empty((len(points), targets.shape[1]), np.float32)
    for fold in range(len(blocks)):
        others = blocks[:fold] + blocks[fold + 1 :]
        # From scratch: another fold's weights have seen this one.
        weights = solver.solve(others, soft_loss, penalty, solver.zeros(), steps=30)
        logits[folds == fold] = solver.export(weights).logits(points[folds == fold])
    return logits


def _outline(points: Floats) -> Floats:
    """Few enough columns for trees: the main axes, and each row's length and sparseness."""
    if points.shape[1] <= WIDE:
        return points
    centred = points - points.mean(axis=0)
    axes = main_axes(centred[sample_rows(len(centred), _MANY_ROWS)], WIDE)
    lengths = np.linalg.norm(centred, axis=1)
    sparseness = np.abs(points).sum(axis=1) / lengths.clip(min=1e-9)
    return np.column_stack([centred @ axes, lengths, sparseness])
