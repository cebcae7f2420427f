"""What every aggregator returns, and the input that they share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from trueup.data import limits
from trueup.data.labels import Labels, class_positions
from trueup.data.vote_classes import Classes, among_classes, parse_classes
from trueup.data.vote_tables import read_votes
from trueup.data.votes import Votes
from trueup.errors import InputError, listed
from trueup.numerics.arrays import Flags, Floats, Ints

_SAMPLED_VOTES = 100_000
_SAMPLED_VOTES_PER_BALLOT = 500


@dataclass(frozen=True, repr=False, eq=False)
class Consensus:
    """The class probabilities that votes amount to.

    Attributes:
        votes: The votes.
        probs: (rows, classes), in the order of ``classes``; ``prior`` on a row without votes.
        prior: The share of each class.
    """

    votes: Votes
    probs: Floats
    prior: Floats

    @property
    def classes(self) -> list[Any]:
        """The labels, as typed."""
        return self.votes.classes

    @property
    def covered(self) -> Flags:
        """The rows that have a vote."""
        return self.votes.covered

    @property
    def weights(self) -> Floats:
        """Sample weights for training: 1 on covered rows, 0 on the others."""
        return self.covered.astype(np.float64)

    @property
    def codes(self) -> Ints:
        """Each row's likeliest column of ``probs``, the first of equals; -1 if it has no vote."""
        return np.where(self.covered, self.probs.argmax(axis=1), -1)

    @property
    def labels(self) -> pd.Series:
        """The same as labels, missing without a vote; indexed as the votes were."""
        labels = Labels(self.codes, self.classes).decode(self.codes)
        index = self.votes.index if self.votes.items is None else self.votes.items
        return labels if index is None else labels.set_axis(index)

    def __repr__(self) -> str:
        return f"Consensus of {self.votes!r}, covering {self.covered.mean():.0%}"


def as_votes(votes: Any, classes: Classes) -> Votes:
    """Read votes of any form among the classes given, or else those that they show."""
    votes = read_votes(votes)
    if (names := parse_classes(classes)) is not None:
        numbered = votes.classes == list(range(len(votes.classes)))
        if numbered and (class_positions(votes.classes, names) < 0).all():  # names for numbers
            votes = replace(among_classes(votes, list(range(len(names)))), classes=names)
        votes = among_classes(votes, names)
    if len(votes.classes) < 2:
        raise InputError(
            f"The votes have only one class, {listed(votes.classes)}. Name them all (--classes)."
        )
    cells = max(len(votes), len(votes.voter)) * len(votes.classes)
    limits.within(cells, limits.MODEL_CELLS, "rows or ballots times classes")
    return votes


def as_prior(prior: Any, names: list[Any]) -> Floats:
    """Check the user's class shares, in order or by name; equal ones if there are none."""
    classes = len(names)
    if isinstance(prior, dict | pd.Series):
        named = pd.Series(prior)
        prior = [
            named.iloc[at] if at >= 0 else 0 for at in class_positions(names, list(named.index))
        ]
    if prior is None:
        return np.full(classes, 1 / classes)
    prior = np.asarray(prior, np.float64)
    if prior.shape != (classes,) or not (np.isfinite(prior) & (prior > 0)).all():
        raise InputError(f"prior must be {classes} positive shares, one for each class.")
    return prior / prior.sum()


def fitting_sample(votes: Votes) -> Votes:
    """The covered rows; a sample of them if each ballot is cast over a thousand times."""
    rows = np.flatnonzero(votes.per_row)
    enough = max(_SAMPLED_VOTES, _SAMPLED_VOTES_PER_BALLOT * len(votes.voter))
    if len(votes.ballots) > 2 * enough:
        drawn = np.random.default_rng(0).random(len(rows)) < enough / len(votes.ballots)
        return votes.take(rows[drawn])
    return votes if len(rows) == len(votes) else votes.take(rows)
