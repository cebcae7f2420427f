"""The probabilities that the ``calibration`` check judges, from the best source there is."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trueup.data.labels import class_positions
from trueup.numerics.arrays import Floats, Ints, sample_rows
from trueup.numerics.likelihood import row_sums, softmax
from trueup.uncertainty import fit_sharpness
from trueup.workflows.evidence import Evidence, Verdict

_MOST_ROWS, _MOST_CELLS = 50_000, 5_000_000
_MOST_QUERIES, _MOST_PRETRAINED_QUERIES = 10_000, 1_000
_BATCH = 256
_LEAST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class Forecasts:
    """Probabilities for a sample of the distinct labelled rows.

    Attributes:
        option: Where they are from: ``model``, ``probs`` or ``out-of-fold``.
        source: The same, to open a sentence.
        rows: Their positions in the data.
        probs: (rows, columns).
        labels: Each row's label, as a column.
        classes: The data's class number of each column, or -1.
    """

    option: str
    source: str
    rows: Ints
    probs: Floats
    labels: Ints
    classes: Ints

    @cached_property
    def predicted(self) -> Ints:
        """The likeliest column of each row."""
        return self.probs.argmax(axis=1)

    @property
    def confidence(self) -> Floats:
        """Its probability."""
        return self.probs[np.arange(len(self.rows)), self.predicted]

    def agreement(self, evidence: Evidence) -> Floats | None:
        """The chance that each prediction equals its label, given the audit's estimate of noise."""
        if (verdict := evidence.own_verdict) is None:
            return None
        position = {code: at for at, code in enumerate(verdict.classes.tolist())}
        columns = np.array([position.get(code, -1) for code in self.classes.tolist()])
        known, transition = np.flatnonzero(columns >= 0), np.eye(len(columns), dtype=np.float32)
        transition[np.ix_(known, known)] = verdict.errors.floor[np.ix_(*[columns[known]] * 2)]
        return np.einsum("nk,nk->n", self.probs, transition.T[self.predicted])


def forecasts_of(evidence: Evidence) -> Forecasts | str:
    """Those of ``--model``, of ``--probs`` or of the audit's own model; or why there are none."""
    if not (evidence.codes >= 0).any():
        return "Needs labels."
    if evidence.model is not None:
        return _of_model(evidence)
    if (probs := evidence.dataset.probs) is not None:
        if evidence.in_sample and evidence.in_sample.certain:
            return "Needs out-of-sample --probs: these have seen the labels (see leakage)."
        rows = _one_of_each(evidence)
        rows = rows[_sample(evidence, len(rows), probs.shape[1])]
        given = np.asarray(probs[rows], np.float32)
        source, classes = "The given probabilities are", np.arange(probs.shape[1])
        return Forecasts(
            "probs", source, rows, given / row_sums(given), evidence.codes[rows], classes
        )
    if (verdict := evidence.own_verdict) is None:
        return "Needs --probs, --model, or features and two classes to train on."
    return _out_of_fold(evidence, verdict)


def _of_model(evidence: Evidence) -> Forecasts | str:
    subject = evidence.subject
    if not subject.predictor.has_probabilities:
        return "Needs a --model that gives probabilities. This one gives only classes or margins."
    rows = _one_of_each(evidence)
    rows = rows[subject.truth[rows] >= 0]
    most = _MOST_PRETRAINED_QUERIES if subject.view.pretrained else _MOST_QUERIES
    rows = rows[_sample(evidence, len(rows), len(subject.classes), most)]
    batches = np.split(rows, range(_BATCH, len(rows), _BATCH))
    probs = np.concatenate([subject.predictor.probabilities(subject.inputs(b)) for b in batches])
    classes = class_positions(subject.classes, evidence.dataset.labels.classes)
    source = "The model, which must not have been trained on this data, is"
    return Forecasts("model", source, rows, probs, subject.truth[rows], classes)


def _out_of_fold(evidence: Evidence, verdict: Verdict) -> Forecasts:
    """With one temperature, as ``fit`` would give such a model."""
    some = _sample(evidence, len(verdict.rows), len(verdict.classes))
    rows = verdict.rows[some]
    labels = np.searchsorted(verdict.classes, evidence.codes[rows])
    logits = np.log(verdict.models[0][some].clip(min=_LEAST_PROBABILITY))
    # Trees learn the labels as given, and the linear head the true classes behind them.
    noise = np.eye(len(verdict.classes)) if evidence.features.table else verdict.errors.floor
    probs = softmax(logits * fit_sharpness(logits, noise.T.astype(np.float32)[labels]))
    source = "With no --probs or --model, the audit's own out-of-fold model was judged. It is"
    return Forecasts("out-of-fold", source, rows, probs, labels, verdict.classes)


def _one_of_each(evidence: Evidence) -> Ints:
    """The first of each set of copies. One for each of its labels would make them look even."""
    rows = evidence.independent
    return np.sort(rows[np.unique(evidence.groups[rows], return_index=True)[1]])


def _sample(evidence: Evidence, rows: int, classes: int, most: int = _MOST_ROWS) -> Ints:
    return sample_rows(rows, min(most, _MOST_CELLS // classes), evidence.seed)
