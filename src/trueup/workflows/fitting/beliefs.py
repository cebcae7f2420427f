"""What the audit believes about each label, in the form that training takes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from trueup.numerics.arrays import Flags, Floats, Ints
from trueup.numerics.likelihood import row_sums
from trueup.workflows.evidence import Evidence, Verdict
from trueup.workflows.fitting.split import Split


@dataclass(frozen=True)
class Beliefs:
    """What is believed about the labels of every row.

    Attributes:
        labels: The given class numbers.
        posterior: (rows, classes) probabilities of the true class.
        transition: ``T[true, given]``.
        trusted: Rows whose label is known to be right.
    """

    labels: Ints
    posterior: Floats
    transition: Floats
    trusted: Flags

    def given(self, rows: Ints) -> Floats:
        """One-hot labels."""
        return np.eye(len(self.transition), dtype=np.float32)[self.labels[rows]]

    def emission(self, rows: Ints) -> Floats:
        """The chance of each row's label under each true class."""
        noisy = self.transition.T.astype(np.float32)[self.labels[rows]]
        return np.where(self.trusted[rows, None], self.given(rows), noisy)


def beliefs_from(evidence: Evidence, verdict: Verdict | None, rows: Ints, split: Split) -> Beliefs:
    """What a verdict says about the labels of ``rows``. The other rows' labels stand.

    The matrix is the cautious one: overrating the noise would inflate scores and shrink sets.
    """
    labels, classes = split.features.dataset.labels.codes, len(evidence.dataset.labels.classes)
    posterior, transition = np.eye(classes, dtype=np.float32)[labels], np.eye(classes)
    if verdict is not None:
        posterior[verdict.rows] = 0
        posterior[np.ix_(verdict.rows, verdict.classes)] = verdict.errors.posterior(slice(None))
        posterior[rows] = posterior[evidence.stand_in[rows]]
        transition[np.ix_(verdict.classes, verdict.classes)] = verdict.errors.floor
    return Beliefs(labels, posterior, transition, np.arange(len(labels)) >= len(evidence.codes))


def with_held_out(beliefs: Beliefs, evidence: Evidence, split: Split, probs: Floats) -> Beliefs:
    """Judge the held-out labels by the chosen model, which has not seen them."""
    posterior = beliefs.posterior.copy()
    joint = probs * beliefs.emission(split.judging)
    posterior[split.judging] = joint / row_sums(joint)
    hidden = np.flatnonzero(split.hidden)
    posterior[hidden] = posterior[evidence.stand_in[hidden]]
    return replace(beliefs, posterior=posterior)
