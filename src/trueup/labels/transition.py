"""Estimate the transition matrix from the rows whose class is surest."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, gammaln

from trueup.labels.inputs import labelled_probs
from trueup.numerics.arrays import Floats, Ints, rank_within, row_chunks

_SHAPE = 2.0  # of the gamma prior on rates that stand out
_MOST_NOISE = 0.9


def anchor_transition(labels: ArrayLike, probs: ArrayLike) -> Floats:
    """Estimate ``T[true, given]`` from out-of-sample probabilities.

    The anchors of class k are the surer half of the rows predicted to be k, and row k of ``T``
    is the spread of their given labels. Where classes overlap even among the anchors this is an
    upper bound; :func:`~trueup.labels.find_label_errors` corrects for that.
    """
    labels, probs = labelled_probs(labels, probs)
    chunks = [top_class(probs[rows]) for rows in row_chunks(*probs.shape)]
    predicted, sureness = map(np.concatenate, zip(*chunks, strict=True))
    return transition_from_anchors(
        labels, predicted, rank_within(predicted, sureness), probs.shape[1]
    )


def top_class(probs: Floats) -> tuple[Ints, Floats]:
    """Each row's likeliest class and its log-odds, which stay apart where probabilities reach 1."""
    predicted = probs.argmax(axis=1)
    others = np.array(probs, dtype=np.float32)
    at_top = np.arange(len(probs)), predicted
    top = others[at_top]
    others[at_top] = 0
    tiny = np.finfo(np.float32).tiny
    return predicted, np.log(top + tiny) - np.log(others.sum(axis=1) + tiny)


def transition_from_anchors(labels: Ints, predicted: Ints, doubt: Floats, classes: int) -> Floats:
    """Count and smooth the labels of the anchors; ``doubt`` ranks rows within a predicted class."""
    anchor = doubt <= 0.5
    trials = np.bincount(predicted[anchor], minlength=classes)
    flipped = anchor & (labels != predicted)
    cells, flips = np.unique(predicted[flipped] * classes + labels[flipped], return_counts=True)
    true, given = np.divmod(cells, classes)

    # The empty cells of a row are alike, so one entry stands for them all.
    empty = classes - 1 - np.bincount(true, minlength=classes)
    rates = _pooled_rates(
        flips=np.concatenate([flips, np.zeros(classes)]),
        trials=np.concatenate([trials[true], trials]),
        cells=np.concatenate([np.ones(len(flips)), empty]),
    ).astype(np.float32)
    transition = np.repeat(rates[len(flips) :, None], classes, axis=1)
    transition[true, given] = rates[: len(flips)]
    np.fill_diagonal(transition, 0)
    transition *= _MOST_NOISE / np.maximum(transition.sum(axis=1, keepdims=True), _MOST_NOISE)
    np.fill_diagonal(transition, 1 - transition.sum(axis=1))
    return transition


def _pooled_rates(flips: Floats, trials: Floats, cells: Floats) -> Floats:
    """Posterior mean flip rates under a spike-and-slab prior that is fitted by EM.

    A count is Poisson at one background rate (the spike) or at a gamma-distributed rate of its
    own (the slab). So scattered errors are pooled, and look-alike pairs keep their own rate.
    """
    background = ((cells * flips).sum() + 0.1) / ((cells * trials).sum() + 1) / 2
    typical, share = max(10 * background, 0.02), 0.1
    for _ in range(30):
        inverse_scale = _SHAPE / typical
        own_rate = (flips + _SHAPE) / (trials + inverse_scale)
        slab = gammaln(flips + _SHAPE) - gammaln(_SHAPE) + _SHAPE * np.log(inverse_scale)
        slab -= (flips + _SHAPE) * np.log(trials + inverse_scale)
        spike = flips * np.log(background) - background * trials
        stands_out = expit(slab - spike + np.log(share / (1 - share)))
        apart, pooled = cells * stands_out, cells * (1 - stands_out)
        background = (pooled @ flips + 0.1) / (pooled @ trials + 1)
        share = (apart.sum() + 0.5) / (cells.sum() + 5)
        typical = max(apart @ own_rate / (apart.sum() + 1e-9), 2 * background)
    return np.asarray(stands_out * own_rate + (1 - stands_out) * background)
