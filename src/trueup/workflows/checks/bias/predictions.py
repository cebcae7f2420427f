"""The predictions that the check judges: the user's model's, their probabilities, or our own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trueup.bias.groups import Groups
from trueup.bias.metrics import GroupMetrics, default_positive
from trueup.data.labels import class_positions
from trueup.numerics.arrays import Flags, Ints, row_chunks, sample_rows
from trueup.workflows.evidence import Evidence

_MOST_IMAGES, _MOST_PRETRAINED = 20_000, 2_000
_BATCH_ROWS = {"images": 128, "text": 128}


@dataclass(frozen=True)
class Judged:
    """Predictions beside labels.

    Attributes:
        source: ``model``, ``probs`` or ``cross-validation``.
        rows: The rows that have both.
        classes: The data's classes, then any more that a model has.
        truth: The labels, as positions in ``classes``.
        predicted: The predictions, likewise.
        distinct: Which of the rows are not copies of an earlier one.
        independent: The effective share of rows, given those copies (Kish).
        caveat: What the reader must know about the source, if anything.
    """

    source: str
    rows: Ints
    classes: list[Any]
    truth: Ints
    predicted: Ints
    distinct: Flags
    independent: float
    caveat: str

    @property
    def right(self) -> Flags:
        """Which predictions agree with their label."""
        return self.truth == self.predicted

    def measure(self, groups: Groups) -> GroupMetrics:
        """The rates of some groups of the data's rows."""
        groups, positive = groups.take(self.rows), default_positive(self.classes)
        return GroupMetrics(
            groups, self.classes, self.truth, self.predicted, positive, self.independent
        )


def predictions_of(evidence: Evidence) -> Judged | None:
    """None if there is nothing to predict from."""
    classes, probs, caveat = evidence.dataset.labels.classes, evidence.dataset.probs, ""
    if evidence.model is not None:
        source, (rows, predicted, classes) = "model", _from_model(evidence)
        caveat = "If the model was trained on these rows, its errors are understated."
    elif probs is not None and not (evidence.in_sample and evidence.in_sample.certain):
        source, rows = "probs", np.flatnonzero(evidence.codes >= 0)
        predicted = np.concatenate(
            [probs[part].argmax(axis=1) for part in row_chunks(*probs.shape)]
        )
        predicted = predicted[rows]
    elif verdict := evidence.own_verdict:
        everywhere = np.full(len(evidence.codes), -1)
        everywhere[verdict.rows] = verdict.classes[verdict.errors.predicted]
        everywhere = everywhere[evidence.stand_in]
        source, rows = "cross-validation", np.flatnonzero(everywhere >= 0)
        predicted = everywhere[rows]
        if probs is not None:
            caveat = "The probabilities are in-sample, so a cross-validated model was judged."
    else:
        return None
    _, first, copies = np.unique(evidence.stand_in[rows], return_index=True, return_counts=True)
    distinct = np.zeros(len(rows), bool)
    distinct[first] = True
    independent = float(len(rows) / (copies**2).sum())
    truth = evidence.codes[rows]
    return Judged(source, rows, classes, truth, predicted, distinct, independent, caveat)


def _from_model(evidence: Evidence) -> tuple[Ints, Ints, list[Any]]:
    subject, known = evidence.subject, evidence.dataset.labels.classes
    rows, view = np.flatnonzero(subject.truth >= 0), subject.view
    if view.pretrained or view.form == "images":
        most = _MOST_PRETRAINED if view.pretrained else _MOST_IMAGES
        rows = rows[sample_rows(len(rows), most, evidence.seed)]
    batches = np.array_split(rows, -(-len(rows) // _BATCH_ROWS.get(view.form, 8192)))
    outputs = np.concatenate([subject.predictor.predict(subject.inputs(b)) for b in batches])
    codes = class_positions(subject.classes, known)
    extra = [name for name, code in zip(subject.classes, codes, strict=True) if code < 0]
    codes[codes < 0] = len(known) + np.arange(len(extra))
    return rows, codes[outputs], [*known, *extra]
