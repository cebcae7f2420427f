"""Label the rows of another domain: standardise each domain, then let its clusters speak.

Self-training drifts towards one class unless the class shares are held, and holding the old shares
does harm where they have changed. So the shares are estimated first, and held after.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trueup.errors import InputError
from trueup.numerics.arrays import Floats, sample_rows, unit_length
from trueup.numerics.likelihood import softmax
from trueup.numerics.two_sample import checked_samples
from trueup.shift.alignment import WIDE, main_axes, moments
from trueup.shift.mixture import fit_mixture, settled
from trueup.shift.samples import checked_labels

_AXES = 128
_AXES_ROWS = 20_000
_RIDGE = 1.0  # in units of the mean variance
_ROUNDS = 5
_SHARPNESS = 2.0  # of the labels that one round gives the next, per standard deviation of score
_BALANCING_STEPS = 30
_CLEARLY_LIKELIER = 0.05  # nats a row, to overrule the shares that an unadapted model predicts


@dataclass(frozen=True)
class Transfer:
    """The labels that new rows seem to have.

    Attributes:
        classes: The sorted labels.
        probs: (new rows, classes) soft labels. They are not calibrated.
        shares: The estimated class shares of the new rows.
        clustering: How much better the old classes, once moved, describe the new rows than one
            Gaussian does, in nats a row. Near 0, nothing shows that the classes have moved.
        accuracy: That of its simple classifier on the old rows.
    """

    classes: np.ndarray
    probs: Floats
    shares: Floats
    clustering: float
    accuracy: float

    @property
    def labels(self) -> np.ndarray:
        """The likeliest label of each new row."""
        return self.classes[self.probs.argmax(axis=1)]


def self_train(source: Any, labels: Any, target: Any) -> Transfer:
    """Label new rows whose classes have moved together, as with another camera or another site.

    Args:
        source: (rows, dimensions) old rows, at any scale.
        labels: Their classes.
        target: The new rows.

    Examples:
        >>> random, y = np.random.default_rng(0), np.arange(200) % 2
        >>> old, new = random.normal(8.0 * y[:, None], size=(2, 200, 2))
        >>> bool((self_train(old, y, 3 * new + 100).labels == y).all())
        True
    """
    old, new = (points.astype(np.float32) for points in checked_samples(source, target))
    classes, codes = np.unique(checked_labels(labels, len(old)), return_inverse=True)
    if len(classes) < 2:
        raise InputError("The labels have only one class.")
    known, wide = np.eye(len(classes), dtype=np.float32)[codes], old.shape[1] >= WIDE
    ours, theirs = _on_shared_axes(_normalised(old, wide), _normalised(new, wide), len(classes))

    weights, scores = _ridge(ours, known)
    guided, unguided = (
        fit_mixture(scores, known, theirs @ weights, guess)
        for guess in (_as_is(old, known, new, wide), known.mean(axis=0))
    )
    probs, clustering = unguided if unguided[1] > guided[1] + _CLEARLY_LIKELIER else guided
    shares = (probs.sum(axis=0) + 0.5) / (len(probs) + len(classes) / 2)
    probs = _refined(ours, known, theirs, shares) if wide else settled(theirs, probs)
    refound = scores + known.mean(axis=0) if wide else settled(ours, known, steps=1)
    accuracy = float(np.mean(refound.argmax(axis=1) == codes))
    return Transfer(classes, probs.astype(np.float32), shares, clustering, accuracy)


def _normalised(points: Floats, wide: bool) -> Floats:
    """Standard scores. In wide rows, long tails are drawn in and the length is dropped."""
    mean, spread = moments(points)
    scores = (points - mean) / spread
    if not wide:
        return scores
    directions = unit_length(_normalised(np.arcsinh(2 * scores), wide=False))
    return directions - directions.mean(axis=0)


def _on_shared_axes(old: Floats, new: Floats, classes: int) -> tuple[Floats, Floats]:
    """Both on the main axes of the two together."""
    pooled = np.concatenate([part[sample_rows(len(part), _AXES_ROWS)] for part in (old, new)])
    axes = main_axes(pooled, max(_AXES, 2 * classes))
    return old @ axes, new @ axes


def _inverse(covariance: Floats, ridge: float = _RIDGE) -> Floats:
    size = np.trace(covariance) / len(covariance) or 1
    return np.linalg.inv(covariance + ridge * size * np.eye(len(covariance)))


def _left_out(fitted: Floats, targets: Floats, points: Floats, inverse: Floats) -> Floats:
    """What a ridge regression would give each row had it not seen that row's target."""
    leverage = np.einsum("ij,ij->i", points @ inverse, points)[:, None] / len(points)
    leverage = leverage.clip(max=0.9)
    return (fitted - leverage * targets) / (1 - leverage)


def _ridge(points: Floats, known: Floats) -> tuple[Floats, Floats]:
    """The weights of a ridge classifier of centred points, and its leave-one-out scores."""
    # Few dimensions need no shrinking, and it would blur classes that differ along a thin axis.
    ridge = _RIDGE if points.shape[1] >= WIDE else 1e-3
    inverse, targets = _inverse(points.T @ points / len(points), ridge), known - known.mean(axis=0)
    weights = inverse @ (points.T @ targets) / len(points)
    return weights, _left_out(points @ weights, targets, points, inverse)


def _as_is(old: Floats, known: Floats, new: Floats, wide: bool) -> Floats:
    """The class shares that a model predicts without adapting: right if the move is small."""
    ours, theirs = old - old.mean(axis=0), new - old.mean(axis=0)
    ours, theirs = (unit_length(ours), unit_length(theirs)) if wide else (ours, theirs)
    scores = (theirs - ours.mean(axis=0)) @ _ridge(ours - ours.mean(axis=0), known)[0]
    counts = np.bincount((scores + known.mean(axis=0)).argmax(axis=1), minlength=known.shape[1])
    return (counts + 1) / (counts + 1).sum()


def _refined(old: Floats, known: Floats, new: Floats, shares: Floats) -> Floats:
    """Rounds of ridge regression on old labels and new guesses, which keep the given shares.

    Each row's next guess leaves out its own last one, which would only confirm itself.
    """
    classes = len(shares)
    means = known.T @ old / known.sum(axis=0)[:, None]
    centred, move = old - means.mean(axis=0), shares @ means - means.mean(axis=0)
    weighted = centred * (known @ (1 / known.sum(axis=0) / classes))[:, None]  # classes count alike
    covariance, pull = weighted.T @ centred, weighted.T @ (known - 1 / classes)
    scores = (new + move) @ _inverse(covariance) @ pull
    inverse = _inverse((covariance + new.T @ new / len(new)) / 2) / 2
    for _ in range(_ROUNDS):
        guesses = _balanced(scores, shares) - shares
        weights = inverse @ (pull + new.T @ guesses / len(new))
        scores = _left_out(new @ weights, guesses, new, inverse)
    return _balanced(new @ weights, shares)


def _balanced(scores: Floats, shares: Floats) -> Floats:
    """Soft labels whose mean is ``shares``, by Sinkhorn's scaling."""
    odds, factors = softmax(scores * (_SHARPNESS / (scores.std() or 1))), np.ones(len(shares))
    for _ in range(_BALANCING_STEPS):
        factors = shares * len(odds) / ((1 / (odds @ factors)) @ odds)
    return odds * factors / (odds @ factors)[:, None]
