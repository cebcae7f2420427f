"""The ways of training on votes and trusted rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from trueup.data.votes import Votes
from trueup.models.boosting import Trees
from trueup.models.head import LinearHead
from trueup.models.linear import Dense, recalibrated_loss
from trueup.numerics.arrays import Floats, Ints, sample_rows
from trueup.numerics.folds import assign_folds
from trueup.numerics.likelihood import descend, soft_loss, softmax
from trueup.uncertainty import fit_sharpness
from trueup.weak import Consensus, aggregate, dawid_skene, majority_vote, match_moments
from trueup.weak.localboost import LocalBoost
from trueup.weak.regions import among, constant
from trueup.weak.teacher import guided_probs
from trueup.workflows.fitting.classifiers import Blend, Classifier, Gated, logits_of
from trueup.workflows.from_votes.pool import Pool
from trueup.workflows.from_votes.trainers import LinearTrainer, TreeTrainer

AGGREGATORS: dict[str, Callable[[Votes], Consensus]] = {
    "aggregate": aggregate,
    "majority": majority_vote,
    "dawid-skene": dawid_skene,
    "moments": match_moments,
}

_TRUSTED_WEIGHT = 3.0
_MOST_TAUGHT = 30_000
_MOST_BOOSTED = 10_000
_BOOST_ROUNDS = 2
_FIRST_BLEND = (0.7, 0.5)
_BLEND_PULL = 2.0


@dataclass(frozen=True)
class _Alone:
    """A model of trusted rows, its out-of-fold logits on them, and what calibrates those."""

    classifier: Dense | Trees
    held_out: Floats
    sharpness: float


class Recipes:
    """Trains by each method. Whatever needs no trusted row is made once, for all folds."""

    def __init__(self, pool: Pool, trainer: LinearTrainer | TreeTrainer, seed: int) -> None:
        self.trainer, self._pool, self._seed = trainer, pool, seed
        self._truth = np.eye(len(pool.classes), dtype=np.float32)[pool.labels]
        self._of_votes: dict[str, Dense | Trees] = {}
        self._of_trusted: dict[bytes, _Alone] = {}

    def train(self, method: str, some: Ints) -> Classifier:
        """Train by a method that may see only ``some`` positions of ``Pool.trusted``."""
        if method in AGGREGATORS:
            return self._on_votes(method)
        if method == "localboost":
            return self._boosted(some)
        return self._together(some) if method == "together" else self._alone(some).classifier

    def targets(self, method: str) -> Floats:
        """An aggregator's probabilities for the rows of the data."""
        consensus = self._pool.consensus
        return (consensus if method == "aggregate" else AGGREGATORS[method](consensus.votes)).probs

    def _on_votes(self, method: str) -> Dense | Trees:
        if method not in self._of_votes:
            weak = self._pool.weak
            self._of_votes[method] = self.trainer.train(weak, self.targets(method)[weak])
        return self._of_votes[method]

    def _alone(self, some: Ints) -> _Alone:
        """Tuned and calibrated by an inner cross-validation."""
        if (key := some.tobytes()) in self._of_trusted:
            return self._of_trusted[key]
        pool, truth = self._pool, self._truth[some]
        folds = assign_folds(pool.labels[some], pool.groups[pool.trusted[some]], seed=self._seed)
        best: tuple[float, float, Floats] | None = None
        for setting in self.trainer.settings:
            logits = np.empty_like(truth)
            for inside in (folds == fold for fold in np.unique(folds)):
                classifier = self.trainer.train_trusted(some[~inside], setting)
                logits[inside] = logits_of(classifier, pool.features, pool.trusted[some[inside]])
            loss = recalibrated_loss(logits, truth, soft_loss)
            if best is not None and loss >= best[0]:
                break
            best = loss, setting, logits
        assert best is not None
        _, setting, logits = best
        alone = _Alone(
            self.trainer.train_trusted(some, setting), logits, fit_sharpness(logits, truth)
        )
        return self._of_trusted.setdefault(key, alone)

    def _together(self, some: Ints) -> Blend:
        """The mean of two models, whose mistakes differ.

        One is a student of the trusted rows and of the weak ones, as relabelled with the trusted
        model's help. The other weighs the trusted model against the model of the votes.
        """
        pool, alone, of_votes = self._pool, self._alone(some), self._on_votes("aggregate")
        trusted, truth = pool.trusted[some], self._truth[some]
        taught = pool.weak[sample_rows(len(pool.weak), _MOST_TAUGHT, self._seed)]
        guide = alone.sharpness * logits_of(alone.classifier, pool.features, taught)
        student = self.trainer.train(
            np.concatenate([taught, trusted]),
            np.concatenate([guided_probs(pool.consensus, taught, guide), _TRUSTED_WEIGHT * truth]),
        )
        opinions = [alone.sharpness * alone.held_out, logits_of(of_votes, pool.features, trusted)]
        (own, voted), offsets = _stack(np.stack(opinions, axis=-1), truth)
        weights = np.array([1, own * alone.sharpness, voted], np.float32)
        return Blend([student, alone.classifier, of_votes], weights / 2, offsets / 2)

    @cached_property
    def _booster(self) -> LocalBoost:
        pool = self._pool
        rows = pool.weak[sample_rows(len(pool.weak), _MOST_BOOSTED, self._seed)]
        return LocalBoost(rounds=_BOOST_ROUNDS, seed=self._seed).prepare(
            pool.features.inputs[rows], pool.consensus.votes.take(rows)
        )

    def _boosted(self, some: Ints) -> Gated:
        pool = self._pool
        inputs = pool.features.inputs[pool.trusted[some]]
        boosted = self._booster.boost(inputs, pool.labels[some])

        def stored(learner: Any) -> Dense:
            head = learner.dense_ if isinstance(learner, LinearHead) else constant(inputs.shape[1])
            return among(head, learner.classes_, len(pool.classes))

        used = np.flatnonzero(boosted.weights_)
        weights = (boosted.weights_[:, None] * boosted.domains_)[used]
        return Gated([stored(boosted.estimators_[at]) for at in used], weights, boosted.gate_)


def _stack(opinions: Floats, truth: Floats) -> tuple[Floats, Floats]:
    """The weight of each of two (rows, classes, 2) logits and an offset for each class."""
    start = np.concatenate([_FIRST_BLEND, np.zeros(truth.shape[1])])
    pull = np.where(np.arange(len(start)) < 2, _BLEND_PULL, 1.0)

    def objective(point: Floats) -> tuple[float, Floats]:
        loss, residual = soft_loss(softmax(opinions @ point[:2] + point[2:]), truth)
        slope = np.concatenate([np.einsum("nk,nkm->m", residual, opinions), residual.sum(axis=0)])
        return loss + pull @ (point - start) ** 2 / 2, slope + pull * (point - start)

    point = descend(objective, start, steps=100)[0].astype(np.float32)
    return point[:2], point[2:]
