"""Part of the ``shift`` check: a model's accuracy on the data, and its likely one on new rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trueup.models.adapter import take
from trueup.numerics.arrays import Flags, Floats, Ints
from trueup.numerics.likelihood import softmax
from trueup.report.result import count
from trueup.shift import Diagnosis
from trueup.shift.timeline import fell
from trueup.workflows.checks.new_batch import new_inputs
from trueup.workflows.evidence import Evidence

FAILING_LOSS = 0.05
"""The loss of accuracy that fails the check."""

_BATCH_ROWS = 256


@dataclass(frozen=True)
class Cost:
    """What the shift does to one model.

    Attributes:
        model: Which, in words.
        before: For each sampled old row, whether it is right.
        estimate: Its accuracy on the new rows, found without their labels.
        after: For each sampled new row that has a label, whether it is right.
        reference: The same for the reference model, if this one surely beats it on the old rows.
            It may then have been trained on them.
    """

    model: str
    before: Flags
    estimate: float
    after: Flags
    reference: Cost | None = None

    @property
    def surprising(self) -> bool:
        """Whether the new labels show a lower accuracy than the estimate."""
        expected = np.arange(len(self.before)) < self.estimate * len(self.before)
        return bool(len(self.after)) and fell(expected, self.after)

    @property
    def overrated(self) -> bool:
        """Whether that surprise is this model's alone, as when it has learnt the old rows."""
        return self.surprising and self.reference is not None and not self.reference.surprising

    @property
    def loss(self) -> float:
        """Of accuracy: as estimated, unless the new labels show that to be too low."""
        shown = self.surprising and not self.overrated
        return float(self.before.mean() - (self.after.mean() if shown else self.estimate))

    @property
    def metrics(self) -> dict[str, Any]:
        """For the report."""
        return {
            "accuracy": float(self.before.mean()),
            "estimated_accuracy": self.estimate,
            "new_accuracy": float(self.after.mean()) if len(self.after) else None,
        }

    def sentences(self, found: Diagnosis) -> list[str]:
        """The figures, where there is a shift or a surprise to explain."""
        if not (found.shift.matters or self.surprising):
            return []
        rough = ", but so far from the data no estimate can be trusted" * (found.kind == "domain")
        sentences = [
            f"{self.model.capitalize()} scores {self.before.mean():.1%} on the data and an "
            f"estimated {self.estimate:.1%} on the new rows{rough}."
        ]
        if len(self.after):
            labelled = count(len(self.after), "labelled new row")
            sentences.append(f"On {labelled} it scores {self.after.mean():.1%}.")
        elif found.may_be_selection:
            sentences.append(
                "Rows that were selected by their features would look much the same, and score "
                "otherwise: label a hundred new rows to tell."
            )
        if self.reference:
            sentences.append(
                "If the model was trained on the data, its figures are too high: a reference "
                f"model scores {self.reference.before.mean():.1%} on rows that it has not seen."
            )
        return sentences


def cost_of(evidence: Evidence, found: Diagnosis, ours: Ints, theirs: Ints) -> Cost:
    """For the user's model, or else the diagnosis's own, on the rows that it sampled."""
    codes, predicted = evidence.new.labels.codes[theirs], np.append(found.classes, -1)

    def priced(name: str, old: Floats, new: Floats) -> Cost:
        after = (predicted[new.argmax(axis=1)] == codes)[codes >= 0]
        return Cost(name, old.argmax(axis=1) == found.labels, found.estimate(old, new), after)

    reference = priced("a reference model", found.source_probs, found.target_probs)
    if evidence.model is None:
        return reference
    cost = priced(
        "the model",
        _probs(evidence, found, evidence.subject.view.inputs, ours),
        _probs(evidence, found, new_inputs(evidence), theirs),
    )
    return replace(cost, reference=reference) if fell(cost.before, reference.before) else cost


def _probs(evidence: Evidence, found: Diagnosis, inputs: Any, rows: Ints) -> Floats:
    """The user's model's probabilities of the diagnosis's classes, and last of any other."""
    subject, classes = evidence.subject, evidence.dataset.labels.classes
    batches = np.split(rows, range(_BATCH_ROWS, len(rows), _BATCH_ROWS))
    probs = softmax(np.concatenate([subject.predictor.scores(take(inputs, b)) for b in batches]))
    position = {classes[code]: at for at, code in enumerate(found.classes)}
    gathered = np.zeros((len(rows), len(position) + 1))
    for output, name in enumerate(subject.classes):
        at = position.get(name, -1)
        gathered[:, at] = np.maximum(gathered[:, at], probs[:, output])
    return gathered / gathered.sum(axis=1, keepdims=True)
