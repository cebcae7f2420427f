"""Expectation-maximisation over the true classes, and Dawid and Skene's model (1979)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from trueup.data.vote_classes import Classes
from trueup.data.votes import Votes
from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.likelihood import softmax
from trueup.weak.kinds import find_rules
from trueup.weak.majority import majority_vote
from trueup.weak.result import Consensus, as_votes

Weigh: TypeAlias = Callable[[Floats, Floats], tuple[Floats, Floats]]
"""From (ballots, true classes) expected counts and the class shares, to what each ballot adds to
a row's log probabilities, and what those are before any vote."""


def alternate(
    votes: Votes,
    probs: Floats,
    weigh: Weigh,
    *,
    prior: Floats | None = None,
    steps: int,
    tolerance: float,
) -> tuple[Floats, Floats, Floats]:
    """Refine ``probs`` until their mean change is below ``tolerance``.

    Returns:
        What ``weigh`` last gave, and the class shares, which ``prior`` can fix.
    """
    rows, classes = probs.shape
    mean = np.full(rows, 1 / (rows + classes))
    for _ in range(max(steps, 1)):
        shares = mean @ probs + 1 / (rows + classes) if prior is None else prior
        evidence, baseline = weigh(votes.sum_ballots(probs), shares)
        last, probs = probs, softmax(votes.sum_rows(evidence) + baseline)
        if np.abs(probs - last).sum() <= tolerance * rows:
            break
    return evidence, baseline, shares


def source_totals(votes: Votes) -> Callable[[Floats], Floats]:
    """A function that gives each ballot the sum of a table over all the ballots of its source."""
    opens = np.ones(len(votes.voter), bool)
    opens[1:] = votes.voter[1:] != votes.voter[:-1]
    firsts: Ints = np.flatnonzero(opens)
    position = opens.cumsum() - 1
    return lambda table: np.add.reduceat(table, firsts)[position]


def dawid_skene(
    votes: Any,
    classes: Classes = None,
    *,
    smoothing: float = 0.01,
    steps: int = 200,
    tolerance: float = 1e-6,
) -> Consensus:
    """Fit a confusion matrix for each source, starting from the majority vote.

    A judge's abstentions are taken to be missing at random. A one-class rule's count as its other
    answer. Copies count twice, and rules that fire together mislead it: prefer :func:`aggregate`.

    Args:
        votes: As for :func:`aggregate`.
        classes: Likewise.
        smoothing: Added to every count of a confusion matrix.
        steps: The most EM steps.
        tolerance: Stop once a row's probabilities move by less than this on average.
    """
    votes = as_votes(votes, classes)
    start, totals = majority_vote(votes), source_totals(votes)
    if not len(votes.ballots):
        return start

    is_rule = find_rules(votes)[votes.voter]

    def weigh(counts: Floats, prior: Floats) -> tuple[Floats, Floats]:
        evidence = np.log((counts + smoothing) / (totals(counts) + smoothing * len(prior)))
        sizes = prior * (len(votes) + len(prior)) - 1
        fires = (counts[is_rule] + smoothing) / (sizes + 2 * smoothing)
        evidence[is_rule] = np.log(fires) - np.log1p(-fires)
        return evidence, np.log(prior) + np.log1p(-fires).sum(axis=0)

    evidence, baseline, prior = alternate(
        votes, start.probs, weigh, steps=steps, tolerance=tolerance
    )
    probs = softmax(votes.sum_rows(evidence) + baseline)
    return Consensus(votes, np.where(votes.covered[:, None], probs, prior), prior)
