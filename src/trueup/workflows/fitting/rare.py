"""Judge the methods that a user names for rare classes or hidden groups.

Such a method is meant to trade some overall accuracy for those rows, and the held-out rows share
whatever shortcut it gives up. So it is shipped unless it clearly loses on balance.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trueup.numerics.arrays import Floats, Ints, rank_within, sample_rows
from trueup.numerics.metrics import paired_scores
from trueup.numerics.neighbours import kth_distance
from trueup.report.rare import RareVerification
from trueup.report.verification import Verification, trials_of
from trueup.workflows.fitting.remedies import favouring
from trueup.workflows.fitting.split import Split

_RARE_SHARE = 0.1
_REFERENCE_ROWS = 1_000
_TOLERATED_LOSS = 0.02


def judge_for_rare_rows(
    verification: Verification, logits: Sequence[Floats], truth: Floats, split: Split, seed: int
) -> Verification:
    """The verification anew, if any trial is for rare rows that its metric does not speak for.

    Args:
        verification: By the metric alone.
        logits: Each trial's, for the judging rows.
        truth: (judging rows, classes) one-hot labels, or unbiased estimates of them.
        split: Which rows those are.
        seed: For all randomness.
    """
    trials = verification.trials
    stacks = [trial.name.split("+") for trial in trials]
    kinds = ["groups", "classes"] if verification.metric == "accuracy" else ["groups"]
    if not (named := [at for at, stack in enumerate(stacks) if favouring(stack, *kinds)]):
        return verification

    rows: Ints = np.arange(len(truth))
    if any(favouring(stack, "groups") for stack in stacks):
        rows = _rarest(split, seed)
        # They are chosen by their labels, which no correction for noise allows for.
        labels = split.features.dataset.labels.codes[split.judging]
        truth = np.eye(truth.shape[1], dtype=np.float32)[labels]
    predicted = [scores[rows].argmax(axis=1) for scores in logits]
    rare = trials_of(
        [trial.name for trial in trials],
        *paired_scores("balanced-accuracy", truth[rows], predicted, seed),
    )

    asked = max(named, key=lambda at: trials[at].gain + rare[at].gain)
    whole, part = trials[asked], rare[asked]
    margin = np.hypot(whole.high - whole.gain, part.high - part.gain)
    loses = whole.gain + part.gain + margin < -_TOLERATED_LOSS
    others = (trial for at, trial in enumerate(trials) if at not in named)
    chosen = max(others, key=lambda trial: trial.score) if loses else trials[asked]
    return RareVerification(
        **vars(replace(verification, chosen=chosen.name)),
        rare=rare,
        rare_rows=len(rows),
        asked=trials[asked].name,
    )


def _rarest(split: Split, seed: int) -> Ints:
    """Among the judging rows, the tenth of each class that is farthest from its training rows."""
    points, codes = split.features.points, split.features.dataset.labels.codes
    labels, distances = codes[split.judging], np.zeros(len(split.judging))
    for label in np.intersect1d(labels, codes[split.training]):
        members = split.training[codes[split.training] == label]
        reference = points[members[sample_rows(len(members), _REFERENCE_ROWS, seed)]]
        # A near neighbour would let the rows of a small, tight group vouch for one another.
        neighbour = int(np.ceil(_RARE_SHARE * len(reference)))
        own = labels == label
        distances[own] = kth_distance(points[split.judging[own]], reference, neighbour)
    at_least_one = 1 / np.bincount(labels)[labels]
    return np.flatnonzero(rank_within(labels, distances) < np.maximum(_RARE_SHARE, at_least_one))
