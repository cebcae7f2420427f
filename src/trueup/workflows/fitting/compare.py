"""Try remedies for wrong labels beside plain training, and pick the best."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trueup.labels.unbiased import unbiased_labels
from trueup.numerics.arrays import Floats
from trueup.numerics.folds import assign_folds
from trueup.numerics.likelihood import softmax
from trueup.numerics.metrics import paired_scores
from trueup.numerics.parallel import thread_map
from trueup.progress import progress_bar
from trueup.report.verification import Verification, trials_of
from trueup.uncertainty import fit_sharpness
from trueup.workflows.evidence import Evidence, Verdict
from trueup.workflows.fitting.beliefs import Beliefs, beliefs_from, with_held_out
from trueup.workflows.fitting.classifiers import Classifier, logits_of
from trueup.workflows.fitting.learners import LinearLearner, Task, plain_learner
from trueup.workflows.fitting.rare import judge_for_rare_rows
from trueup.workflows.fitting.remedies import (
    Candidate,
    called_for,
    make_candidate,
)
from trueup.workflows.fitting.split import Split
from trueup.workflows.fitting.stages import Groundwork

_FEWEST_TO_CORRECT = 30
_LEAST_EXPLAINED = 0.06
_NOISY_FROM = 0.005

_Tried = tuple[Classifier, Floats, Floats]


def fit_through_noise(
    evidence: Evidence,
    split: Split,
    stacks: list[tuple[str, ...]] | None,
    *,
    metric: str,
    fine_tune: bool,
    epochs: int | None,
    mask: Floats | None,
) -> Groundwork:
    """Judge the ``stacks`` of methods, or those that the audit calls for."""
    dataset, seed = evidence.dataset, evidence.seed
    probs, trusted = dataset.probs, len(split.features.dataset) > len(dataset)
    # The user's probabilities have seen the held-out labels, so only the refit may use them.
    blind = evidence.without(split.hidden)
    beliefs = beliefs_from(blind, blind.own_verdict, split.training, split)
    noise_rate = 1 - float(beliefs.posterior[split.training, beliefs.labels[split.training]].mean())

    task = _task(evidence, split, beliefs)
    plain = plain_learner(task, split.training, beliefs.given(split.training))
    remedies = called_for(noise_rate >= _NOISY_FROM, metric) if stacks is None else stacks
    plans = [((), False), *((parts, False) for parts in remedies)]
    if fine_tune:  # a network has its own ways of forward correction; by default it gets new labels
        plans += [(parts, True) for parts in [(), *remedies] if stacks or "forward" not in parts]
    candidates = [
        make_candidate(parts, task, plain, fine_tune=tuned, epochs=epochs, mask=mask)
        for parts, tuned in dict.fromkeys(plans)
    ]

    judging = split.judging
    trained, offsets, logits = zip(*_try_out(candidates, split, beliefs), strict=True)
    # Undoing the noise multiplies any error in the matrix, so it takes informative features.
    corrected = (
        not trusted and len(judging) >= _FEWEST_TO_CORRECT and _informative(blind.own_verdict)
    )
    judge = beliefs if corrected else replace(beliefs, transition=np.eye(task.classes))
    truth = unbiased_labels(judge.labels[judging], judge.transition)
    scores, margins = paired_scores(
        metric, truth, [scored.argmax(axis=1) for scored in logits], seed
    )
    trials = trials_of([candidate.name for candidate in candidates], scores, margins)
    verification = Verification(
        metric=metric,
        chosen=trials[scores.argmax()].name,  # the first of equals, which is plain training
        trials=trials,
        learner=plain.name,
        rows=len(split.everything),
        held_out=len(judging),
        trusted=trusted,
        corrected=corrected,
        noise_rate=noise_rate,
        left_out=sorted(evidence.left_out),
    )
    verification = judge_for_rare_rows(verification, logits, truth, split, seed)
    best = trials.index(verification.shipped)

    emission = judge.emission(judging)

    def later_beliefs() -> Beliefs:
        if trusted:
            known = blind.own_verdict if probs is None else blind.verdict
            return beliefs_from(blind, known, split.training, split)
        if best and (probs is not None or len(judging) > len(split.training) / 5):
            # The held-out rows are a large enough share to be worth a second audit.
            return beliefs_from(evidence, evidence.verdict, split.everything, split)
        sharpened = logits[best] * fit_sharpness(logits[best], emission)
        return with_held_out(beliefs, evidence, split, softmax(sharpened))

    return Groundwork(
        evidence=evidence,
        split=split,
        task=task,
        plain=plain,
        chosen=candidates[best],
        beliefs=beliefs,
        later_beliefs=later_beliefs,
        trained=trained[best],
        offsets=offsets[best],
        logits=logits[best],
        truth=truth,
        emission=emission,
        epochs=epochs,
        verification=verification,
    )


def _informative(verdict: Verdict | None) -> bool:
    return verdict is not None and verdict.errors.explained >= _LEAST_EXPLAINED


def _task(evidence: Evidence, split: Split, beliefs: Beliefs) -> Task:
    rows, tuning = split.training, np.zeros(len(beliefs.labels), bool)
    tuning[rows] = (
        assign_folds(beliefs.labels[rows], evidence.groups[rows], folds=5, seed=evidence.seed + 2)
        == 0
    )
    return Task(split.features, tuning, len(beliefs.transition), evidence.seed)


def _try_out(candidates: list[Candidate], split: Split, beliefs: Beliefs) -> list[_Tried]:
    """Each candidate's classifier and offsets, and its logits for the judging rows."""
    with progress_bar("Trying methods", len(candidates)) as advance:

        def try_one(candidate: Candidate) -> _Tried:
            classifier, offsets = candidate.train(split.training, beliefs)
            advance(1)
            return (
                classifier,
                offsets,
                logits_of(classifier, split.features, split.judging) + offsets,
            )

        # Trees and networks use every core by themselves.
        linear = all(isinstance(candidate.learner, LinearLearner) for candidate in candidates)
        return thread_map(try_one, candidates) if linear else list(map(try_one, candidates))
