"""Split-conformal thresholds for every coverage at once, also from noisy labels."""

from __future__ import annotations

import numpy as np

from trueup.numerics.arrays import Floats

LEVELS = 1000


def set_thresholds(probs: Floats, truth: Floats) -> Floats:
    """Entry i is the least probability to admit to a set, for a coverage of ``i / 1000``.

    With one-hot ``truth`` this is ordinary split conformal prediction. With unbiased estimates of
    it, the share of true classes above each threshold is estimated from noisy labels (after Sesia,
    Wang and Tong, 2023), and two standard errors of that correction are allowed for.

    Args:
        probs: (rows, classes) held-out probabilities.
        truth: (rows, classes) one-hot labels, or unbiased estimates of them.
    """
    rows = len(probs)
    order = np.argsort(-probs, axis=None)
    covered = truth.ravel()[order].cumsum(dtype=np.float64)
    # A row's count has variance E[c²] - E[c], which is 0 for one-hot labels.
    in_row = np.argsort(-probs, axis=1)
    counts = np.take_along_axis(truth, in_row, axis=1).cumsum(axis=1)
    steps = np.empty_like(truth)
    np.put_along_axis(steps, in_row, np.diff(counts * (counts - 1), axis=1, prepend=0), axis=1)
    covered -= 2 * np.sqrt(steps.ravel()[order].cumsum(dtype=np.float64).clip(min=0))

    return _thresholds(probs.ravel()[order], covered, rows)


def class_thresholds(probs: Floats, truth: Floats) -> Floats:
    """(classes, 1000): as :func:`set_thresholds`, for that coverage among each class's own rows."""
    found = np.empty((probs.shape[1], LEVELS), probs.dtype)
    for column, (chances, shares) in enumerate(zip(probs.T, truth.T, strict=True)):
        order = np.argsort(-chances)
        counts = shares[order].astype(np.float64)
        # Only the count of the class's rows below a threshold is in doubt.
        variances = (counts * (counts - 1)).cumsum()
        covered = counts.cumsum() - 2 * np.sqrt((variances[-1] - variances).clip(min=0))
        found[column] = _thresholds(chances[order], covered, max(counts.sum(), 0))
    return found


def at_coverage(thresholds: Floats, coverage: float) -> Floats:
    """The thresholds for at least this coverage."""
    return thresholds[..., int(np.ceil(coverage * thresholds.shape[-1] - 1e-9))]


def _thresholds(falling: Floats, covered: Floats, rows: float) -> Floats:
    """For each level, the probability down to which enough of the rows are covered; else 0."""
    lasting = np.minimum.accumulate(covered[::-1])[::-1]  # an estimate need not rise steadily
    needed = np.arange(LEVELS) * (rows + 1) / LEVELS - 1e-6
    return np.append(falling, 0)[np.searchsorted(lasting, needed)]
