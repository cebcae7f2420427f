"""Tell rules from judges, and find the sources that copy one another."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from trueup.data.votes import Votes
from trueup.numerics.arrays import Flags, Ints
from trueup.numerics.duplicates import join_pairs

_NEAR_COPY = 0.08
_FEWEST_DIFFERENCES = 60
_MOST_PAIRS = 5_000_000


def find_rules(votes: Votes) -> Flags:
    """The sources that can vote for one class only; the others are *judges*.

    A worker with three votes often shows one class by chance. So the share of rules is estimated
    from how many fewer sources show several classes than chance would have it, and each
    one-class source is then judged by Bayes' rule.
    """
    cast = votes.by_source(votes.counts)
    shown = votes.by_source(votes.counts > 0)
    if not (shown == 1).any():
        return shown == 1
    shares = np.bincount(votes.choice, votes.counts) / cast.sum()
    expected = (1 - (shares ** cast[cast > 0, None]).sum(axis=1)).sum()
    rule_share = np.clip(1 - (shown > 1).sum() / max(expected, 1e-9), 0.01, 1)
    own_share = votes.by_source(shares[votes.choice] * (votes.counts > 0)).clip(max=1)
    return (shown == 1) & (rule_share > (1 - rule_share) * own_share ** (cast - 1).clip(0))


def find_copies(votes: Votes, rules: Flags, rows: int) -> Ints:
    """For each source, the first source that it copies; itself if there is none.

    Two sources are copies if they differ under 8% as often as unrelated ones would: over all rows,
    or, for judges, surely so on the rows that both vote on. Good judges agree nearly as well, so
    they must share some 30 votes, and mere near copies stay apart where merging them would leave
    too few sources to check one another.

    Args:
        votes: The votes on the covered rows, or a sample of them.
        rules: From :func:`find_rules`.
        rows: The number of rows that these stand for, uncovered ones included.
    """
    alone = np.arange(len(votes.sources))
    if (pairs := int(votes.per_row @ votes.per_row)) > _MOST_PAIRS:
        stride = pairs // _MOST_PAIRS + 1
        votes, rows = votes.take(np.arange(0, len(votes), stride)), rows // stride + 1
    row, voter = np.arange(len(votes)).repeat(votes.per_row), votes.voter[votes.ballots]
    agreeing = _pair_counts(
        voter, row * len(votes.classes) + votes.choice[votes.ballots], len(alone)
    )
    first, second, agreed = alone.repeat(np.diff(agreeing.indptr)), agreeing.indices, agreeing.data
    cast = votes.by_source(votes.counts)
    close = (first < second) & (2 * agreed > np.maximum(cast[first], cast[second]))
    if not close.any():
        return alone

    first, second, agreed = first[close], second[close], agreed[close]
    by_class = np.zeros((len(alone), len(votes.classes)))
    by_class[votes.voter, votes.choice] = votes.counts
    alike, total = (by_class[first] * by_class[second]).sum(axis=1), cast[first] + cast[second]
    differ, chance = total - 2 * agreed, total - 2 * alike / rows
    shown = (rules[first] & rules[second]) | (chance >= min(_FEWEST_DIFFERENCES, rows / 2))
    near = shown & (differ <= _NEAR_COPY * chance)
    if not rules.all():
        complete = len(voter) == len(votes) * len(alone)
        shared = len(votes) if complete else _pair_counts(voter, row, len(alone))[first, second]
        disputed, by_chance = shared - agreed, shared * (1 - alike / (cast[first] * cast[second]))
        near |= disputed + 3 * np.sqrt(disputed + 1) <= _NEAR_COPY * by_chance
    if not near.any():
        return alone
    linked = np.column_stack([first, second])
    groups = join_pairs(alone, linked[near])
    enough = len(np.unique(groups[cast > 0])) >= 3
    return groups if enough else join_pairs(alone, linked[shown & (differ == 0)])


def _pair_counts(voter: Ints, cell: Ints, sources: int) -> Any:
    """Sparse (sources, sources) counts of the cells that both have a vote in."""
    cast = csr_array((np.ones(len(cell), np.int32), (voter, cell)), (sources, cell.max() + 1))
    return cast @ cast.T
