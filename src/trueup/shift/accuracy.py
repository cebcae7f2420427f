"""Estimate accuracy on rows without labels. No estimate can see a change in P(y | x)."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from trueup.errors import InputError
from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.likelihood import softmax
from trueup.shift.priors import Calibration, checked_probs


def atc_accuracy(source_probs: ArrayLike, labels: ArrayLike, target_probs: ArrayLike) -> float:
    """Average thresholded confidence (Garg et al., 2022), for rows that need not overlap.

    The threshold is the confidence that as many held-out old rows fall below as the model gets
    wrong. The estimate is the share of new rows above it, with ties shared out as among the old.

    Args:
        source_probs: (rows, classes) probabilities of held-out old rows.
        labels: Their class numbers.
        target_probs: The probabilities of the new rows.
    """
    old, truth, new = _checked(source_probs, labels, target_probs)
    right = int(np.sum(old.argmax(axis=1) == truth))
    if right in (0, len(old)):  # no threshold is known, so the least sure old row sets it
        return float(np.mean(new.max(axis=1) >= old.max(axis=1).min())) if right else 0.0
    ours, theirs = old.max(axis=1), new.max(axis=1)
    threshold = np.sort(ours)[-right]
    tied_right = (right - np.sum(ours > threshold)) / np.sum(ours == threshold)
    return float(np.mean(theirs > threshold) + tied_right * np.mean(theirs == threshold))


def confidence_accuracy(
    source_probs: ArrayLike,
    labels: ArrayLike,
    target_probs: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    class_ratios: ArrayLike | None = None,
) -> float:
    """The mean calibrated chance that each new prediction is right (CBPE), less its known error.

    That error is measured on the old rows, weighted to look like the new. The estimate then holds
    if either the calibration or the weights are right.

    Args:
        source_probs: As for :func:`atc_accuracy`.
        labels: Likewise.
        target_probs: Likewise.
        weights: Under covariate shift, the importance weight of each old row.
        class_ratios: Under label shift, each class's new share over its old share.
    """
    old, truth, new = _checked(source_probs, labels, target_probs)
    ratios = np.ones(old.shape[1]) if class_ratios is None else np.asarray(class_ratios, float)
    given = np.ones(len(old)) if weights is None else np.asarray(weights, float)
    if ratios.shape != old.shape[1:] or given.shape != truth.shape:
        raise InputError("Give one weight for each old row, and one ratio for each class.")
    calibration = Calibration.fit(_logits(old), truth)

    def chances(probs: Floats) -> Floats:
        beliefs = softmax(calibration.logits(_logits(probs)) + np.log(ratios.clip(min=1e-12)))
        return beliefs[np.arange(len(probs)), probs.argmax(axis=1)]

    error = np.average((old.argmax(axis=1) == truth) - chances(old), weights=given * ratios[truth])
    return float(np.clip(chances(new).mean() + error, 0, 1))


def _logits(probs: Floats) -> Floats:
    return np.log(probs.clip(min=1e-12))


def _checked(
    source: ArrayLike, labels: ArrayLike, target: ArrayLike
) -> tuple[Floats, Ints, Floats]:
    old, truth, new = checked_probs(source), np.asarray(labels), checked_probs(target)
    if old.shape[1] != new.shape[1]:
        raise InputError(f"The old rows have {old.shape[1]} classes, and the new {new.shape[1]}.")
    numbered = truth.dtype.kind in "iu" and truth.shape == old.shape[:1]
    if not (numbered and 0 <= truth.min() <= truth.max() < old.shape[1]):
        raise InputError(f"Give each old row one class number, from 0 to {old.shape[1] - 1}.")
    return old, truth, new
