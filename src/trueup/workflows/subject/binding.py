"""Bind a model to a data set: its inputs to the columns, and its outputs to the classes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trueup.data import Dataset, Labels
from trueup.data.probabilities import better_order
from trueup.errors import InputError, listed
from trueup.models.adapter import Predictor, take
from trueup.numerics.arrays import Ints, sample_rows
from trueup.report.result import count
from trueup.workflows.features import has_content
from trueup.workflows.model import Model
from trueup.workflows.subject.classes import match_classes, misfit
from trueup.workflows.subject.fitted import view_fitted
from trueup.workflows.subject.foreign import view_foreign
from trueup.workflows.subject.views import View

_SAMPLE, _PRETRAINED_SAMPLE = 256, 24
_PLAINLY_BETTER = 0.2


@dataclass(frozen=True)
class Subject:
    """A model that is ready to be asked about the rows of a data set.

    Attributes:
        dataset: The rows.
        view: Their form, and the model's inputs.
        predictor: The model, for batches from :meth:`inputs`.
        classes: What each output stands for, spelt as in the data where it occurs there.
        truth: Each row's label as an output; -1 if it has none, or the model cannot take the row.
        notes: What was decided on the way, as sentences.
    """

    dataset: Dataset
    view: View
    predictor: Predictor
    classes: list[Any]
    truth: Ints
    notes: list[str]

    def inputs(self, rows: Ints) -> Any:
        """A batch."""
        return take(self.view.inputs, rows)


def bind(
    model: Any,
    dataset: Dataset,
    *,
    classes: str | Iterable[Any] | None = None,
    size: int | None = None,
) -> Subject:
    """Find how the model takes the rows and names the classes, or refuse a plain misfit.

    Args:
        model: What :func:`open_model` returns.
        dataset: Labelled rows.
        classes: The label that each output stands for, in place of the model's own names.
        size: Resize and crop images to a square with this side.
    """
    view = (view_fitted if isinstance(model, Model) else view_foreign)(model, dataset, size)
    labels, usable = dataset.labels, _usable(view, dataset)
    if not len(rows := np.flatnonzero(usable & (labels.codes >= 0))):
        raise InputError("No row has both a label and something to give to the model.")
    rows = rows[sample_rows(len(rows), _PRETRAINED_SAMPLE if view.pretrained else _SAMPLE)]
    classes = classes.split(",") if isinstance(classes, str) else classes
    trial = _best_trial(view, labels, rows, None if classes is None else list(classes))

    names = list(trial.predictor.classes or range(trial.outputs))
    for label, column in zip(labels.classes, trial.columns, strict=True):
        if column >= 0:
            names[column] = label
    truth = np.where(usable, np.append(trial.columns, -1)[labels.codes], -1)
    if trial.by_order and (order := better_order(truth[rows], trial.predicted, names)):
        raise misfit(order)

    notes = [f"The model was given {trial.name}."] * bool(trial.name)
    if trial.by_order:
        notes.append(f"Its outputs were taken to stand for {listed(names)}, in that order.")
    if unknown := [labels.classes[code] for code in np.flatnonzero(trial.columns < 0)]:
        notes.append(f"The model has no output for {listed(unknown)}.")
    if left_out := (truth < 0).sum():
        notes.append(f"Left out {count(left_out, 'row')} without content or a known label.")
    if getattr(view.inputs, "resized", False):
        notes.append(f"Images were resized and cropped to {view.inputs.shape[1]} pixels a side.")
    return Subject(dataset, view, trial.predictor, names, truth, notes)


@dataclass(frozen=True)
class _Trial:
    """One way of giving the model its input, tried on a sample."""

    name: str
    predictor: Predictor
    outputs: int
    columns: Ints
    by_order: bool
    predicted: Ints
    accuracy: float


def _best_trial(view: View, labels: Labels, rows: Ints, classes: Sequence[Any] | None) -> _Trial:
    """The first way that the model accepts, unless it is plainly more accurate in another."""
    sample, best, faults = take(view.inputs, rows), None, []
    for name, attempt in view.attempts.items():
        try:
            predictor = attempt(sample)
            scores = predictor.scores(sample)
        except InputError as fault:
            faults.append(fault)
            continue
        outputs, predicted = scores.shape[1], scores.argmax(axis=1)
        try:
            if classes is not None:
                if len(classes) != outputs:
                    raise InputError(
                        f"--classes names {len(classes)}, but the model has {outputs}."
                    )
                predictor = replace(predictor, classes=list(classes))
            columns, by_order = match_classes(labels, predictor.classes, outputs)
        except InputError as fault:
            faults.insert(0, fault)
            continue
        accuracy = float(np.mean(columns[labels.codes[rows]] == predicted))
        if best is None or accuracy > best.accuracy + _PLAINLY_BETTER:
            best = _Trial(name, predictor, outputs, columns, by_order, predicted, accuracy)
        if best.accuracy >= 1 - _PLAINLY_BETTER:
            break
    if best is None:  # the model's own failure says least, if it got further in another way
        raise next((f for f in faults if not str(f).startswith("The model failed")), faults[0])
    return best


def _usable(view: View, dataset: Dataset) -> Any:
    if view.form == "text":
        return np.array([bool(text.strip()) for text in view.inputs])
    if view.form == "images" and view.inputs.images.array is None:
        return has_content(replace(dataset, embeddings=None))
    return np.ones(len(dataset), bool)
