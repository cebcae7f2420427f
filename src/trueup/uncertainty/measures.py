"""How well confidence matches accuracy, and whether chance could explain the difference."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trueup.errors import InputError
from trueup.numerics.arrays import Flags, Floats, Ints, rank_within
from trueup.uncertainty.inputs import checked_labels, checked_probs

_MOST_BINS = 15
_DRAWS = 2_000
_LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Reliability:
    """Confidence against accuracy, in bins of rows.

    Attributes:
        rows: In each bin.
        confidence: Each bin's mean probability of the predicted class.
        accuracy: Each bin's share of right predictions.
        error: The expected calibration error: the mean gap between the two, over the rows.
        chance: The mean of that error for a calibrated model, on so many rows.
        p_value: The chance that a calibrated model's error would be at least this large.
    """

    rows: Ints
    confidence: Floats
    accuracy: Floats
    error: float
    chance: float
    p_value: float

    @property
    def excess(self) -> float:
        """The error beyond chance."""
        return max(self.error - self.chance, 0.0)

    @classmethod
    def of(
        cls,
        confidence: Floats,
        right: Flags,
        within: Ints | None = None,
        *,
        bins: int | None = None,
        seed: int = 0,
    ) -> Reliability:
        """Bin the rows by confidence, ``within`` each predicted class or group if one is given.

        Bins hold equally many rows, but equal confidences share one. By default their number is
        half the cube root of the rows, and at most 15.
        """
        parts = np.zeros(len(right), int) if within is None else within
        most = bins or np.cbrt(np.bincount(parts) / 8).round().clip(1, _MOST_BINS)[parts]
        places = (rank_within(parts, -confidence) * most).astype(int)
        order = np.lexsort((confidence, parts))
        opens = (np.diff(places[order]) != 0).cumsum()
        distinct = np.flatnonzero(np.diff(confidence[order])) + 1
        starts = distinct[np.diff(opens[distinct - 1], prepend=0) > 0]
        starts = np.union1d(starts, np.flatnonzero(np.diff(parts[order], prepend=-1)))

        rows = np.diff(starts, append=len(order))
        expected = np.add.reduceat(confidence[order].astype(np.float64), starts)
        hits = np.add.reduceat(right[order].astype(int), starts)
        chances = (expected / rows).clip(0, 1)
        drawn = np.random.default_rng(seed).binomial(rows, chances, (_DRAWS, len(rows)))
        error, errors = (abs(h - expected).sum(axis=-1) / len(order) for h in (hits, drawn))
        p_value = (1 + np.sum(errors >= error - 1e-12)) / (1 + _DRAWS)
        return cls(rows, chances, hits / rows, float(error), float(errors.mean()), float(p_value))


@dataclass(frozen=True)
class Calibration:
    """The measures of some probabilities.

    Attributes:
        accuracy: The share of right predictions.
        confidence: The mean probability of the predicted class.
        log_loss: The mean, in nats.
        brier: The mean squared distance to the one-hot label, summed over the classes.
        overall: The reliability of all predictions together.
        by_class: The same within each predicted class. It shows a lean towards some classes,
            whose over- and underconfidence cancel in ``overall``.
    """

    accuracy: float
    confidence: float
    log_loss: float
    brier: float
    overall: Reliability
    by_class: Reliability


def measure_calibration(
    probs: Any, labels: Any, *, bins: int | None = None, seed: int = 0
) -> Calibration:
    """Measure probabilities against the class numbers of rows that the model has not seen.

    Example:
        >>> found = measure_calibration(np.full(1000, 0.9), np.arange(1000) % 10 < 7)
        >>> round(found.overall.error, 3), found.overall.p_value < 0.001
        (0.2, True)
    """
    if bins is not None and bins < 1:
        raise InputError(f"bins must be at least 1, not {bins}.")
    probs = checked_probs(probs)
    labels = checked_labels(labels, probs)
    predicted, confidence = probs.argmax(axis=1), probs.max(axis=1)
    right, own = predicted == labels, probs[np.arange(len(labels)), labels].astype(np.float64)
    return Calibration(
        accuracy=float(right.mean()),
        confidence=float(confidence.mean(dtype=np.float64)),
        log_loss=float(-np.log(own.clip(min=_LEAST_PROBABILITY)).mean()),
        brier=float(np.mean(np.einsum("nk,nk->n", probs, probs) - 2 * own + 1)),
        overall=Reliability.of(confidence, right, bins=bins, seed=seed),
        by_class=Reliability.of(confidence, right, predicted, bins=bins, seed=seed),
    )
