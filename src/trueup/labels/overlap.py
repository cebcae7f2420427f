"""Tell wrong labels from class overlap.

Both make labels disagree with a good model. Under overlap the disagreement keeps falling as the
model grows surer; under wrong labels it levels off at the rate of error. This module fits that
floor.

Calibrated probabilities would explain any floor away, so only their order is used: each class's
scores are replaced by normal quantiles, in which overlapping classes follow a plain softmax.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy.special import ndtri

from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.likelihood import descend, entropy, forward_loss, row_sums, softmax
from trueup.numerics.parallel import thread_map

_LEAST_SHARE = 1e-3
_SHARE_SPREAD = 0.25
_ROWS_PER_CLASS = 10

# A floor must raise the log-likelihood by more than its parameters would by chance. A large sample
# shows up any misfit, so it must also gain 0.05 for each error that it claims or 6% of all that
# the scores say about the labels.
_LEAST_GAIN = 2.0
_GAIN_PER_ERROR = 0.05
_GAIN_PER_INFORMATION = 0.06


def error_shares(labels: Ints, probs: Floats, transition: Floats) -> Floats | None:
    """For each class, the share of its rate in ``transition`` that is error and not overlap.

    Returns ``None`` when overlap alone explains the labels, and ones when there are too few
    rows per class to fit the floor.
    """
    rows, classes = probs.shape
    if rows < _ROWS_PER_CLASS * classes:
        return np.ones(classes)
    scores = _normal_quantiles(probs)
    given = np.eye(classes, dtype=np.float32)[labels]
    flips = transition.T[labels] - given
    # The anchors bound the rates from above, but only to within their own sampling error.
    rates = 1 - transition.diagonal()
    seen = rates[labels].sum() / 2
    most = float(min(1 + (3 + 2 * np.sqrt(seen)) / seen, max(1, 0.5 / rates.max())))
    fit = partial(_fit_floor, scores, given, flips)
    (shares, with_floor), (_, without) = thread_map(fit, [most, _LEAST_SHARE])

    errors = (shares * rates)[labels].sum()
    information = max(entropy(labels) - with_floor, 0)
    needed = min(max(_LEAST_GAIN, classes / 2), errors / 2) + min(
        _GAIN_PER_ERROR * errors, _GAIN_PER_INFORMATION * information
    )
    return shares if without - with_floor > needed else None


def _normal_quantiles(probs: Floats) -> Floats:
    """Replace each column by the normal quantiles of its ranks; ties share their mean rank."""
    wide = probs.astype(np.float64)
    rest = row_sums(wide) - wide
    quantiles = ndtri(np.arange(1, 2 * len(probs) + 2) / (2 * len(probs) + 2)).astype(np.float32)
    scores = np.empty(probs.shape, np.float32)
    for k, odds in enumerate((wide / (rest + 1e-15)).T):
        _, inverse, ties = np.unique(odds, return_inverse=True, return_counts=True)
        scores[:, k] = quantiles[2 * ties.cumsum() - ties][inverse]
    return scores


def _fit_floor(scores: Floats, given: Floats, flips: Floats, most: float) -> tuple[Floats, float]:
    """Fit a slope, an offset and a share of ``flips`` per class; return the shares and the loss."""
    rows, classes = scores.shape
    ones = np.ones(rows, np.float32)

    def objective(point: Floats) -> tuple[float, Floats]:
        slopes, offsets, shares = point.reshape(3, classes).astype(np.float32)
        probs = softmax(scores * slopes + offsets)
        emission = given + flips * shares
        loss, residual = forward_loss(probs, emission)
        # Normal priors hold the classes' slopes and shares together where rows are few.
        spread, unevenness = slopes - slopes.mean(), (shares - shares.mean()) / _SHARE_SPREAD
        gradient = [
            ones @ (residual * scores) + spread,
            ones @ residual,
            -(1 / row_sums(probs * emission)[:, 0]) @ (probs * flips) + unevenness / _SHARE_SPREAD,
        ]
        return loss + float(spread @ spread + unevenness @ unevenness) / 2, np.concatenate(
            gradient, dtype=np.float64
        )

    offsets = np.log(ones @ given + 1)
    start = np.concatenate(
        [np.full(classes, 3.0), offsets, np.full(classes, max(most / 2, _LEAST_SHARE))]
    )
    bounds = [(0.0, 50.0), (None, None), (_LEAST_SHARE, most)]
    steps = int(np.clip(4e7 // scores.size, 25, 150))  # large problems need less precision
    point, loss = descend(
        objective,
        start,
        steps=steps,
        tolerance=1e-7,
        bounds=[b for b in bounds for _ in range(classes)],
    )
    return point[-classes:], loss
