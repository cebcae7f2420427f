"""Metrics on soft labels, and paired intervals for their differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

from trueup.numerics.arrays import Floats, Ints

_RESAMPLES = 200


def _accuracy(hits: Floats, actual: Floats, predicted: Floats) -> Floats:
    return np.asarray(hits.sum(axis=1) / predicted.sum(axis=1).clip(min=1))


def _mean_ratio(top: Floats, bottom: Floats, actual: Floats) -> Floats:
    present = actual[0] > 0.5
    return np.asarray((top[:, present] / bottom[:, present].clip(min=0.5)).mean(axis=1))


METRICS: dict[str, Callable[[Floats, Floats, Floats], Floats]] = {
    "accuracy": _accuracy,
    "balanced-accuracy": lambda hits, actual, predicted: _mean_ratio(hits, actual, actual),
    "macro-f1": lambda hits, actual, predicted: _mean_ratio(2 * hits, actual + predicted, actual),
}
"""Each takes (samples, classes) counts of right predictions, true rows and predicted rows."""


def paired_scores(
    metric: str, truth: Floats, predictions: Sequence[Ints], seed: int = 0
) -> tuple[Floats, Floats]:
    """Score each model, and bound its gain over the first.

    The 95% intervals come from a paired Poisson bootstrap. They hold for all models at once
    (Bonferroni), so picking the best on these rows does not flatter its interval.

    Args:
        metric: A key of :data:`METRICS`.
        truth: (rows, classes) one-hot labels, or unbiased estimates of them.
        predictions: Each model's class for each row.
        seed: Seeds the bootstrap.

    Returns:
        The scores, and the half-width of each one's interval for the gain.
    """
    rows, classes = truth.shape
    weights = np.random.default_rng(seed).poisson(1, (_RESAMPLES + 1, rows)).astype(np.float32)
    weights[0] = 1
    actual, scores = weights @ truth, []
    for predicted in predictions:
        cells = np.arange(rows), predicted
        hits, chosen = (
            csr_array((values, cells), shape=(rows, classes))
            for values in (truth[cells], np.ones(rows))
        )
        scores.append(METRICS[metric](weights @ hits, actual, weights @ chosen))
    samples = np.array(scores)
    critical = ndtri(1 - 0.025 / max(len(predictions) - 1, 1))
    return samples[:, 0], critical * (samples - samples[0])[:, 1:].std(axis=1)
