"""Neighbour voting: judge a label by the labels of the rows around it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from trueup.labels.inputs import labelled_matrix
from trueup.numerics.arrays import Flags, Floats, Ints
from trueup.numerics.neighbours import neighbour_graph


@dataclass(frozen=True)
class NeighbourVote:
    """What each row's neighbours say.

    Attributes:
        shares: (rows, classes) shares of the vote.
        scores: The share of the vote against the given label.
        flagged: Whether another class got more of the vote than the given label.
    """

    shares: Floats
    scores: Floats
    flagged: Flags


def neighbour_vote(labels: ArrayLike, features: ArrayLike, *, k: int = 10) -> NeighbourVote:
    """Let each row's ``k`` nearest other rows vote, the j-th with weight 1 / (j + 2).

    It needs no training (in the manner of SimiFeat; Zhu, Dong and Liu, 2022), but it reads class
    overlap as error.
    """
    labels, features = labelled_matrix(labels, features)
    voters = labels[neighbour_graph(features, k).indices]
    shares = tally(voters, int(labels.max()) + 1).toarray()
    own = shares[np.arange(len(labels)), labels]
    return NeighbourVote(shares, 1 - own, shares.max(axis=1) > own)


def tally(voters: Ints, classes: int) -> csr_array:
    """Sum (rows, k) neighbour labels, nearest first, into vote shares. A label of -1 abstains."""
    rows, k = voters.shape
    weights = (voters >= 0) / (np.arange(k, dtype=np.float32) + 3)
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)
    entries = weights.ravel(), voters.clip(0).ravel(), np.arange(rows + 1) * k
    return csr_array(entries, shape=(rows, classes))
