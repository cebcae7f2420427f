"""Find what gives the labels away: single columns, and probabilities that have seen them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trueup.labels.posterior import LabelErrors
from trueup.numerics.arrays import Floats, Ints

_FEW_VALUES = 50
_LEAST_EXPLAINED = 0.05  # by a model that is to referee another
_SKILL_OF_CODES = 0.9
_SKILL_OF_MEASUREMENTS = 0.98  # one good measurement, such as a petal's width, reaches 0.9


@dataclass(frozen=True)
class Giveaway:
    """How well one column predicts the label on its own.

    Attributes:
        accuracy: On rows that the rule was not made from.
        suspect: Whether that is too good for an honest feature.
        discrete: Whether it does so by a few codes, or by being empty or 0; not as a measurement.
        exact: Whether it does so without one exception, so that it repeats wrong labels too.
    """

    accuracy: float
    suspect: bool
    discrete: bool
    exact: bool


def column_giveaway(values: Floats, labels: Ints, halves: Ints) -> Giveaway:
    """Predict each half's labels from the commonest label at the nearest value in the other half.

    Args:
        values: Numbers or codes; NaN counts as a value of its own.
        labels: Class numbers from 0.
        halves: 0 or 1 for each row, the same for duplicates.
    """
    blind_errors = len(labels) - np.bincount(labels).max()
    distinct, ranks = np.unique(values, return_inverse=True)
    few = len(distinct) <= max(min(_FEW_VALUES, len(labels) / 15), 2 * (labels.max() + 1))
    errors, discrete = _errors(ranks, labels, halves), few
    if not few:  # being filled in at all, or being other than 0, can tell the outcome
        special = (ranks == np.bincount(ranks).argmax()).astype(int)
        by_presence = _errors(special, labels, halves) if special.mean() > 0.01 else len(labels)
        if by_presence <= (1 - _SKILL_OF_CODES) * blind_errors:
            errors, discrete, ranks = min(errors, by_presence), True, special
    skill = _SKILL_OF_CODES if discrete else _SKILL_OF_MEASUREMENTS
    suspect = blind_errors >= 5 and errors <= (1 - skill) * blind_errors
    classes = labels.max() + 1
    pairs = np.unique(ranks * classes + labels)  # in the order of the values
    one_label_a_value = len(pairs) == ranks.max() + 1
    exact = (
        suspect
        and one_label_a_value
        and (discrete or np.count_nonzero(np.diff(pairs % classes)) < classes)
    )
    return Giveaway(1 - errors / len(labels), bool(suspect), bool(discrete), bool(exact))


def _errors(ranks: Ints, labels: Ints, halves: Ints) -> int:
    classes = int(labels.max()) + 1
    errors = 0
    for train in (halves == 0, halves == 1):
        pairs, counts = np.unique(ranks[train] * classes + labels[train], return_counts=True)
        seen, label = np.divmod(pairs[np.lexsort((-counts, pairs // classes))], classes)
        seen, commonest = np.unique(seen, return_index=True)
        nearest = np.searchsorted((seen[1:] + seen[:-1]) / 2, ranks[~train])
        errors += int((label[commonest][nearest] != labels[~train]).sum())
    return errors


@dataclass(frozen=True)
class InSample:
    """A sign that probabilities come from a model that trained on these rows.

    Attributes:
        reason: What was seen.
        certain: False if a very good model could also explain it.
    """

    reason: str
    certain: bool


def in_sample_evidence(
    labels: Ints, predicted: Ints, honest: LabelErrors | None
) -> InSample | None:
    """Look for signs that probabilities have seen the labels.

    Args:
        labels: Class numbers from 0.
        predicted: The likeliest class by the probabilities in question.
        honest: The verdict of a cross-validated model on the same rows, if there are features.
    """
    agrees = predicted == labels
    if honest is None or honest.explained < _LEAST_EXPLAINED:
        perfect = agrees.all() and len(labels) >= 30
        return InSample(f"they agree with all {len(labels):,} labels", False) if perfect else None

    wrong = honest.scores > 0.9
    if wrong.sum() >= 5 and agrees[wrong].mean() > 0.6:
        return InSample(
            f"they side with {agrees[wrong].sum():,} of the {wrong.sum():,} labels that a "
            "cross-validated model finds almost surely wrong",
            True,
        )
    misses, honest_misses = int((~agrees).sum()), int((honest.predicted != labels).sum())
    if honest_misses >= 10 and misses <= 0.5 * honest_misses - 5:
        return InSample(
            f"they agree with {agrees.mean():.1%} of the labels, where a cross-validated model "
            f"agrees with {1 - honest_misses / len(labels):.1%}",
            not misses,
        )
    return None
