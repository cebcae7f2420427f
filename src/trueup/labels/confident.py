"""Confident learning (Northcutt, Jiang and Chuang, 2021)."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from trueup.labels.inputs import labelled_probs
from trueup.numerics.arrays import Flags, Ints, row_chunks

_SLACK = 1e-6


def confident_joint(labels: ArrayLike, probs: ArrayLike) -> Ints:
    """Count rows as ``C[given, true]``, each row of ``C`` scaled to its label's count.

    A class's threshold is the mean probability that its own rows give it. A row counts under
    the one class that reaches its threshold, under its likeliest class if several do, and
    nowhere if none does. Note the layout: a transition matrix is the other way round.
    """
    labels, probs = labelled_probs(labels, probs)
    classes = probs.shape[1]
    sizes = np.bincount(labels, minlength=classes)
    own = np.bincount(labels, probs[np.arange(len(labels)), labels], minlength=classes)
    thresholds = np.divide(own, sizes, out=np.full(classes, np.inf), where=sizes > 0)

    counts = np.zeros((classes, classes))
    for rows in row_chunks(*probs.shape):
        reached = probs[rows] >= np.maximum(thresholds - _SLACK, _SLACK)
        several = reached.sum(axis=1)
        true = np.where(several > 1, probs[rows].argmax(axis=1), reached.argmax(axis=1))
        np.add.at(counts, (labels[rows][several > 0], true[several > 0]), 1)
    np.fill_diagonal(counts, counts.diagonal().clip(min=1))

    # Round each row to whole counts that keep its sum, by largest remainder.
    counts *= (sizes / counts.sum(axis=1))[:, None]
    joint = counts.astype(np.intp)
    for given, short in enumerate(sizes - joint.sum(axis=1)):
        joint[given, np.argsort(joint[given] - counts[given], kind="stable")[:short]] += 1
    return joint


def confident_learning(labels: ArrayLike, probs: ArrayLike) -> Flags:
    """Flag wrong labels by pruning by noise rate.

    Of the rows labelled i, the ``C[i, j]`` with the largest ``p[j] - p[i]`` are flagged, unless
    i is their likeliest class. It reads class overlap as error;
    :func:`~trueup.labels.find_label_errors` does not.

    Args:
        labels: Class numbers from 0.
        probs: (rows, classes) out-of-sample probabilities.
    """
    labels, probs = labelled_probs(labels, probs)
    joint = confident_joint(labels, probs)
    np.fill_diagonal(joint, 0)
    flagged = np.zeros(len(labels), dtype=bool)
    for given in np.flatnonzero(joint.any(axis=1)):
        rows = np.flatnonzero(labels == given)
        for true in np.flatnonzero(joint[given]):
            margin = probs[rows, given] - probs[rows, true]
            flagged[rows[np.argsort(margin, kind="stable")[: joint[given, true]]]] = True
    suspects = np.flatnonzero(flagged)
    for chunk in row_chunks(len(suspects), probs.shape[1]):
        rows = suspects[chunk]
        flagged[rows] = probs[rows].max(axis=1) > probs[rows, labels[rows]] + _SLACK
    return flagged
