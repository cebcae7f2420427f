"""Attack the plain network and the defended ones on untouched rows, and assemble the best."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from torch import nn

from trueup.data import Dataset
from trueup.errors import InputError
from trueup.models.differentiable import on_best_device
from trueup.models.head import LinearHead
from trueup.numerics.arrays import Flags, Floats, Ints, sample_rows
from trueup.numerics.folds import assign_folds
from trueup.numerics.intervals import share_interval
from trueup.numerics.likelihood import softmax
from trueup.numerics.metrics import paired_scores
from trueup.report.verification import RobustVerification, trials_of
from trueup.robustness.certificates import certify
from trueup.robustness.evaluation import evaluate
from trueup.uncertainty import class_thresholds, fit_sharpness, set_thresholds
from trueup.workflows.attacking.threat import Threat
from trueup.workflows.evidence import Evidence
from trueup.workflows.fitting.beliefs import beliefs_from
from trueup.workflows.fitting.catalogue import METHODS
from trueup.workflows.fitting.classifiers import logits_of
from trueup.workflows.fitting.remedies import shape_targets
from trueup.workflows.fitting.split import Split
from trueup.workflows.hardening.arena import Arena, make_arena
from trueup.workflows.hardening.learner import train_network
from trueup.workflows.model import Model
from trueup.workflows.novelty import Lookout
from trueup.workflows.strata import Strata

_MOST_PICKING = 300
_PICKING_SHARE = 10
_TRIED_WITH_CROWN = 20
_MOST_PROBED = 4_000


@dataclass(frozen=True)
class _Outcome:
    """How a network did on the judging rows: its classes, and where they hold or are proved to."""

    predicted: Ints
    steady: Flags
    proved: Flags


def fit_defended(
    evidence: Evidence,
    split: Split,
    plans: list[tuple[str, ...]],
    threat: Threat,
    clean: Dataset | None,
    *,
    metric: str,
    epochs: int | None,
    mask: Floats | None,
) -> Model:
    """Train plainly and by each plan. The network that was attacked is the one that is shipped."""
    dataset, features, seed = evidence.dataset, split.features, evidence.seed
    classes, complementary = len(dataset.labels.classes), plans[0][0] == "atcl"
    trusted = clean is not None
    arena = make_arena(
        [dataset] if clean is None else [dataset, clean], features, threat.eps, threat.norm
    )
    training, picking = _set_aside(evidence, split.training)
    if complementary:
        _require_complementary(evidence, split.training)
    audited = any(METHODS[name].in_loop is None for plan in plans for name in plan[1:])
    blind = evidence.without(split.hidden)
    beliefs = beliefs_from(blind, blind.own_verdict if audited else None, split.training, split)

    judging, labels = split.judging, beliefs.labels
    emission = truth = beliefs.given(judging)
    if complementary and not trusted:  # both are right on average, whatever the true class
        emission, truth = (1 - truth) / (classes - 1), 1 - (classes - 1) * truth
    networks, outcomes = [], []
    for plan in [(), *plans]:
        rows, targets = shape_targets(plan, training, beliefs)
        networks.append(
            train_network(
                arena,
                plan,
                (rows, targets.argmax(axis=1)),
                (picking, labels[picking]),
                classes=classes,
                complementary=complementary,
                epochs=epochs,
                mask=mask,
                seed=seed,
            )
        )
        outcomes.append(_attack(networks[-1], arena, judging, truth, seed))

    padded = np.pad(truth, ((0, 0), (0, 1)))  # a broken row answers with a class that none has

    def score(kept: list[Flags | bool]) -> tuple[Floats, Floats]:
        answers = [np.where(k, o.predicted, classes) for k, o in zip(kept, outcomes, strict=True)]
        return paired_scores(metric, padded, answers, seed)

    scores, margins = score([outcome.steady for outcome in outcomes])
    best = int(scores.argmax())
    trials = trials_of(["plain", *map("+".join, plans)], scores, margins)
    classifier = arena.export(networks[best])
    logits = logits_of(classifier, features, judging)
    sharpness = fit_sharpness(logits, emission)
    believed = labels.copy()
    if complementary:
        believed[training] = logits_of(classifier, features, training).argmax(axis=1)
        believed[judging] = logits.argmax(axis=1)
    commonest = truth.sum(axis=0).max() / len(truth)
    return Model(
        classes=dataset.labels.classes,
        featuriser=features.featuriser,
        classifier=classifier,
        offsets=np.zeros(classes, np.float32),
        sharpness=sharpness,
        set_thresholds=set_thresholds(softmax(logits * sharpness), truth),
        strata=Strata(class_thresholds(softmax(logits * sharpness), truth)),
        novelty=Lookout.fit(features, believed, (training, judging), seed, classifier),
        source=dataset.name,
        verification=RobustVerification(
            metric=metric,
            chosen=trials[best].name,
            trials=trials,
            learner="convolutional network" if arena.inputs.ndim > 2 else "dense network",
            rows=len(training),
            held_out=len(judging),
            trusted=trusted,
            corrected=complementary and not trusted,
            noise_rate=0.0,
            left_out=sorted(evidence.left_out),
            threat=arena.words,
            clean=score([True] * len(outcomes))[0].clip(0, 1).tolist(),
            certified=score([outcome.proved for outcome in outcomes])[0].clip(0, 1).tolist(),
            constant=float(commonest if metric == "accuracy" else 1 / classes),
        ),
    )


def _set_aside(evidence: Evidence, rows: Ints) -> tuple[Ints, Ints]:
    """The rows to train on, and a few, with their copies, to pick an epoch on."""
    folds = max(_PICKING_SHARE, len(rows) // _MOST_PICKING)
    aside = assign_folds(
        evidence.codes[rows], evidence.groups[rows], folds=folds, seed=evidence.seed
    )
    return rows[aside > 0], rows[aside == 0]


def _require_complementary(evidence: Evidence, rows: Ints) -> None:
    """No model can guess which of the wrong classes was drawn; ordinary labels, it can."""
    rows = rows[sample_rows(len(rows), _MOST_PROBED, evidence.seed)]
    points, labels = evidence.features.points[rows], evidence.codes[rows]
    first = assign_folds(labels, evidence.groups[rows], folds=2, seed=evidence.seed) == 0
    guessed = LinearHead(1.0).fit(points[first], labels[first]).predict(points[~first])
    hits = int((guessed == labels[~first]).sum())
    if share_interval(hits, len(guessed))[0] > 1.25 / (len(evidence.dataset.labels.classes) - 1):
        raise InputError(
            f"'atcl' reads each label as a class that the row is not, drawn evenly. But "
            f"{hits / len(guessed):.0%} of these labels can be predicted, as ordinary ones can."
        )


def _attack(network: nn.Module, arena: Arena, rows: Ints, truth: Floats, seed: int) -> _Outcome:
    """Attack each prediction that counts towards a score, and try to prove those that hold."""
    network, inputs = on_best_device(network), arena.inputs[rows]
    predicted = evaluate(network, inputs, 0 * rows, eps=0, bounds=None).prediction
    steady = truth[np.arange(len(rows)), predicted] != 0
    proved = np.zeros(len(rows), bool)
    if steady.any():
        attacked = evaluate(network, inputs[steady], predicted[steady], seed=seed, **arena.threat)
        steady[steady] = attacked.robust

    def prove(some: Ints, methods: list[str] | None = None) -> bool:
        if len(some):
            proof = certify(network, inputs[some], predicted[some], methods=methods, **arena.threat)
            proved[some] = proof.certified
        return bool(proved[some].any())

    prove(np.flatnonzero(steady), ["interval"])
    left = np.flatnonzero(steady & ~proved)
    if prove(left[sample_rows(len(left), _TRIED_WITH_CROWN, seed)]):  # else it is time wasted
        prove(np.flatnonzero(steady & ~proved))
    return _Outcome(predicted, steady, proved)
