"""What the remedies for shift draw on, each piece computed once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.likelihood import softmax
from trueup.shift import (
    Diagnosis,
    Transfer,
    atc_accuracy,
    confidence_accuracy,
    diagnose_shift,
    self_train,
)
from trueup.shift.samples import Sample
from trueup.uncertainty import fit_sharpness
from trueup.workflows.adapting.samples import new_rows, old_and_new
from trueup.workflows.fitting.classifiers import Classifier, logits_of
from trueup.workflows.fitting.stages import Groundwork


@dataclass(frozen=True)
class Adapted:
    """What a remedy makes.

    Attributes:
        classifier: Trained on all rows.
        offsets: To add to its logits.
        logits: For the judging rows, with the offsets, from a like one that never saw them.
        weights: How much each judging row counts in deployment, if they do not count alike.
    """

    classifier: Classifier
    offsets: Floats
    logits: Floats
    weights: Floats | None = None


@dataclass(frozen=True)
class Situation:
    """A model's groundwork beside the new rows. Nothing here reads their labels."""

    groundwork: Groundwork

    @cached_property
    def new_rows(self) -> Ints:
        """The new rows that have content."""
        return new_rows(self.groundwork.evidence)

    @cached_property
    def new_points(self) -> Floats:
        """Their points."""
        return self.groundwork.evidence.new_features.points[self.new_rows]

    @cached_property
    def samples(self) -> tuple[Sample, Sample]:
        """The rows that the final model sees, and the new ones."""
        split = self.groundwork.split
        return old_and_new(self.groundwork.evidence, split.everything, split.features)

    @cached_property
    def labels(self) -> Ints:
        """The classes of the former, corrected if a remedy for wrong labels was chosen."""
        groundwork, rows = self.groundwork, self.groundwork.split.everything
        if {"relabel", "forward", "prune"} & set(groundwork.chosen.parts):
            return groundwork.final_beliefs.posterior[rows].argmax(axis=1)
        return groundwork.beliefs.labels[rows]

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """The kind of shift."""
        old, new = self.samples
        return diagnose_shift(old, self.labels, new, seed=self.groundwork.task.seed)

    @cached_property
    def transfer(self) -> Transfer:
        """The labels that the new rows seem to have."""
        split = self.groundwork.split
        return self_train(split.features.points[split.everything], self.labels, self.new_points)

    @cached_property
    def plain(self) -> Adapted:
        """The model as it would be without ``--new``."""
        model = self.groundwork.model
        return Adapted(model.classifier, model.offsets, self.groundwork.logits)

    @cached_property
    def plain_probs(self) -> Floats:
        """Its probabilities for the new rows."""
        return softmax(self.new_logits(self.plain) * self.groundwork.model.sharpness)

    @cached_property
    def kept_accuracy(self) -> float:
        """What a model of the old rows seems to score on the new, even where they lie apart."""
        found = self.diagnosis
        return atc_accuracy(found.source_probs, found.labels, found.target_probs)

    def new_logits(self, adapted: Adapted) -> Floats:
        """For the new rows."""
        encoded = self.groundwork.evidence.new_features
        return logits_of(adapted.classifier, encoded, self.new_rows) + adapted.offsets

    def by_class(self, values: Floats, classes: Ints, otherwise: float) -> Floats:
        """Spread the last axis of ``values``, which has only ``classes``, over all classes."""
        spread = np.full((*values.shape[:-1], self.groundwork.task.classes), otherwise, np.float32)
        spread[..., classes] = values
        return spread

    def estimate(self, adapted: Adapted) -> float:
        """A model's accuracy on the true classes of the new rows."""
        truth, found = self.groundwork.truth, self.diagnosis
        predicted, labels = adapted.logits.argmax(axis=1), truth.argmax(axis=1)
        right = truth[np.arange(len(truth)), predicted]
        if found.kind == "label":  # each class is as easy as it was
            ratios = self.by_class(found.class_ratios, found.classes, 1)
            return float(np.clip(right @ ratios[predicted] / np.sum(truth @ ratios), 0, 1))
        sharpness = fit_sharpness(adapted.logits, self.groundwork.emission)
        ours, theirs = (softmax(z * sharpness) for z in (adapted.logits, self.new_logits(adapted)))
        as_labelled = atc_accuracy if found.kind == "domain" else confidence_accuracy
        lost_to_noise = np.mean(right - (predicted == labels))
        return float(np.clip(as_labelled(ours, labels, theirs) + lost_to_noise, 0, 1))
