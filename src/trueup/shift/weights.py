"""Importance weights: ``p_new(x) / p_old(x)`` for each old row, to undo a covariate shift.

They need no labels, so they serve regressors too: pass them as ``sample_weight``. Each function
takes two frames or two arrays, and returns weights with a mean of 1.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from trueup.errors import InputError
from trueup.numerics.arrays import Floats, row_chunks, sample_rows
from trueup.numerics.kernels import squared_distances, typical
from trueup.shift.domains import MOST_ROWS, Separation, separate
from trueup.shift.priors import mixture_shares
from trueup.shift.samples import Pool, paired

_CENTRES = 100
_FOLDS = 5
_WIDTHS = 2.0 ** np.arange(3, -5, -1)  # times the median squared distance; smoothest first
_RIDGES = 10.0 ** np.arange(0, -4, -1)
_KLIEP_STEPS = 200

# From the kernel values of old and new rows: coefficients for each setting of the method.
_Solver: TypeAlias = Callable[[Floats, Floats], list[Floats]]
# From the ratios of held-out old and new rows: a loss.
_Criterion: TypeAlias = Callable[[Floats, Floats], float]


class NoOverlapError(InputError):
    """Most new rows lie where there are no old ones, so no weights can make up the difference."""

    def __init__(self, overlap: float) -> None:
        super().__init__(
            f"Importance weights are refused: only {overlap:.0%} of the new rows lie among the old "
            "ones, and no weighting of old rows can stand for the rest. Label some new rows, or "
            "align the two sets."
        )


def classifier_weights(source: Any, target: Any, *, seed: int = 0) -> Floats:
    """The odds of a calibrated, cross-fitted classifier of new against old rows, capped at 20.

    This is the one to use on tables and in many dimensions.

    Raises:
        NoOverlapError: If most new rows lie where there are no old ones.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(4000, 1))
        >>> weights = classifier_weights(x[:2000], x[2000:] + 0.5)
        >>> float(np.average(x[:2000, 0], weights=weights).round(1))
        0.5
    """
    return _overlapping(source, target, seed)[1].weights


def ulsif_weights(source: Any, target: Any, *, seed: int = 0) -> Floats:
    """Fit the ratio by least squares, on Gaussians around new rows (Kanamori et al., 2009).

    The width and the ridge are cross-validated. It raises as :func:`classifier_weights` does.
    """

    def solve(old: Floats, new: Floats) -> list[Floats]:
        second_moments = old.T @ old / len(old)
        unit = np.trace(second_moments) / len(second_moments) * np.eye(len(second_moments))
        return [
            np.linalg.solve(second_moments + ridge * unit, new.mean(axis=0)).clip(min=0)
            for ridge in _RIDGES
        ]

    def squared_error(old: Floats, new: Floats) -> float:
        return float(np.mean(old**2) / 2 - np.mean(new))

    return _kernel_weights(source, target, solve, squared_error, seed)


def kliep_weights(source: Any, target: Any, *, seed: int = 0) -> Floats:
    """Fit the ratio that makes the new rows likeliest, on the same Gaussians (Sugiyama, 2008).

    The width is cross-validated. It raises as :func:`classifier_weights` does.
    """

    def solve(old: Floats, new: Floats) -> list[Floats]:
        # Each Gaussian over its mean on the old rows is a ratio, and so is any mixture of them.
        masses = old.mean(axis=0)
        even = np.full(len(masses), 1 / len(masses))
        return [mixture_shares(new / masses, even, steps=_KLIEP_STEPS) / masses]

    def surprise(old: Floats, new: Floats) -> float:
        return float(np.log(np.mean(old)) - np.mean(np.log(new)))

    return _kernel_weights(source, target, solve, surprise, seed)


def _overlapping(source: Any, target: Any, seed: int) -> tuple[Pool, Separation]:
    old, new = paired(source, target)
    pool = Pool.of(old, new.take(sample_rows(len(new), MOST_ROWS, seed)))
    separation = separate(pool, seed)
    if not separation.overlaps:
        raise NoOverlapError(separation.overlap)
    return pool, separation


def _kernel_weights(
    source: Any, target: Any, solve: _Solver, criterion: _Criterion, seed: int
) -> Floats:
    pool, _ = _overlapping(source, target, seed)
    random = np.random.default_rng(seed)
    old, new = pool.points[: pool.split], random.permutation(pool.points[pool.split :])
    # A centre is its own nearest row, which would flatter narrow widths, so centres are set aside.
    centres, new = np.split(new, [min(_CENTRES, len(new) // 2)])
    sampled = old[random.permutation(len(old))[:MOST_ROWS]]
    distances = [squared_distances(points, centres) for points in (sampled, new)]
    folds = [np.arange(len(part)) % _FOLDS for part in distances]

    def held_out_losses(width: float) -> Floats:
        ours, theirs = (_gaussians(part, width) for part in distances)
        losses = []
        for fold in range(_FOLDS):
            aside, new_aside = folds[0] == fold, folds[1] == fold
            fits = (c / np.mean(ours[~aside] @ c) for c in solve(ours[~aside], theirs[~new_aside]))
            losses.append([criterion(ours[aside] @ c, theirs[new_aside] @ c) for c in fits])
        return np.mean(losses, axis=0)

    widths = typical(distances[1]) * _WIDTHS
    losses = np.array([held_out_losses(width) for width in widths])
    at, setting = np.unravel_index(losses.argmin(), losses.shape)
    coefficients = solve(*(_gaussians(part, widths[at]) for part in distances))[setting]
    parts = (squared_distances(old[rows], centres) for rows in row_chunks(*old.shape))
    weights = np.concatenate([_gaussians(part, widths[at]) @ coefficients for part in parts])
    return weights / weights.mean()


def _gaussians(distances: Floats, width: float) -> Floats:
    return np.exp(np.maximum(distances / -width, -40))
