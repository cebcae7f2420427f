"""The default aggregator: one model for rules and judges, in which copies count once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trueup.data.vote_classes import Classes
from trueup.data.votes import Votes
from trueup.numerics.arrays import Flags, Floats, Ints
from trueup.numerics.likelihood import row_sums, softmax
from trueup.weak.em import alternate, source_totals
from trueup.weak.kinds import find_copies, find_rules
from trueup.weak.result import Consensus, as_prior, as_votes, fitting_sample

_JUDGE_SKILL = 0.6
_JUDGE_VOTES = 2.0
_NEWCOMER_VOTES = 50.0
_RULE_SKILL = 0.9
_LEAST_RULE_SKILL = 0.1
_RULE_VOTES = 30.0
_STEPS = 100
_TOLERANCE = 3e-4


@dataclass(frozen=True, repr=False, eq=False)
class Aggregation(Consensus):
    """A consensus, with what was learnt about the sources.

    Attributes:
        rules: The sources that vote for one class only.
        copies: For each source, the first that it copies; itself if there is none.
        evidence: (ballots, classes): what each vote adds to a row's log probabilities.
    """

    rules: Flags
    copies: Ints
    evidence: Floats

    @property
    def say(self) -> Floats:
        """The weight of each ballot: a set of copies shares one vote."""
        return _say(self.votes, self.copies)


def aggregate(votes: Any, classes: Classes = None, *, prior: Any = None) -> Aggregation:
    """Combine the votes of rules, models or crowd workers into class probabilities.

    A source that chooses between classes gets a confusion matrix, shrunk towards the crowd's.
    A one-class rule gets a precision, shrunk towards a guess that falls as the rule gets broader.
    Copies share one vote. A row whose votes agree keeps their class, unless its voters are
    worse than chance.

    Args:
        votes: (rows, sources) class numbers with -1 to abstain, as Snorkel has them; or
            anything else that :func:`read_votes` takes.
        classes: Their number or their names, if the votes may not show them all.
        prior: The share of each class, if it is known.

    Example:
        >>> result = aggregate([[1, 1, -1], [0, -1, 0], [-1, -1, -1]])
        >>> result.codes.tolist(), result.weights.tolist()
        ([1, 0, -1], [1.0, 1.0, 0.0])
    """
    votes = as_votes(votes, classes)
    shares = as_prior(prior, votes.classes)
    rules, sample = find_rules(votes), fitting_sample(votes)
    if not len(votes.ballots):
        probs = np.tile(shares, (len(votes), 1))
        return Aggregation(votes, probs, shares, rules, np.arange(len(rules)), votes.one_hot)
    copies = find_copies(sample, rules, round(len(sample) / votes.covered.mean()))
    say = _say(votes, copies)
    model = _SourceModel(sample, rules[votes.voter], say)
    start = sample.sum_rows(model.first_weights)
    evidence, _, shares = alternate(
        sample,
        start / row_sums(start),
        model.weigh,
        prior=None if prior is None else shares,
        steps=_STEPS,
        tolerance=_TOLERANCE,
    )
    return Aggregation(votes, _posterior(votes, evidence, shares), shares, rules, copies, evidence)


def _say(votes: Votes, copies: Ints) -> Floats:
    return 1 / np.bincount(copies)[copies[votes.voter]]


class _SourceModel:
    """Turns expected counts into each ballot's evidence, under a prior for its kind of source.

    A source's *skill* is the share of its votes that are right by more than luck.
    """

    def __init__(self, votes: Votes, is_rule: Flags, say: Floats) -> None:
        self._one_hot, self._say, self._is_rule = votes.one_hot, say[:, None], is_rule[:, None]
        self._totals = source_totals(votes)
        self._cast = votes.counts[:, None].astype(np.float64)
        classes = len(votes.classes)

        # A judge's own few votes mostly confirm themselves, so a newcomer follows the crowd.
        self._judge_votes = _JUDGE_VOTES + _NEWCOMER_VOTES / self._totals(self._cast).clip(1)
        self._guess = _JUDGE_SKILL * np.eye(classes) + (1 - _JUDGE_SKILL) / classes
        self._pool, self._choice = (self._one_hot * self._say * ~self._is_rule).T, votes.choice

        # Rules fire together for reasons other than the class, so they vouch for one another
        # less than judges do: among rules alone, the guess keeps half its weight for good.
        by_rules = (votes.counts * say) @ is_rule / (votes.counts @ say)
        self._rule_votes = _JUDGE_VOTES + by_rules * (_RULE_VOTES + self._cast)
        self._skill = np.maximum(_RULE_SKILL * (1 - self._cast / len(votes)), _LEAST_RULE_SKILL)
        self._has_rules, self._has_judges = is_rule.any(), not is_rule.all()

    @property
    def first_weights(self) -> Floats:
        """(ballots, classes) weights for the majority vote from which EM starts."""
        odds = np.where(self._is_rule, self._skill / (1 - self._skill), 1)
        return self._one_hot * self._say * odds

    def weigh(self, counts: Floats, prior: Floats) -> tuple[Floats, Floats]:
        """(ballots, classes) log likelihoods, up to a constant a ballot; and the log prior."""
        likelihood = self._of_judges(counts) if self._has_judges else 1.0
        if self._has_rules:
            likelihood = np.where(self._is_rule, self._of_rules(counts, prior), likelihood)
        return self._say * np.log(likelihood), np.log(prior)

    def _of_judges(self, counts: Floats) -> Floats:
        """P(vote | class), given that the source votes."""
        crowd = self._pool @ counts + len(self._guess) * self._guess
        centre = (self._guess + crowd / crowd.sum(axis=0)) / 2
        return (counts + self._judge_votes * centre[self._choice]) / (
            self._totals(counts) + self._judge_votes
        )

    def _of_rules(self, counts: Floats, prior: Floats) -> Floats:
        """P(class | the rule fires) / P(class)."""
        centre = self._skill * self._one_hot + (1 - self._skill) * prior
        return (counts + self._rule_votes * centre) / ((self._cast + self._rule_votes) * prior)


def _posterior(votes: Votes, evidence: Floats, prior: Floats) -> Floats:
    """Bayes' rule, except that a common class does not overturn votes that all agree."""
    logits = votes.sum_rows(evidence)
    logits += np.log(prior)
    informed = evidence[np.arange(len(evidence)), votes.choice] > evidence.mean(axis=1)
    # Only a row whose first and last votes agree, and lose, can have been overturned.
    first, last = (
        votes.choice[votes.ballots.take(ends, mode="clip")]
        for ends in (votes.starts[:-1], votes.starts[1:] - 1)
    )
    rows = np.flatnonzero((first == last) & (logits.argmax(axis=1) != first) & votes.covered)
    if len(rows):
        some = votes.take(rows)
        support = some.sum_rows(votes.one_hot * informed[:, None])
        unanimous, agreed = np.nonzero(support == some.per_row[:, None])
        logits[rows[unanimous], agreed] = logits[rows[unanimous]].max(axis=1) + 0.01
    return softmax(logits)
