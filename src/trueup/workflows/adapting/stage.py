"""Adapt a model to the new rows, and give the account of it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trueup.errors import InputError, listed
from trueup.numerics.arrays import Floats, sample_rows
from trueup.numerics.likelihood import softmax
from trueup.numerics.metrics import paired_scores
from trueup.numerics.two_sample import FEWEST_ROWS
from trueup.report.result import count
from trueup.report.verification import Stage
from trueup.shift import invariance_floor
from trueup.uncertainty import class_thresholds, fit_sharpness, set_thresholds
from trueup.workflows.adapting.choice import Choice, choose, choose_among
from trueup.workflows.adapting.situation import Adapted, Situation
from trueup.workflows.adapting.wording import HARMFUL_FLOOR, describe
from trueup.workflows.fitting.stages import Groundwork
from trueup.workflows.model import Model
from trueup.workflows.strata import Strata

_TITLE = "Will it hold on the new rows?"
_BLIND_TO_SHARES = ("standardise", "coral", "dann")
_MOST_SCORED = 50_000


def adapt(groundwork: Groundwork, stacks: list[tuple[str, ...]] | None) -> Model:
    """Apply the remedy that the shift calls for, or the best of the user's ``stacks``."""
    for stack in stacks or ():
        if len(stack) > 1:
            raise InputError(f"{listed(stack)} would each correct the same shift. Use one.")
    situation, names = Situation(groundwork), [stack[0] for stack in stacks or () if stack]
    if len(situation.new_rows) < FEWEST_ROWS:
        few = f"--new has {count(len(situation.new_rows), 'usable row')}, too few to compare"
        if names:
            raise InputError(f"{few}. '{names[0]}' needs at least {FEWEST_ROWS}.")
        verdict = f"Not known: {few}. The model is left as it was."
        return groundwork.unchanged(Stage(_TITLE, verdict, [], "", {"remedy": "none"}))
    choice = choose(situation) if stacks is None else choose_among(situation, names)
    stage = _account(situation, choice)
    if choice.adapted is None:
        return groundwork.unchanged(stage)
    return replace(_assemble(situation, choice.adapted), stages=[stage])


def _assemble(situation: Situation, adapted: Adapted) -> Model:
    """Calibrate on the judging rows, and weight them where they can stand for the new ones."""
    groundwork = situation.groundwork
    model = groundwork.assemble(adapted.classifier, adapted.logits, adapted.offsets)
    if adapted.weights is None:
        return model
    weights = adapted.weights / adapted.weights.mean()
    sharpness = fit_sharpness(adapted.logits, groundwork.emission, weights)
    probs, truth = softmax(adapted.logits * sharpness), groundwork.truth
    # Rows are repeated by their weight: weighted labels would be taken for noisy ones.
    rows = np.searchsorted(weights.cumsum(dtype=np.float64), np.arange(len(weights)) + 0.5)
    return replace(
        model,
        sharpness=sharpness,
        set_thresholds=set_thresholds(probs[rows], truth[rows]),
        strata=Strata(class_thresholds(probs, truth)),
    )


def _account(situation: Situation, choice: Choice) -> Stage:
    found, evidence = situation.diagnosis, situation.groundwork.evidence
    models = {"unadapted": situation.plain}
    if choice.name and choice.adapted:
        models[choice.name] = choice.adapted
    verdict = f"{describe(found.shift, found, evidence.dataset)} {choice.reason}"
    floor = invariance_floor(found.source_priors, found.target_priors)
    if choice.name in _BLIND_TO_SHARES and found.kind == "label" and floor >= HARMFUL_FLOOR:
        verdict += " It hides the new class shares, which forces errors: 'em' fits this shift."
    metrics: dict[str, float | str] = {
        "kind": found.kind,
        "remedy": choice.name or "none",
        "distance": found.shift.distance,
        "overlap": found.shift.separation.overlap,
    }
    table = [["Method"], *([name] for name in models)]
    method = [f"The labels of the {count(len(situation.new_rows), 'new row')} played no part."]

    # A model that has learnt from the new rows is sure of them, right or not.
    unproven = choice.adapted is not None and choice.adapted.weights is None
    if found.kind != "domain" and not unproven:
        estimates = [situation.estimate(adapted) for adapted in models.values()]
        _add_column(table, "Estimated accuracy", [f"{100 * share:.1f}" for share in estimates])
        metrics["estimated_accuracy"] = estimates[-1]
        method.append("The estimate takes like rows to have like labels, then as now.")
    else:
        method.append(
            "Without labels the accuracy on them cannot be estimated, and confidences and "
            "prediction sets are likely too sure."
        )
    if scored := _scores(situation, list(models.values())):
        scores, margins = scored
        gains = [
            f"{100 * gain:+.1f} ({100 * (gain - margin):+.1f} to {100 * (gain + margin):+.1f})"
            for gain, margin in zip(scores[1:] - scores[0], margins[1:], strict=True)
        ]
        _add_column(table, "Accuracy", [f"{100 * score:.1f}" for score in scores])
        if gains:
            _add_column(table, "Gain (95% interval)", ["", *gains])
        metrics |= {"accuracy": float(scores[-1]), "unadapted_accuracy": float(scores[0])}
        method[0] = f"{method[0][:-1]}, except to measure the accuracy afterwards."
        if scores[-1] + margins[-1] < scores[0]:
            verdict += " Their labels show that it did harm: fit without --new, or train on them."
    return Stage(_TITLE, verdict, table if len(table[0]) > 1 else [], " ".join(method), metrics)


def _add_column(table: list[list[str]], header: str, cells: list[str]) -> None:
    for line, cell in zip(table, [header, *cells], strict=True):
        line.append(cell)


def _scores(situation: Situation, models: list[Adapted]) -> tuple[Floats, Floats] | None:
    """Each model's accuracy on the labelled new rows, and the margin of its gain over the first."""
    groundwork = situation.groundwork
    labels = groundwork.evidence.new.labels
    codes = labels.codes[situation.new_rows]
    if not len(rows := np.flatnonzero(codes >= 0)):
        return None
    rows = rows[sample_rows(len(rows), _MOST_SCORED, groundwork.task.seed)]
    truth = np.eye(len(labels.classes), dtype=np.float32)[codes[rows]]
    predictions = [situation.new_logits(adapted)[rows].argmax(axis=1) for adapted in models]
    return paired_scores("accuracy", truth, predictions, groundwork.task.seed)
