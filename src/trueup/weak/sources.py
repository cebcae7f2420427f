"""How much each source says, and how far it can be trusted."""

from __future__ import annotations

import numpy as np
import pandas as pd

from trueup.data.votes import Votes
from trueup.errors import InputError
from trueup.numerics.arrays import Flags, Floats, Ints, rank_within
from trueup.weak.default import Aggregation

_USELESS_SKILL = 0.1
_USEFUL_SKILL = 0.25
_BEYOND_SUSPICION = 0.75
FEWEST_TO_JUDGE = 20


def describe_sources(result: Aggregation, labels: Ints | None = None) -> pd.DataFrame:
    """A line for each source, indexed by its name.

    - ``votes``, ``coverage``: how many it cast, and on what share of all rows.
    - ``overlap``, ``conflict``: the share of all rows where another votes too, or otherwise.
    - ``estimated_accuracy``: the mean probability of its votes under the consensus.
    - ``labelled``, ``accuracy``: its votes on labelled rows, and the share that are right.
    - ``copy_of``: the first source that it copies.
    - ``harmful``: it is little or no better than chance.
    - ``suspect``: a rule that is contradicted as often as if it fired at random.

    Args:
        result: From :func:`aggregate`.
        labels: Trusted class numbers, with -1 where there is none.

    Example:
        >>> from trueup.weak import aggregate
        >>> sources = describe_sources(aggregate([[0, 0, -1], [0, 1, -1], [-1, -1, 1], [1, 1, 1]]))
        >>> sources.loc[0, ["coverage", "overlap", "conflict"]].tolist()
        [0.75, 0.75, 0.25]
    """
    if not isinstance(result, Aggregation):
        raise InputError("Sources are described from the result of aggregate().")
    votes = result.votes
    cast = votes.by_source(votes.counts)
    split = np.count_nonzero(votes.sum_rows(votes.one_hot), axis=1) > 1
    overlap, conflict = votes.sum_ballots(np.column_stack([votes.per_row > 1, split]) * 1.0).T
    estimated = _share(_hits(votes, result.probs), cast)

    truth = np.zeros(result.probs.shape)
    if labels is not None:
        labels = np.asarray(labels)
        if (
            labels.shape != (len(votes),)
            or not np.isin(labels, range(-1, len(result.classes))).all()
        ):
            raise InputError("labels must give each row a position in the result's classes, or -1.")
        truth[labels >= 0, labels[labels >= 0].astype(int)] = 1
    checked = votes.sum_ballots(truth).sum(axis=1)
    labelled = votes.by_source(checked)
    measured = _share(_hits(votes, truth), labelled)

    by_labels = _harmful(votes, measured, checked, truth.sum(axis=0) / max(truth.sum(), 1))
    by_votes = _harmful(votes, estimated, votes.counts, result.prior) & ~result.rules
    # Labels have the last word, and two sources that differ cannot say which of them is wrong.
    open_to_doubt = ~_helpful(votes, measured, checked, truth) & ~by_labels
    open_to_doubt &= len(np.unique(result.copies[cast > 0])) >= 3
    names = pd.Series(list(votes.sources), dtype=object)
    frame = {
        "votes": cast.astype(int),
        "coverage": cast / len(votes),
        "overlap": votes.by_source(overlap) / len(votes),
        "conflict": votes.by_source(conflict) / len(votes),
        "estimated_accuracy": estimated,
        "labelled": labelled.round().astype(int),
        "accuracy": measured,
        "copy_of": names[result.copies].where(result.copies != names.index).to_numpy(),
        "harmful": by_labels | (by_votes & open_to_doubt),
        "suspect": result.rules & _fires_at_random(result, estimated) & open_to_doubt,
    }
    return pd.DataFrame(frame, index=pd.Index(names, name="source"))


def rows_to_label(result: Aggregation, regions: Ints | None = None) -> Floats:
    """How much a trusted label on each row would teach; higher is more.

    Rows with the same votes are alike, as are uncovered rows of one region. A group's rows score
    its size times its uncertainty, divided by 1, 2, 3, ..., so the top rows are spread over the
    groups in proportion to the errors expected there.

    Args:
        result: From :func:`aggregate`.
        regions: A cluster number for each row.
    """
    votes, random = result.votes, np.random.default_rng(0)
    patterns = votes.sum_rows(random.integers(1, 1 << 30, len(votes.voter)).astype(np.float64))
    if regions is not None:
        patterns = np.where(votes.covered, patterns, -regions)
    _, group, sizes = np.unique(patterns, return_inverse=True, return_counts=True)
    # ``rank_within`` gives (place + 0.5) / size.
    place = rank_within(group, random.random(len(group))) * sizes[group] + 0.5
    return (1 - result.probs.max(axis=1)) * sizes[group] / place


def _hits(votes: Votes, probs: Floats) -> Floats:
    return votes.by_source((votes.sum_ballots(probs) * votes.one_hot).sum(axis=1))


def _share(part: Floats, whole: Floats) -> Floats:
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)


def _skill(
    votes: Votes, accuracy: Floats, counts: Floats | Ints, prior: Floats
) -> tuple[Floats, Floats]:
    """How far each accuracy lies from chance towards 1, and the standard error of that."""
    cast = votes.by_source(counts)
    chance = _share(votes.by_source(counts * prior[votes.choice]), cast).clip(1e-6, 1 - 1e-6)
    error = np.sqrt(_share(chance / (1 - chance), np.where(cast >= FEWEST_TO_JUDGE, cast, 0)))
    return (accuracy - chance) / (1 - chance), error


def _is_useless(skill: Floats, error: Floats) -> Flags:
    return (skill < _USELESS_SKILL) & (skill + 2 * error < _USEFUL_SKILL)


def _harmful(votes: Votes, accuracy: Floats, counts: Floats | Ints, prior: Floats) -> Flags:
    return _is_useless(*_skill(votes, accuracy, counts, prior))


def _helpful(votes: Votes, accuracy: Floats, counts: Floats, truth: Floats) -> Flags:
    skill, error = _skill(votes, accuracy, counts, truth.sum(axis=0) / max(truth.sum(), 1))
    return skill - error > _USELESS_SKILL


def _fires_at_random(result: Aggregation, estimated: Floats) -> Flags:
    """Rules that are contradicted as often as they would be on rows drawn at random.

    A rule's estimated accuracy leans on a guess, so it cannot show this. It only settles who is
    to blame: a good rule that a worse one contradicts is let off.
    """
    votes = result.votes
    support = votes.sum_rows(votes.one_hot * result.say[:, None])
    against = np.minimum(support.sum(axis=1, keepdims=True) - support, 1)
    seen = _hits(votes, against)
    expected = votes.by_source(votes.counts * against.mean(axis=0)[votes.choice])
    expected = np.where(expected >= FEWEST_TO_JUDGE, expected, 0)
    random = _is_useless(1 - _share(seen, expected), np.sqrt(_share(np.ones_like(seen), expected)))

    def of_rivals(values: Floats) -> Floats:
        sums = votes.sum_rows(votes.one_hot * (result.say * values)[:, None])
        return _hits(votes, sums.sum(axis=1, keepdims=True) - sums)

    rivals = _share(of_rivals(estimated[votes.voter]), of_rivals(np.ones(len(votes.voter))))
    return random & (estimated < np.minimum(rivals, _BEYOND_SUSPICION))
