"""A label model fitted to how often sources vote together, after Ratner et al. (2019)."""

from __future__ import annotations

from typing import Any

import numpy as np

from trueup.data import limits
from trueup.data.vote_classes import Classes
from trueup.data.votes import Votes
from trueup.numerics.arrays import Floats
from trueup.numerics.likelihood import descend, softmax
from trueup.weak.result import Consensus, as_prior, as_votes

_MOST_BALLOTS = 5_000
_FIRST_SKILL = 0.6
_PULL = 5.0
_LEAST_LIFT = 0.01


def match_moments(votes: Any, classes: Classes = None, *, prior: Any = None) -> Consensus:
    """Snorkel's model: sources that are independent given the class, and a known prior.

    With ``μ[b, k]`` the chance of ballot b on a row of class k, two sources' ballots are cast
    together on a share ``Σ_k prior_k μ[a, k] μ[b, k]`` of rows. That is fitted by least squares.
    Arguments are as for :func:`aggregate`; the prior defaults to equal shares.
    """
    votes = as_votes(votes, classes)
    prior = as_prior(prior, votes.classes)
    evidence = np.log(ballot_lifts(votes, prior))
    return Consensus(votes, softmax(votes.sum_rows(evidence) + np.log(prior)), prior)


def ballot_lifts(votes: Votes, prior: Floats) -> Floats:
    """(ballots, classes) ``μ``, divided by the share of rows that each ballot is cast on.

    Residuals are scaled as counts would vary. A slight pull towards sources that beat chance
    settles what the moments leave open, such as which class is which.
    """
    limits.within(len(votes.voter), _MOST_BALLOTS, "ballots", "Use aggregate instead.")
    start = _FIRST_SKILL * votes.one_hot / prior + 1 - _FIRST_SKILL
    if not len(start):
        return start
    counts = np.maximum(votes.counts, 1)
    expected = np.outer(counts, counts) / len(votes)
    observed = votes.together() / expected
    weights = expected * (votes.voter[:, None] != votes.voter)
    scale = 1 / np.sqrt((weights.sum(axis=1) + counts + _PULL)[:, None] * prior)

    def objective(point: Floats) -> tuple[float, Floats]:
        lifts = point.reshape(start.shape) * scale
        pairs, totals, drift = (
            (lifts * prior) @ lifts.T - observed,
            lifts @ prior - 1,
            lifts - start,
        )
        loss = np.vdot(weights * pairs, pairs) / 2 + counts @ totals**2
        loss += _PULL * (drift**2 @ prior).sum()
        slope = (weights * pairs) @ lifts + (counts * totals)[:, None] + _PULL * drift
        return float(loss), (2 * slope * prior * scale).ravel()

    bounds = [(low, None) for low in (_LEAST_LIFT / scale).ravel()]
    point, _ = descend(objective, (start / scale).ravel(), steps=200, bounds=bounds)
    return point.reshape(start.shape) * scale
