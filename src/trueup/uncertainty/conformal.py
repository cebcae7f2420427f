"""Split-conformal thresholds."""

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

    lasting = np.minimum.accumulate(covered[::-1])[::-1]  # the estimate need not rise steadily
    needed = np.arange(LEVELS) * (rows + 1) / LEVELS - 1e-6
    return np.append(probs.ravel()[order], 0)[np.searchsorted(lasting, needed)]


def alarm_threshold(scores: Floats, false_alarms: float) -> float:
    """What a new score exceeds with at most that chance; infinite if scores are too few."""
    rank = int(np.ceil((len(scores) + 1) * (1 - false_alarms) - 1e-9))
    return float(np.sort(scores)[rank - 1]) if rank <= len(scores) else np.inf
