"""What kind of shift is it, and what will it cost? Only the old rows need labels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.special import log_expit, logit

from trueup.errors import InputError
from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.likelihood import softmax
from trueup.shift.accuracy import atc_accuracy, confidence_accuracy
from trueup.shift.columns import compare_counts
from trueup.shift.cross_fit import cross_fitted
from trueup.shift.detection import LEVEL, Shift, detect_shift
from trueup.shift.domains import MOST_ROWS, Gap, effective_rows
from trueup.shift.priors import Calibration, em_priors
from trueup.shift.samples import Pool, checked_labels, paired

ShiftKind = Literal["none", "label", "covariate", "domain"]

_ROWS_PER_CLASS = 100  # that the sample should hold of each class that has so many
_LEAST_MOVED = 0.05  # of rows, between classes
_LEAST_FACTOR = 2.0  # or the change in one class's share
_UNEXPLAINED = 0.4  # of the distance that class shares explain, which may be left over
_SELECTION_WINS = 2.0  # nats by which selection must be likelier than new class shares
_SELECTION_LOSES = -8.0  # and by which it is ruled out


@dataclass(frozen=True)
class Diagnosis:
    """The kind of a shift, seen through a classifier that was cross-fitted on the old rows.

    Attributes:
        shift: The comparison of the rows. The arrays here follow its sampled rows.
        kind: ``label`` if new class shares explain the difference; else ``covariate`` if the new
            rows lie among the old, and ``domain`` if they do not; ``none`` if it does not matter.
        classes: The sorted labels.
        labels: Each old row's position among them.
        source_probs: The calibrated, out-of-fold probabilities of the old rows.
        target_probs: Those of the new rows, under the old class shares.
        likeliest_priors: The new class shares by EM, which takes them to be all that changed.
        may_be_selection: Whether a label shift could as well be rows that were selected by their
            features. Where classes overlap widely, only labels can tell the two apart.
    """

    shift: Shift
    kind: ShiftKind
    classes: np.ndarray
    labels: Ints
    source_probs: Floats
    target_probs: Floats
    likeliest_priors: Floats
    may_be_selection: bool

    @property
    def source_priors(self) -> Floats:
        """The old class shares."""
        return self.source_probs.mean(axis=0)

    @property
    def target_priors(self) -> Floats:
        """The new class shares: by EM under label shift, and otherwise as predicted."""
        return self.likeliest_priors if self.kind == "label" else self.target_probs.mean(axis=0)

    @property
    def class_ratios(self) -> Floats:
        """Each class's new share over its old share."""
        return self.target_priors / self.source_priors

    @property
    def weights(self) -> Floats | None:
        """What makes the old rows stand for the new; None if nothing can."""
        if self.kind == "label":
            return self.class_ratios[self.labels]
        if self.kind == "covariate":
            return self.shift.separation.weights
        return None if self.kind == "domain" else np.ones(len(self.labels))

    @property
    def effective_share(self) -> float:
        """The share of the old rows that they are worth once weighted."""
        weights = self.weights
        return 0.0 if weights is None else effective_rows(weights) / len(weights)

    @property
    def source_accuracy(self) -> float:
        """On the old rows."""
        return float(np.mean(self.source_probs.argmax(axis=1) == self.labels))

    @property
    def estimated_accuracy(self) -> float:
        """On the new rows. Under a ``domain`` shift it is a guess, and tends to be too high."""
        return self.estimate(self.source_probs, self.target_probs)

    def estimate(self, source_probs: Floats, target_probs: Floats) -> float:
        """The accuracy on the new rows of any model, from its probabilities of ``classes``.

        Any further columns are taken for classes that no row has.
        """
        given = source_probs, self.labels, target_probs
        if self.kind == "domain":
            return atc_accuracy(*given)
        if self.kind == "label":
            ratios = np.pad(self.class_ratios, (0, source_probs.shape[1] - len(self.classes)))
            return confidence_accuracy(*given, class_ratios=ratios)
        return confidence_accuracy(*given, weights=self.weights)


