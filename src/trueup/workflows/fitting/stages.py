"""What training through wrong labels leaves for later stages: ``--new`` and the like."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.likelihood import softmax
from trueup.report.verification import Stage, Verification
from trueup.uncertainty import fit_sharpness, set_thresholds
from trueup.workflows.evidence import Evidence
from trueup.workflows.fitting.beliefs import Beliefs
from trueup.workflows.fitting.classifiers import Classifier, FineTuned
from trueup.workflows.fitting.learners import LinearLearner, Task, TreeLearner
from trueup.workflows.fitting.remedies import Candidate, shape_targets
from trueup.workflows.fitting.split import Split
from trueup.workflows.model import Model
from trueup.workflows.novelty import Lookout
from trueup.workflows.strata import Strata


@dataclass(frozen=True)
class Groundwork:
    """The remedy that did best on held-out rows. It is refitted only if :attr:`model` is asked for.

    Attributes:
        evidence: About the data, and any ``--new``.
        split: Which rows trained the remedies, and which judged them.
        task: What learners draw on.
        plain: The kind of learner that suits the data.
        chosen: The remedy, with its tuned learner.
        beliefs: About the labels, formed without the judging rows.
        later_beliefs: Gives the beliefs about all rows, for a refit.
        trained: The remedy's classifier of the training rows alone.
        offsets: To add to that classifier's logits.
        logits: Its logits for the judging rows, with the offsets.
        truth: (judging rows, classes) one-hot labels, or unbiased estimates of them.
        emission: The chance of each judging row's label under each true class.
        verification: What was tried.
        epochs: The user's, for methods that train a network.
    """

    evidence: Evidence
    split: Split
    task: Task
    plain: type[LinearLearner | TreeLearner]
    chosen: Candidate
    beliefs: Beliefs
    later_beliefs: Callable[[], Beliefs]
    trained: Classifier
    offsets: Floats
    logits: Floats
    truth: Floats
    emission: Floats
    verification: Verification
    epochs: int | None

    @cached_property
    def final_beliefs(self) -> Beliefs:
        """About the labels of all rows."""
        return self.later_beliefs()

    def targets(self, *, final: bool = False) -> tuple[Ints, Floats]:
        """The training rows, or for the ``final`` fit all, and their (rows, classes) targets."""
        if final:
            return shape_targets(self.chosen.parts, self.split.everything, self.final_beliefs)
        return shape_targets(self.chosen.parts, self.split.training, self.beliefs)

    @cached_property
    def model(self) -> Model:
        """The remedy, refitted on all rows."""
        classifier, offsets = self.chosen.train(self.split.everything, self.final_beliefs)
        return self.assemble(classifier, self.logits, offsets)

    @cached_property
    def lookout(self) -> Lookout:
        """The model's out-of-distribution score."""
        split, labels = self.split, self.beliefs.posterior.argmax(axis=1)
        judge = None if isinstance(self.trained, FineTuned) else self.trained  # too large to copy
        rows = split.training, split.judging
        return Lookout.fit(split.features, labels, rows, self.task.seed, judge)

    def assemble(
        self,
        classifier: Classifier,
        logits: Floats,
        offsets: Floats | None = None,
        stage: Stage | None = None,
    ) -> Model:
        """A calibrated model.

        Args:
            classifier: What it ships.
            logits: For the judging rows, with any offsets, from a like one that never saw them.
            offsets: To add to the classifier's logits.
            stage: The account of what was done to it.
        """
        dataset, split = self.evidence.dataset, self.split
        sharpness = fit_sharpness(logits, self.emission)
        probs = softmax(logits * sharpness)
        return Model(
            classes=dataset.labels.classes,
            featuriser=split.features.featuriser,
            classifier=classifier,
            offsets=np.zeros(self.task.classes, np.float32) if offsets is None else offsets,
            sharpness=sharpness,
            set_thresholds=set_thresholds(probs, self.truth),
            strata=Strata.fit(
                probs, self.truth, dataset, split.features.dataset.groups, split.judging
            ),
            novelty=self.lookout,
            source=dataset.name,
            verification=self.verification,
            stages=[] if stage is None else [stage],
        )

    def unchanged(self, stage: Stage) -> Model:
        """The refitted model, with the account of a stage that left it alone."""
        return replace(self.model, stages=[stage])
