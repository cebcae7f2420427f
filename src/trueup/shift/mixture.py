"""Find the old classes among new rows, as Gaussians that share one covariance."""

from __future__ import annotations

import numpy as np

from trueup.numerics.arrays import Floats
from trueup.numerics.likelihood import softmax

_STEPS = 50
_JITTER = 1e-6


def fit_mixture(old: Floats, known: Floats, new: Floats, guess: Floats) -> tuple[Floats, float]:
    """Fit the old classes to the new rows by EM, letting them move and stretch only together.

    Args:
        old: (rows, width) held-out scores of the old rows.
        known: Their one-hot labels.
        new: The scores of the new rows.
        guess: Class shares that count as much as the rows' own. Sharp clusters overrule them.

    Returns:
        The new rows' memberships, and the gain in their mean log-likelihood over one Gaussian.
    """
    old, new = _whitened(old - old.mean(axis=0), new - new.mean(axis=0))
    rows, width = new.shape
    if not width:
        return np.tile(guess, (rows, 1)), 0.0
    shares, means = known.mean(axis=0), known.T @ old / known.sum(axis=0)[:, None]
    stretch, spread = new.std() / old.std(), old - known @ means
    usual = stretch**2 * (spread.T @ spread / len(old)) + _JITTER * np.eye(width)

    def steadied(covariance: Floats) -> Floats:
        return (rows * covariance + width * usual) / (rows + width)

    total, within = new.T @ new / rows, usual
    for _ in range(_STEPS):
        precision = np.linalg.inv(within)
        logits = _log_odds(new, stretch * means, precision) + np.log(shares)
        probs, used = softmax(logits), shares
        found, sums = probs.mean(axis=0), probs.T @ new / rows
        shares, means = (found + guess) / 2, means - found @ means
        pulls = means @ precision
        stretch = max(np.vdot(sums, pulls) / (found @ (pulls * means).sum(axis=1) + _JITTER), 0)
        within = steadied(_scatter(total, sums, found, stretch * means))

    # The log of the sum of exp(logits), as if the shares had been free.
    gain = np.mean(logits.max(axis=1) - np.log(probs.max(axis=1))) + found @ np.log(found / used)
    ratio = precision @ steadied(total)
    return probs, float(gain + (np.linalg.slogdet(ratio)[1] - np.trace(ratio) + width) / 2)


def settled(points: Floats, probs: Floats, steps: int = _STEPS) -> Floats:
    """Memberships once each class has been let go to the middle of its own cluster."""
    total = points.T @ points / len(points)
    for _ in range(steps):
        found, sums = probs.mean(axis=0) + _JITTER, probs.T @ points / len(points)
        centres = sums / found[:, None]
        within = _scatter(total, sums, found, centres) + 1e-3 * np.eye(len(total))
        probs = softmax(_log_odds(points, centres, np.linalg.inv(within)) + np.log(found))
    return probs


def _whitened(old: Floats, new: Floats) -> tuple[Floats, Floats]:
    """Without the directions in which either does not vary."""
    values, axes = np.linalg.eigh(old.T @ old / len(old) + new.T @ new / len(new))
    varying = np.minimum(np.ptp(old @ axes, axis=0), np.ptp(new @ axes, axis=0)) > _JITTER
    kept = (values > 1e-4 * values.max()) & varying
    axes = axes[:, kept] / np.sqrt(values[kept], dtype=np.float64)
    return old @ axes, new @ axes


def _log_odds(points: Floats, centres: Floats, precision: Floats) -> Floats:
    """Each Gaussian's log density, less that of one at the origin."""
    pulls = centres @ precision
    return points @ pulls.T - (pulls * centres).sum(axis=1) / 2


def _scatter(total: Floats, sums: Floats, shares: Floats, centres: Floats) -> Floats:
    """The covariance of rows around their centres, from their moments."""
    return total - sums.T @ centres - centres.T @ sums + (centres.T * shares) @ centres
