"""Score each way of training on rows that it has not seen, and assemble the best."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from trueup.errors import InputError
from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.folds import assign_folds
from trueup.numerics.likelihood import soft_loss, softmax
from trueup.numerics.metrics import paired_scores
from trueup.progress import progress_bar
from trueup.report.verification import VoteVerification, trials_of
from trueup.uncertainty import class_thresholds, fit_sharpness, set_thresholds
from trueup.workflows.evidence import Evidence
from trueup.workflows.fitting.classifiers import logits_of
from trueup.workflows.from_votes.pool import Pool
from trueup.workflows.from_votes.recipes import AGGREGATORS, Recipes
from trueup.workflows.from_votes.trainers import LinearTrainer, TreeTrainer
from trueup.workflows.model import Model
from trueup.workflows.novelty import Lookout
from trueup.workflows.strata import Strata

_FOLDS = 5
_MOST_HELD_OUT = 5_000
_BY_DEFAULT = ("aggregate", "localboost", "together")


@dataclass(frozen=True)
class _Contender:
    """A method with one kind of classifier, and its calibrated logits on the judging rows."""

    method: str
    recipes: Recipes
    logits: Floats
    sharpness: float
    offsets: Floats

    @property
    def name(self) -> str:
        trees = " (trees)" * isinstance(self.recipes.trainer, TreeTrainer)
        return self.method + "+balanced" * bool(self.offsets.any()) + trees

    @property
    def probs(self) -> Floats:
        return softmax(self.logits * self.sharpness + self.offsets)


def fit_pool(pool: Pool, evidence: Evidence, methods: list[str] | None, metric: str) -> Model:
    """Compare the methods, and train the best on everything."""
    seed, verified = evidence.seed, len(pool.trusted) > 0
    if not verified and (needy := [name for name in methods or () if name not in AGGREGATORS]):
        raise InputError(f"The method '{needy[0]}' needs trusted rows. Give them with --clean.")
    if verified:
        tried, truth = _cross_fit(pool, ["clean", *(methods or _BY_DEFAULT)], seed)
    else:
        tried, truth = _against_votes(pool, methods or ["aggregate"], seed)
    sizes = truth.sum(axis=0) + 1
    if metric != "accuracy":
        tried += [replace(c, offsets=np.log(sizes.mean() / sizes)) for c in tried]

    def score(contenders: list[_Contender]) -> tuple[Floats, Floats]:
        return paired_scores(metric, truth, [c.probs.argmax(axis=1) for c in contenders], seed)

    ranked = [tried[at] for at in np.argsort(-score(tried)[0], kind="stable")]
    # On a few hundred rows a score moves in coarse steps, and the loss tells close ones apart.
    close = [c for c in ranked if _within_an_error(*score([ranked[0], c]))]
    weighted = truth / (1 if metric == "accuracy" else sizes)
    best = min(close, key=lambda contender: soft_loss(contender.probs, weighted)[0])
    baseline = next((c for c in ranked if c.method == "clean"), tried[0])
    tried.sort(key=lambda contender: contender is not baseline)
    scores, margins = score(tried)
    verification = VoteVerification(
        metric=metric,
        chosen=best.name,
        trials=trials_of([contender.name for contender in tried], scores, margins),
        learner=best.recipes.trainer.name,
        rows=len(pool.weak) * (best.method != "clean")
        + len(pool.trusted) * (best.method not in AGGREGATORS),
        held_out=len(truth),
        trusted=verified,
        corrected=False,
        noise_rate=1 - float(pool.consensus.probs[pool.weak].max(axis=1).mean()),
        left_out=sorted(evidence.left_out),
        uncovered=int((~pool.consensus.covered).sum()),
        shared=pool.shared,
        unplaced=pool.consensus.votes.unplaced,
        lacking=list(map(str, pool.lacking)) if verified else [],
    )
    classifier = best.recipes.train(best.method, np.arange(len(pool.trusted)))
    predicted = logits_of(classifier, pool.features, np.arange(len(evidence.usable))).argmax(axis=1)
    halves = _hold_out(pool, np.flatnonzero(evidence.usable), seed)
    return Model(
        classes=pool.classes,
        featuriser=pool.features.featuriser,
        classifier=classifier,
        offsets=(best.offsets / best.sharpness).astype(np.float32),
        sharpness=best.sharpness,
        set_thresholds=set_thresholds(best.probs, truth),
        strata=Strata(class_thresholds(best.probs, truth)),
        novelty=Lookout.fit(pool.features, predicted, halves, seed),
        source=evidence.dataset.name,
        verification=verification,
    )


def _recipes(pool: Pool, seed: int, *, trees: bool) -> list[Recipes]:
    linear = Recipes(pool, LinearTrainer(pool), seed)
    if trees and pool.features.table is not None:
        return [linear, Recipes(pool, TreeTrainer(pool, seed), seed)]
    return [linear]


def _contender(method: str, recipes: Recipes, logits: Floats, truth: Floats) -> _Contender:
    offsets = np.zeros(truth.shape[1], np.float32)
    return _Contender(method, recipes, logits, fit_sharpness(logits, truth), offsets)


def _cross_fit(pool: Pool, methods: list[str], seed: int) -> tuple[list[_Contender], Floats]:
    """Each fold of trusted rows is scored by models that were made wholly without it."""
    folds = assign_folds(pool.labels, pool.groups[pool.trusted], folds=_FOLDS, seed=seed + 1)
    truth = np.eye(len(pool.classes), dtype=np.float32)[pool.labels]
    plans = [
        (method, recipes)
        for recipes in _recipes(pool, seed, trees=True)
        for method in dict.fromkeys(methods)
        if method != "localboost" or isinstance(recipes.trainer, LinearTrainer)
    ]
    tried = []
    with progress_bar("Trying methods", len(plans) * _FOLDS) as advance:
        for method, recipes in plans:
            logits = np.empty_like(truth)
            for inside in (folds == fold for fold in range(_FOLDS)):
                classifier = recipes.train(method, np.flatnonzero(~inside))
                logits[inside] = logits_of(classifier, pool.features, pool.trusted[inside])
                advance(1)
            contender = _contender(method, recipes, logits, truth)
            tried.append(replace(contender, logits=logits[pool.judged]))
    return tried, truth[pool.judged]


def _against_votes(pool: Pool, methods: list[str], seed: int) -> tuple[list[_Contender], Floats]:
    """With no trusted row, all that can be measured is agreement with held-out votes."""
    if len(methods := list(dict.fromkeys(methods))) > 1:
        raise InputError("Methods can only be compared on trusted rows. Give some, or one method.")
    if len(np.unique(pool.consensus.codes[pool.weak])) < 2:
        raise InputError("The votes give every row the same class. Add sources, or --clean.")
    training, judging = _hold_out(pool, pool.weak, seed)
    votes = pool.consensus.votes
    # Trees would win by learning the rules back, and so learn nothing about the other rows.
    by_judges = votes.counts @ ~pool.consensus.rules[votes.voter] > len(votes.ballots) / 2
    tried = []
    for recipes in _recipes(pool, seed, trees=bool(by_judges)):
        targets = recipes.targets(methods[0])
        truth = np.eye(len(pool.classes), dtype=np.float32)[targets[judging].argmax(axis=1)]
        classifier = recipes.trainer.train(training, targets[training])
        logits = logits_of(classifier, pool.features, judging)
        tried.append(_contender(methods[0], recipes, logits, truth))
    return tried, truth


def _hold_out(pool: Pool, rows: Ints, seed: int) -> tuple[Ints, Ints]:
    """Split off a fifth of the rows, or fewer if they are many, with their copies."""
    folds = max(_FOLDS, len(rows) // _MOST_HELD_OUT)
    aside = assign_folds(0 * rows, pool.groups[rows], folds=folds, seed=seed) == 0
    if aside.all():
        raise InputError("All the rows with votes are copies of one another.")
    return rows[~aside], rows[aside]


def _within_an_error(scores: Floats, margins: Floats) -> bool:
    """Whether the second of two scores trails the first by at most a standard error."""
    return bool(scores[0] - scores[1] <= margins[1] / 1.96)
