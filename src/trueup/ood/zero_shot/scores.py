"""Zero-shot scores, from the cosines of rows with names. Higher is more foreign.

``known`` is (rows, classes). ``rivals`` is (rows, names) for names that are no class.
"""

from __future__ import annotations

import numpy as np
from scipy.special import log_expit, logsumexp, softmax

from trueup.numerics.arrays import Floats, Ints

_NEAREST_QUANTILE = 0.95


def mcm(known: Floats, *, temperature: float = 1.0) -> Floats:
    """Minus the highest softmax probability of a class (Ming et al., 2022).

    Examples:
        >>> mcm(np.array([[0.3, 0.1], [0.2, 0.2]])).round(2).tolist()
        [-0.55, -0.5]
    """
    return -softmax(known.astype(np.float64) / temperature, axis=1).max(axis=1)


def neglabel(known: Floats, rivals: Floats, *, temperature: float, groups: int = 1) -> Floats:
    """The log odds of the negative names against the classes (Jiang et al., 2024).

    The paper's score is the classes' share ``S`` of the softmax, averaged over groups of negative
    names. This is ``log((1 - S) / S)``, which has the same order and does not round to ties.
    """

    def evidence(cosines: Floats) -> Floats:
        return logsumexp(cosines.astype(np.float64) / temperature, axis=1)

    odds = np.stack([evidence(part) for part in np.array_split(rivals, groups, axis=1)])
    odds -= evidence(known)
    return logsumexp(log_expit(odds), axis=0) - logsumexp(log_expit(-odds), axis=0)


def eoe(known: Floats, rivals: Floats, *, weight: float = 0.25, temperature: float = 1.0) -> Floats:
    """``weight`` times the top probability of a rival, minus that of a class (Cao et al., 2024).

    Without rivals this is :func:`mcm`.
    """
    probs = softmax(np.hstack([known, rivals], dtype=np.float64) / temperature, axis=1)
    own, others = np.hsplit(probs, [known.shape[1]])
    return weight * others.max(axis=1, initial=0) - own.max(axis=1)


def mine_negatives(words: Floats, classes: Floats, share: float = 0.15) -> Ints:
    """NegMining: the positions of the share of words that lie farthest from the classes.

    Args:
        words: (words, dimensions) unit vectors.
        classes: (classes, dimensions) unit vectors.
        share: Of the words, rounded up.
    """
    nearness = np.quantile(words @ classes.T, _NEAREST_QUANTILE, axis=1)
    return np.argsort(nearness, kind="stable")[: int(np.ceil(share * len(words) - 1e-9))]