def diagnose_shift(source: Any, labels: Any, target: Any, *, seed: int = 0) -> Diagnosis:
    """Find whether new rows differ, in which way, and how accurate a classifier will be on them.

    Args:
        source: The old rows, as for :func:`detect_shift`.
        labels: Their classes, of any type.
        target: The new rows.
        seed: Seeds the samples and folds.

    Examples:
        >>> random = np.random.default_rng(0)
        >>> old, new = random.random(2000) < 0.5, random.random(2000) < 0.9
        >>> x, x_new = (random.normal(2.0 * y)[:, None] for y in (old, new))
        >>> found = diagnose_shift(x, old, x_new)
        >>> found.kind, found.target_priors.round(1).tolist()
        ('label', [0.1, 0.9])
    """
    old, new = paired(source, target)
    given = checked_labels(labels, len(old))
    counts = np.unique(given, return_counts=True)[1]
    rarest = counts[counts >= min(_ROWS_PER_CLASS, counts.max())].min() / len(given)
    most = int(np.clip(_ROWS_PER_CLASS / rarest, MOST_ROWS, 10 * MOST_ROWS))
    shift = detect_shift(old, new, most=most, seed=seed)
    classes, codes = np.unique(given[shift.source_rows], return_inverse=True)
    if len(classes) < 2:
        raise InputError("The labels have only one class.")
    pool = Pool.of(old.take(shift.source_rows), new.take(shift.target_rows))
    logits = cross_fitted(pool, np.append(codes, np.full(len(shift.target_rows), -1)), seed=seed)
    probs = softmax(Calibration.fit(logits[: pool.split], codes).logits(logits))
    ours, theirs = probs[: pool.split], probs[pool.split :]
    priors = ours.mean(axis=0)
    shares = em_priors(theirs, priors, doubt=len(classes) / 2)

    # The log density ratio if only the shares had changed, and what the classifier sees beside it.
    by_class = np.split(np.log(probs @ (shares / priors)), [pool.split])
    explained, seen = Gap.between(*by_class), shift.separation
    left = Gap.between(
        seen.source - by_class[0], seen.target - by_class[1], (shares / priors)[codes]
    )
    moved = _shares_moved(ours / priors, theirs / priors, priors, shares)
    moved &= left.size <= max(_UNEXPLAINED * explained.size, 3 * left.error)
    selection = _selection_odds(probs, pool.sides, priors, shares) if moved else -np.inf
    kind: ShiftKind = shift.kind
    if moved and selection < _SELECTION_WINS:
        kind, shift = "label", replace(shift, matters=True)
    doubtful = kind == "label" and selection > _SELECTION_LOSES
    return Diagnosis(shift, kind, classes, codes, ours, theirs, shares, doubtful)


def _selection_odds(probs: Floats, sides: Ints, old: Floats, new: Floats) -> float:
    """The log of how much better selection explains which rows are new than class shares do.

    Rows that have moved along the rule also change the shares, but P(y | x) is then as before, and
    correcting it does harm. New shares give a density ratio that levels off where the class is
    sure; a move gives one that keeps growing with the log odds.
    """
    along = np.log(probs.clip(min=1e-9)) @ (new - old)
    line = np.column_stack([np.zeros(len(along)), along / along.std()])
    by_move = np.diff(Calibration.fit(line, sides).logits(line))[:, 0]
    by_shares = np.log(probs @ (new / old)) + logit(sides.mean())
    signs = 2 * sides - 1
    return float(np.sum(log_expit(signs * by_move) - log_expit(signs * by_shares)))


def _shares_moved(ours: Floats, theirs: Floats, old: Floats, new: Floats) -> bool:
    """Whether the classes that rows look most like have surely changed, and by enough."""
    counts = (np.bincount(odds.argmax(axis=1), minlength=len(old)) for odds in (ours, theirs))
    if compare_counts(*counts)[1] >= LEVEL:
        return False
    enough = np.maximum(old, new) * len(theirs) >= 30  # rows, to show a factor in one class
    factors = np.abs(np.log(new / old))[enough]
    return bool(
        np.abs(new - old).sum() / 2 >= _LEAST_MOVED or any(factors >= np.log(_LEAST_FACTOR))
    )
