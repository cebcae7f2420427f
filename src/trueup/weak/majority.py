"""Majority vote."""

from __future__ import annotations

from typing import Any

import numpy as np

from trueup.data.vote_classes import Classes
from trueup.numerics.likelihood import row_sums
from trueup.weak.result import Consensus, as_prior, as_votes


def majority_vote(votes: Any, classes: Classes = None) -> Consensus:
    """Each class's share of a row's votes; equal shares where there are none.

    Tied classes get equal probabilities. Arguments are as for :func:`aggregate`.

    Example:
        >>> majority_vote([[0, 0, 0, 1], [-1, -1, -1, -1]]).probs.tolist()
        [[0.75, 0.25], [0.5, 0.5]]
    """
    votes = as_votes(votes, classes)
    counts = votes.sum_rows(votes.one_hot) + ~votes.covered[:, None]
    return Consensus(votes, np.divide(counts, row_sums(counts)), as_prior(None, votes.classes))
