"""Relabel weak rows with the help of a model that was trained on trusted ones."""

from __future__ import annotations

import numpy as np

from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.likelihood import softmax
from trueup.weak.default import Aggregation

_GUESSED_SKILL = 0.9
_GUESS_VOTES = 30.0


def guided_probs(result: Aggregation, rows: Ints, logits: Floats) -> Floats:
    """Combine a model's calibrated ``logits`` for some rows with the votes on them.

    The model takes the place of the class prior. It also judges the rules, which cannot judge one
    another: a rule counts as far as the model finds its class on the rows where it fires.
    """
    votes, probs = result.votes.take(rows), softmax(logits)
    prior = (probs.sum(axis=0) + 1) / (len(probs) + probs.shape[1])
    guess = _GUESSED_SKILL * votes.one_hot + (1 - _GUESSED_SKILL) * prior
    found = (votes.sum_ballots(probs) + _GUESS_VOTES * guess) / (votes.counts + _GUESS_VOTES)[
        :, None
    ]
    of_rules = result.say[:, None] * np.log(found / prior)
    evidence = np.where(result.rules[votes.voter, None], of_rules, result.evidence)
    return softmax(logits + votes.sum_rows(evidence))
