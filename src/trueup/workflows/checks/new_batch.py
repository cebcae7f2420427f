"""Part of the ``robustness`` check: whether new rows differ from the data, as attacked ones do."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from trueup.errors import InputError
from trueup.models.adapter import take
from trueup.numerics.arrays import Floats, Ints, sample_rows
from trueup.numerics.likelihood import softmax
from trueup.report import CheckResult, Status
from trueup.report.exhibits import Listing
from trueup.report.result import count
from trueup.robustness.sammd import FEWEST_ROWS, Detection, sammd_test, thinned
from trueup.workflows.evidence import Evidence
from trueup.workflows.model import Model
from trueup.workflows.subject import Subject
from trueup.workflows.subject.fitted import view_fitted
from trueup.workflows.subject.foreign import view_foreign
from trueup.workflows.subject.inputs import Pixels, find_columns

_ROWS, _PRETRAINED_ROWS = 1000, 250  # the most of each set
_BATCH_ROWS = 50
_LEAST_PROBABILITY = 1e-12  # so that the zeros of trees do not swamp all other differences


def judge_new_batch(evidence: Evidence) -> CheckResult:
    """Run SAMMD on a sample of each set. A difference warns, since its cause is unknown."""
    new, subject = evidence.new, evidence.subject
    inputs = new_inputs(evidence)
    ours, theirs = np.flatnonzero(evidence.usable), np.flatnonzero(evidence.new_usable)
    if min(len(ours), len(theirs)) < FEWEST_ROWS:
        return CheckResult(
            Status.WARN,
            f"The new batch was not tested: {count(len(theirs), 'usable row')} beside "
            f"{len(ours):,} of the data is too small a sample.",
            {"new_batch": {"differs": None, "p_value": None, "rows": len(theirs)}},
            [f"Give at least {FEWEST_ROWS} rows of each; a hundred or more is better."],
        )
    most = _PRETRAINED_ROWS if subject.view.pretrained else _ROWS
    # The batch keeps its order, which shows its dependence. The data may be sorted by class.
    ours = np.random.default_rng(evidence.seed).permutation(ours)[:most]
    theirs = theirs[sample_rows(len(theirs), most, evidence.seed)]
    features, plain = zip(
        _seen(subject, subject.view.inputs, ours), _seen(subject, inputs, theirs), strict=True
    )
    if evidence.dataset.modality in ("table", "embeddings"):
        plain = evidence.features.points[ours], evidence.new_features.points[theirs]
    found = sammd_test(plain[0], plain[1], features=(features[0], features[1]), seed=evidence.seed)
    source = "scores" if subject.predictor.network is None else "last features"
    method = f"SAMMD on the model's {source}, with {found.level:.0%} false alarms."
    if getattr(inputs, "resized", False):
        method += " The new images were resized, which can itself make them differ."
    return _result(found, len(ours), len(theirs), len(new), method)


def new_inputs(evidence: Evidence) -> Any:
    """The new rows as the model takes them. Images get the shape of the data's."""
    model, known = evidence.opened_model, evidence.subject.view.inputs
    view = view_fitted if isinstance(model, Model) else view_foreign
    try:
        inputs = view(model, evidence.new, None).inputs
    except InputError as error:
        raise InputError(f"In --new: {error}") from error
    if isinstance(known, pd.DataFrame):  # the model takes them under the data's names
        return inputs[find_columns(known, inputs)].set_axis(known.columns, axis=1)
    if not isinstance(known, Pixels) or inputs.shape == known.shape:
        return inputs
    if known.exact is not None or known.shape[0] not in (1, 3):  # resizing makes 8-bit pictures
        raise InputError(
            f"The images of --new have (channels, height, width) {inputs.shape}, and those of "
            f"DATA {known.shape}. Give them the same shape."
        )
    return Pixels(inputs.images, known.shape, resized=True)


def _seen(subject: Subject, inputs: Any, rows: Ints) -> tuple[Floats, Floats | None]:
    """What the model makes of some rows, and their pixels if they are images."""
    features, pixels = [], []
    for start in range(0, len(rows), _BATCH_ROWS):
        batch = take(inputs, rows[start : start + _BATCH_ROWS])
        if (network := subject.predictor.network) is None:
            probs = softmax(subject.predictor.scores(batch))
            features.append(np.log(probs.clip(min=_LEAST_PROBABILITY)))
        else:
            from trueup.models.penultimate import penultimate_features

            features.append(thinned(penultimate_features(network, batch)))
        if subject.view.form == "images":
            pixels.append(thinned(batch))
    return np.concatenate(features), np.concatenate(pixels) if pixels else None


def _result(found: Detection, ours: int, theirs: int, given: int, method: str) -> CheckResult:
    rows = count(theirs, "new row") + f" of {given:,}" * (theirs < given)
    actions = []
    if found.differs:
        summary = (
            f"The {rows} differ from the data as the model sees them (p = {found.p_value:.3f}). "
            "An attack does that, and so does an ordinary shift."
        )
        actions.append(
            "Find out where the new rows came from, and whether the model is right on a sample of "
            "them. If it was trained on the audited data, it may only be telling seen rows from "
            "unseen ones: audit rows that it has not seen."
        )
    else:
        summary = (
            f"No difference was found between the {rows} and the data (p = {found.p_value:.2f}). "
            "A few attacked rows, or a careful attacker, could still pass."
        )
    if not found.reliable:
        actions.append(
            "Do not count on the test of the new batch: its rows are so like their neighbours "
            f"that they are worth about {found.effective_rows[1]:.0f} independent ones. Give a "
            "longer batch or, if it was sorted, give it in the order in which it arrived."
        )
    metrics = {
        "differs": found.differs,
        "p_value": found.p_value,
        "level": found.level,
        "squared_mmd": found.statistic,
        "rows": theirs,
        "effective_rows": found.effective_rows[1],
        "reference_rows": ours,
        "reliable": found.reliable,
    }
    story = [
        ["Test", method],
        ["Rows", f"{rows}, beside {ours:,} of the data."],
        ["Dependence", f"The new rows are worth {found.effective_rows[1]:,.0f} independent ones."],
    ]
    return CheckResult(
        Status.WARN if actions else Status.PASS,
        summary,
        {"new_batch": metrics},
        actions,
        [Listing("How the new batch was tested", ["About", "Detail"], story)],
    )
