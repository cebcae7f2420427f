"""The default score: three neighbourhood scores and two of the logits, on one scale."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import logsumexp

from trueup.errors import InputError
from trueup.numerics.arrays import Floats, Ints, sample_rows
from trueup.numerics.duplicates import identical_rows
from trueup.numerics.folds import assign_folds
from trueup.ood.logit_scores import doubt
from trueup.ood.metrics import placements
from trueup.ood.neighbourhood import Neighbourhood
from trueup.ood.outputs import Outputs, Score

_LOCAL = 3  # parts that need no logits
_SHARES = np.array([1, 1, 4, 2, 1])  # of all the parts, at equal skill
_FOLDS = 4
_TRIAL_ROWS, _TRIAL_REFERENCE = 300, 4_000
_LEAST_WEIGHT = 0.1
_EXTREME = 3.0
_MOST_ASIDE = 500


@dataclass(frozen=True)
class Pool:
    """A soft maximum of standardised scores, so that any one of them can raise the alarm."""

    means: Floats
    spreads: Floats
    weights: Floats

    @classmethod
    def fit(cls, ordinary: Floats, weights: Floats) -> Pool:
        """Standardise by the (rows, scores) of ordinary rows. Their lowest ones do not count."""
        ordinary = ordinary.clip(min=np.quantile(ordinary, 0.05, axis=0))
        return cls(
            ordinary.mean(axis=0), ordinary.std(axis=0).clip(min=1e-3), weights / weights.sum()
        )

    def __call__(self, scores: Floats) -> Floats:
        """One score for each row. An extreme part counts triple, to outweigh calm ones."""
        standard = (scores - self.means) / self.spreads
        standard += 2 * (standard - _EXTREME).clip(min=0)
        return logsumexp(standard, axis=1, b=self.weights)


@dataclass(frozen=True)
class Combination:
    """The fitted default score. It needs no foreign rows: known classes stand in for them."""

    FEWEST_CLASSES: ClassVar[int] = 3
    """For logits to count. Between two classes, doubt shows their overlap and not novelty."""

    neighbourhood: Neighbourhood
    pool: Pool

    @classmethod
    def fit(
        cls,
        neighbourhood: Neighbourhood,
        held_out: Outputs,
        labels: Ints,
        places: Ints | None = None,
    ) -> tuple[Combination, Floats]:
        """Scale and weigh the parts on rows that the neighbourhood lacks; also score those rows."""
        if held_out.widths[1] < cls.FEWEST_CLASSES:
            held_out = Outputs(held_out.features)
        parts = _parts(neighbourhood, held_out, places)
        weights = np.ones(_LOCAL)
        if held_out.widths[1]:
            skill = _skill(neighbourhood, held_out, labels)
            weights = _SHARES * ((skill / skill.max()) ** 6).clip(min=_LEAST_WEIGHT)
        pool = Pool.fit(parts, weights)
        return cls(neighbourhood, pool), pool(parts)

    @classmethod
    def cross_fit(cls, points: Floats, labels: Ints, seed: int) -> tuple[Combination, Floats]:
        """For want of held-out rows, score each quarter of these by the others, without logits.

        There are at most 20,000 ``points``, and not all alike.
        """
        neighbourhood = Neighbourhood.fit(points, labels, seed)
        folds = assign_folds(0 * labels, identical_rows(points), folds=_FOLDS, seed=seed)
        some, parts = sample_rows(len(points), _FOLDS * _MOST_ASIDE, seed), []
        for fold in np.unique(folds[some]):
            kept, scored = np.flatnonzero(folds != fold), some[folds[some] == fold]
            places = np.searchsorted(kept, scored)
            parts.append(neighbourhood.among(kept).scores(points[scored], places))
        pool = Pool.fit(ordinary := np.concatenate(parts), np.ones(_LOCAL))
        return cls(neighbourhood, pool), pool(ordinary)

    def __call__(self, outputs: Outputs) -> Floats:
        """Each row's score."""
        if len(self.pool.weights) == _LOCAL:
            outputs = Outputs(outputs.features)
        return self.pool(_parts(self.neighbourhood, outputs))


@dataclass
class Combined(Score):
    """A :class:`Combination` as a :class:`Score`. Some training rows are set aside to scale it."""

    seed: int = 0

    def fit(self, outputs: Outputs, labels: Ints) -> Self:
        """Copies of a row go aside together."""
        copies = identical_rows(outputs.features)
        distinct = np.unique(copies)
        if len(distinct) < 10:
            raise InputError(f"The default score needs 10 distinct rows, not {len(distinct)}.")
        chosen = distinct[
            sample_rows(len(distinct), min(len(distinct) // 5, _MOST_ASIDE), self.seed)
        ]
        kept = ~np.isin(copies, chosen)
        neighbourhood = Neighbourhood.fit(outputs.features[kept], labels[kept], self.seed)
        self._combination = Combination.fit(neighbourhood, outputs[chosen], labels[chosen])[0]
        return self

    def measure(self, outputs: Outputs) -> Floats:
        """The pooled score."""
        return self._combination(outputs)


def _parts(neighbourhood: Neighbourhood, outputs: Outputs, places: Ints | None = None) -> Floats:
    local = neighbourhood.scores(outputs.features, places)
    if not outputs.widths[1]:
        return local
    logits = outputs.logits
    return np.column_stack([local, doubt(logits), logits.mean(axis=1) - logits.max(axis=1)])


def _skill(neighbourhood: Neighbourhood, outputs: Outputs, labels: Ints) -> Floats:
    """Each part's ``2 AUROC - 1`` at finding classes hidden from it, a quarter at a time."""
    some = sample_rows(len(labels), _TRIAL_ROWS)
    outputs, labels = outputs[some], labels[some]
    neighbourhood = neighbourhood.among(sample_rows(len(neighbourhood.labels), _TRIAL_REFERENCE))
    classes, found = np.arange(outputs.widths[1]), []
    for fold in range(_FOLDS):
        foreign, kept = labels % _FOLDS == fold, neighbourhood.labels % _FOLDS != fold
        if foreign.any() and not foreign.all() and kept.any():
            blind = Outputs(outputs.features, outputs.logits[:, classes % _FOLDS != fold])
            parts = _parts(neighbourhood.among(kept), blind).T
            found.append(np.column_stack([placements(p[foreign], p[~foreign]) for p in parts]))
    return (
        (2 * np.concatenate(found).mean(axis=0) - 1).clip(min=0.05)
        if found
        else np.ones(len(_SHARES))
    )
