"""Each method of ``fit --new``, as a function from the situation to an adapted classifier."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from trueup import shift
from trueup.models.linear import Dense
from trueup.numerics.arrays import Floats, Ints, sample_rows
from trueup.numerics.likelihood import weighted_loss
from trueup.shift.alignment import moments
from trueup.workflows.adapting.catalogue import ADAPTATIONS
from trueup.workflows.adapting.situation import Adapted, Situation
from trueup.workflows.fitting.classifiers import logits_of
from trueup.workflows.fitting.learners import LinearLearner, Task

_MOST_GUESSED = 20_000
_DOUBT = 1.5  # rows a class, in the old shares: ruling a class out costs more than keeping it


def _em(situation: Situation) -> Adapted:
    return _with_priors(situation, situation.diagnosis.likeliest_priors)


def _bbse(situation: Situation) -> Adapted:
    found = situation.diagnosis
    # Predictions under equal shares keep the matrix invertible when a class is rare.
    ours, theirs = (
        (probs / found.source_priors).argmax(axis=1)
        for probs in (found.source_probs, found.target_probs)
    )
    return _with_priors(situation, shift.bbse_priors(found.labels, ours, theirs))


def _with_priors(situation: Situation, priors: Floats) -> Adapted:
    """Multiply each class's probability by its new share over its old. Nothing is retrained."""
    groundwork, found = situation.groundwork, situation.diagnosis
    doubt = _DOUBT * len(priors) / (len(found.target_probs) + _DOUBT * len(priors))
    ratios = situation.by_class(
        doubt + (1 - doubt) * priors / found.source_priors, found.classes, 1
    )
    # The change takes the place of any offsets that gave the classes an equal say.
    plain, change = situation.plain, np.log(ratios) / groundwork.model.sharpness
    logits = plain.logits - groundwork.offsets + change
    return Adapted(plain.classifier, change, logits, groundwork.truth.clip(min=0) @ ratios)


def _weighted(estimate: Callable[..., Floats], situation: Situation) -> Adapted:
    """Train the plain learner on weighted rows."""
    groundwork = situation.groundwork
    task, split = groundwork.task, groundwork.split
    weights = np.zeros(len(split.features.points), np.float32)
    weights[split.everything] = estimate(*situation.samples, seed=task.seed)
    linear = groundwork.plain is LinearLearner
    learner = LinearLearner(task, weighted_loss) if linear else groundwork.plain(task)
    tried, final = (
        learner.fit(rows, targets * weights[rows, None])
        for rows, targets in (groundwork.targets(), groundwork.targets(final=True))
    )
    logits = logits_of(tried, split.features, split.judging) + groundwork.offsets
    return Adapted(final, groundwork.offsets, logits, weights[split.judging])


def _aligned(align: Callable[..., shift.Alignment], situation: Situation) -> Adapted:
    split = situation.groundwork.split
    alignment = align(split.features.points[split.everything], situation.new_points)
    return _train_moved(situation, alignment(split.features.points))


def _self_trained(situation: Situation) -> Adapted:
    """Train on the moved old rows, and on the new rows under the labels that they seem to have."""
    split, transfer = situation.groundwork.split, situation.transfer
    labels = np.searchsorted(transfer.classes, situation.labels)
    ratios = transfer.shares * len(labels) / np.bincount(labels)
    old = split.features.points[split.everything]
    alignment = shift.match_moments(old, situation.new_points, weights=ratios[labels])
    some = sample_rows(len(transfer.probs), _MOST_GUESSED, situation.groundwork.task.seed)
    guesses = np.eye(situation.groundwork.task.classes, dtype=np.float32)[_guess(situation)[some]]
    return _train_moved(
        situation, alignment(split.features.points), (situation.new_points[some], guesses)
    )


def _guess(situation: Situation) -> Ints:
    """Blend the transferred labels with the unadapted model's, each by what the other may lose.

    The transfer's classifier is simple, and loses by that. The model loses by the shift.
    """
    found, transfer = situation.diagnosis, situation.transfer
    moved, unmoved = situation.by_class(transfer.probs, transfer.classes, 0), situation.plain_probs
    handicap = max(found.source_accuracy - transfer.accuracy, 0)
    # A model that is confidently wrong shows it by the class shares that it predicts.
    skew = np.abs(moved.mean(axis=0) - unmoved.mean(axis=0)).sum() / 2
    loss = max(found.source_accuracy - situation.kept_accuracy, skew / 4, 1e-3)
    return (loss * moved + handicap * unmoved).argmax(axis=1)


def _train_moved(
    situation: Situation, points: Floats, guessed: tuple[Floats, Floats] | None = None
) -> Adapted:
    """Train the linear head on every row's moved point, and on any new rows with guessed labels."""
    groundwork = situation.groundwork
    task, judging = groundwork.task, groundwork.split.judging
    more, guesses = guessed or (points[:0], groundwork.truth[:0])
    added = len(points) + np.arange(len(more))
    # The scale that suited the old rows may let a few columns of the new ones drown the rest.
    spread = moments(situation.new_points)[1].astype(np.float32)
    features = replace(task.features, points=np.concatenate([points, more]) / spread, table=None)
    tuning = np.append(task.tuning, added % 5 == 0)
    learner = LinearLearner(Task(features, tuning, task.classes, task.seed), weighted_loss)

    def fit(rows: Ints, targets: Floats) -> Dense:
        # The new rows are what the model is for, so the old ones together never outweigh them.
        share = min(1.0, len(more) / len(rows)) if len(more) else 1.0
        head = learner.fit(np.append(rows, added), np.concatenate([share * targets, guesses]))
        return Dense([head.weights[0] / spread[:, None]], head.biases)

    logits = fit(*groundwork.targets()).logits(points[judging]) + groundwork.offsets
    return Adapted(fit(*groundwork.targets(final=True)), groundwork.offsets, logits)


def _adversarial(name: str, situation: Situation) -> Adapted:
    """Train a small network on the features, against a discriminator."""
    from trueup.workflows.fitting.neural import train_head

    groundwork = situation.groundwork
    task, points = groundwork.task, groundwork.task.features.points
    tried, final = (
        train_head(
            points[rows],
            targets.argmax(axis=1),
            task.classes,
            [getattr(shift, str(ADAPTATIONS[name].in_loop))(situation.new_points)],
            epochs=groundwork.epochs,
            seed=task.seed,
        )
        for rows, targets in (groundwork.targets(), groundwork.targets(final=True))
    )
    logits = tried.logits(points[groundwork.split.judging]) + groundwork.offsets
    return Adapted(final, groundwork.offsets, logits)


REMEDIES: dict[str, Callable[[Situation], Adapted]] = {
    "em": _em,
    "bbse": _bbse,
    "importance": partial(_weighted, shift.classifier_weights),
    "ulsif": partial(_weighted, shift.ulsif_weights),
    "kliep": partial(_weighted, shift.kliep_weights),
    "standardise": partial(_aligned, shift.match_moments),
    "coral": partial(_aligned, shift.coral),
    "self-training": _self_trained,
    "dann": partial(_adversarial, "dann"),
    "ruda": partial(_adversarial, "ruda"),
}
"""By the names in the catalogue."""
