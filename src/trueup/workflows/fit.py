"""Train through what the audit finds, and verify that it helped."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from trueup.data import Dataset, read_dataset
from trueup.errors import InputError, unknown_name
from trueup.labels.inputs import FEWEST_ROWS
from trueup.labels.unbiased import unbiased_labels
from trueup.numerics.arrays import Floats
from trueup.numerics.folds import assign_folds
from trueup.numerics.likelihood import softmax
from trueup.numerics.metrics import METRICS, paired_scores
from trueup.numerics.parallel import thread_map
from trueup.progress import progress_bar
from trueup.report.verification import Verification, trials_of
from trueup.uncertainty import fit_sharpness, set_thresholds
from trueup.workflows.evidence import Evidence, Verdict
from trueup.workflows.features import Featuriser, encoder_name, has_content, with_phrases
from trueup.workflows.fitting.beliefs import Beliefs, beliefs_from, with_held_out
from trueup.workflows.fitting.classifiers import logits_of
from trueup.workflows.fitting.learners import LinearLearner, Task, plain_learner
from trueup.workflows.fitting.remedies import (
    Candidate,
    called_for,
    make_candidate,
    parse_methods,
)
from trueup.workflows.fitting.split import Split, hold_out, judge_on_trusted
from trueup.workflows.fitting.trusted import read_mask
from trueup.workflows.from_votes.compare import fit_pool, parse_vote_methods
from trueup.workflows.from_votes.leaks import guarded_evidence
from trueup.workflows.from_votes.pool import gather
from trueup.workflows.model import Model, Novelty, read_like

_FEWEST_TO_CORRECT = 30
_LEAST_EXPLAINED = 0.06
_NOISY_FROM = 0.005


def fit(
    data: Any,
    label: Any = None,
    *,
    text: str | None = None,
    image: str | None = None,
    id: str | None = None,
    ignore: str | Iterable[str] = (),
    kinds: Mapping[str, str] | None = None,
    embeddings: Any = None,
    probs: Any = None,
    votes: Any = None,
    classes: Iterable[Any] | None = None,
    encoder: str | None = None,
    clean: Any = None,
    method: str | Iterable[str] | None = None,
    metric: str = "accuracy",
    mask: Any = None,
    fine_tune: bool = False,
    epochs: int | None = None,
    seed: int = 0,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    exact_labels: bool = False,
) -> Model:
    """Train a classifier that withstands wrong labels; ship plain training if nothing beats it.

    Rows are held out, the rest are audited, and remedies are tried beside plain training. The
    best is refitted on all rows. The options that describe the data are those of
    :func:`trueup.audit`.

    With ``votes``, training on their consensus, on the ``clean`` rows, on both, and LocalBoost
    are compared on folds of the clean rows. ``label`` then names the column in ``clean``.

    Other Parameters:
        clean: A small set with trusted labels, laid out as the data; for arrays, ``(x, y)``. It
            judges the methods in place of held-out rows, then joins the training rows.
        method: The methods to try in place of the default ones. Stack names with ``+``.
        metric: What to maximise: ``accuracy``, ``balanced-accuracy`` or ``macro-f1``.
        mask: (true, given), 1 where a class can be mislabelled so, for the masked methods.
        fine_tune: Also try training the text or image encoder itself.
        epochs: For methods that train a network.

    Example:
        >>> from sklearn.datasets import load_digits
        >>> x, y = load_digits(return_X_y=True)
        >>> fit(x[3:], y[3:]).predict(x[:2]).tolist()
        [0, 1]
    """
    if metric not in METRICS:
        raise unknown_name("metric", metric, METRICS)
    if votes is not None and (fine_tune or any(x is not None for x in (probs, mask, epochs))):
        raise InputError("--probs, --mask, --fine-tune and --epochs cannot be used with --votes.")
    stacks = parse_methods(method or (), mask) if votes is None else []
    vote_methods = None if votes is None else parse_vote_methods(method)
    labels_apart = votes is not None and clean is not None  # any in the data are then not read
    if clean is not None and embeddings is not None:
        raise InputError(
            "--clean cannot be used with --embeddings. Give both sets as .npz files of x and y."
        )
    reading: dict[str, Any] = {
        "kinds": kinds,
        "decimal": decimal,
        "encoding": encoding,
        "exact_labels": exact_labels,
    }
    dataset = read_dataset(
        data,
        None if labels_apart else label,
        text=text,
        image=image,
        id=id,
        ignore=ignore,
        embeddings=embeddings,
        probs=probs,
        votes=votes,
        classes=classes,
        withhold=label if labels_apart and isinstance(label, str) else None,
        **reading,
    )
    encoder = encoder_name(dataset, encoder)
    if dataset.modality is None:
        raise InputError(
            "There are no features to train on. Name the input with --text, --image or "
            "--embeddings."
        )
    if votes is not None:
        read_clean = partial(_read_clean, clean, label, reading=reading) if labels_apart else None
        evidence, trusted = guarded_evidence(dataset, read_clean, encoder, seed, kinds or ())
        pool = gather(dataset, with_phrases(evidence.features), trusted, classes)
        return fit_pool(pool, evidence, vote_methods, metric)
    if fine_tune and encoder in (None, "tfidf", "pixels"):
        raise InputError("--fine-tune needs texts or images, and a pretrained encoder.")
    mask = None if mask is None else read_mask(mask, dataset.labels.classes)
    evidence = Evidence(dataset, encoder=encoder, seed=seed, keep=kinds or (), for_training=True)
    if len(np.unique(evidence.codes[evidence.judgeable])) < 2:
        raise InputError(
            f"Training needs two classes with at least {FEWEST_ROWS} distinct rows each."
        )

    if clean is None:
        split = hold_out(evidence)
    else:
        featuriser = evidence.features.featuriser
        trusted = _read_clean(clean, label, featuriser, reading)
        if len(trusted.labels.classes) < 2:
            raise InputError("In the --clean set: the labels have only one class.")
        split = judge_on_trusted(evidence, featuriser.encode(trusted, has_content(trusted)))
    # The user's probabilities have seen the held-out labels, so only the refit may use them.
    blind = evidence.without(split.hidden)
    beliefs = beliefs_from(blind, blind.own_verdict, split.training, split)
    noise_rate = 1 - float(beliefs.posterior[split.training, beliefs.labels[split.training]].mean())

    task = _task(evidence, split, beliefs)
    plain = plain_learner(task, split.training, beliefs.given(split.training))
    remedies = called_for(noise_rate >= _NOISY_FROM, metric) if method is None else stacks
    plans = [((), False), *((parts, False) for parts in remedies)]
    if fine_tune:  # a network has its own ways of forward correction; by default it gets new labels
        plans += [(parts, True) for parts in [(), *remedies] if stacks or "forward" not in parts]
    candidates = [
        make_candidate(parts, task, plain, fine_tune=tuned, epochs=epochs, mask=mask)
        for parts, tuned in dict.fromkeys(plans)
    ]

    judging = split.judging
    logits = _try_out(candidates, split, beliefs)
    # Undoing the noise multiplies any error in the matrix, so it takes informative features.
    corrected = (
        clean is None and len(judging) >= _FEWEST_TO_CORRECT and _informative(blind.own_verdict)
    )
    judge = beliefs if corrected else replace(beliefs, transition=np.eye(task.classes))
    truth = unbiased_labels(judge.labels[judging], judge.transition)
    scores, margins = paired_scores(
        metric, truth, [scored.argmax(axis=1) for scored in logits], seed
    )
    best = int(scores.argmax())  # the first of equals, which is plain training

    sharpness = fit_sharpness(logits[best], judge.emission(judging))
    probabilities = softmax(logits[best] * sharpness)
    if clean is not None:
        if probs is not None:
            beliefs = beliefs_from(blind, blind.verdict, split.training, split)
    elif best and (probs is not None or len(judging) > len(split.training) / 5):
        # The held-out rows are a large enough share to be worth a second audit.
        beliefs = beliefs_from(evidence, evidence.verdict, split.everything, split)
    else:
        beliefs = with_held_out(beliefs, evidence, split, probabilities)
    classifier, offsets = candidates[best].train(split.everything, beliefs)
    trials = trials_of([candidate.name for candidate in candidates], scores, margins)
    return Model(
        classes=dataset.labels.classes,
        featuriser=split.features.featuriser,
        classifier=classifier,
        offsets=offsets,
        sharpness=sharpness,
        set_thresholds=set_thresholds(probabilities, truth),
        novelty=Novelty.fit(split.features.points, split.training, judging, seed),
        source=dataset.name,
        verification=Verification(
            metric=metric,
            chosen=trials[best].name,
            trials=trials,
            learner=plain.name,
            rows=len(split.everything),
            held_out=len(judging),
            trusted=clean is not None,
            corrected=corrected,
            noise_rate=noise_rate,
            left_out=sorted(evidence.left_out),
        ),
    )


def _read_clean(clean: Any, label: Any, featuriser: Featuriser, reading: dict[str, Any]) -> Dataset:
    """Read the trusted set as the data was read."""
    if not isinstance(clean, tuple):
        clean = clean, label if isinstance(label, str) else None
    try:
        trusted = read_like(featuriser, *clean, **reading)
        if not trusted.labels.classes:
            raise InputError("The labels are all empty.")
    except InputError as error:
        raise InputError(f"In the --clean set: {error}") from error
    return trusted


def _informative(verdict: Verdict | None) -> bool:
    return verdict is not None and verdict.errors.explained >= _LEAST_EXPLAINED


def _task(evidence: Evidence, split: Split, beliefs: Beliefs) -> Task:
    rows, tuning = split.training, np.zeros(len(beliefs.labels), bool)
    tuning[rows] = (
        assign_folds(beliefs.labels[rows], evidence.groups[rows], folds=5, seed=evidence.seed + 2)
        == 0
    )
    return Task(split.features, tuning, len(beliefs.transition), evidence.seed)


def _try_out(candidates: list[Candidate], split: Split, beliefs: Beliefs) -> list[Floats]:
    """Each candidate's logits for the judging rows."""
    with progress_bar("Trying methods", len(candidates)) as advance:

        def try_one(candidate: Candidate) -> Floats:
            classifier, offsets = candidate.train(split.training, beliefs)
            advance(1)
            return logits_of(classifier, split.features, split.judging) + offsets

        # Trees and networks use every core by themselves.
        linear = all(isinstance(candidate.learner, LinearLearner) for candidate in candidates)
        return thread_map(try_one, candidates) if linear else list(map(try_one, candidates))
