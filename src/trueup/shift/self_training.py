"""Label the rows of another domain: standardise each domain, then let its clusters speak.

Self-training drifts towards one class unless the class shares are held, and holding the old shares
does harm where they have changed. So the shares are estimated first, and held after.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trueup.errors import InputError
from trueup.numerics.arrays import Floats, sample_rows
from trueup.numerics.likelihood import softmax
from trueup.numerics.two_sample import checked_samples
from trueup.shift.alignment import moments
from trueup.shift.samples import checked_labels

WIDE = 32
"""Rows of at least this many numbers are taken for embeddings, whose length says little."""

_AXES = 128
_AXES_ROWS = 20_000
_RIDGE = 1.0  # in units of the mean variance
_ROUNDS = 5
_SHARPNESS = 2.0  # of the labels that one round gives the next, per standard deviation of score
_MIXTURE_STEPS = 50
_BALANCING_STEPS = 30
_TRUST = 1.0  # in the shares that an unadapted model predicts, against the mixture's own


@dataclass(frozen=True)
class Transfer:
    """The labels that new rows seem to have.

    Attributes:
        classes: The sorted labels.
        probs: (new rows, classes) soft labels. They are not calibrated.
        shares: The estimated class shares of the new rows.
        clustering: How much better the old classes, once moved, describe the new rows than one
            Gaussian does, in nats a row. Near 0, nothing shows that the classes have moved.
    """

    classes: np.ndarray
    probs: Floats
    shares: Floats
    clustering: float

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
    probs, clustering = _fit_mixture(scores, known, theirs @ weights, _as_is(old, known, new, wide))
    shares = (probs.sum(axis=0) + 0.5) / (len(probs) + len(classes) / 2)
    probs = _refined(ours, known, theirs, shares) if wide else probs
    return Transfer(classes, probs.astype(np.float32), shares, clustering)


def _unit(points: Floats) -> Floats:
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(min=1e-12)


def _normalised(points: Floats, wide: bool) -> Floats:
    """Standard scores. In wide rows, long tails are drawn in and the length is dropped."""
    mean, spread = moments(points)
    scores = (points - mean) / spread
    if not wide:
        return scores
    directions = _unit(_normalised(np.arcsinh(2 * scores), wide=False))
    return directions - directions.mean(axis=0)


def _on_shared_axes(old: Floats, new: Floats, classes: int) -> tuple[Floats, Floats]:
    """Both on the main axes of the two together."""
    pooled = np.concatenate([part[sample_rows(len(part), _AXES_ROWS)] for part in (old, new)])
    axes = np.linalg.eigh(pooled.T @ pooled).eigenvectors[:, -max(_AXES, 2 * classes) :]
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
    ours, theirs = (_unit(ours), _unit(theirs)) if wide else (ours, theirs)
    scores = (theirs - ours.mean(axis=0)) @ _ridge(ours - ours.mean(axis=0), known)[0]
    counts = np.bincount((scores + known.mean(axis=0)).argmax(axis=1), minlength=known.shape[1])
    return (counts + 1) / (counts + 1).sum()


def _fit_mixture(old: Floats, known: Floats, new: Floats, guess: Floats) -> tuple[Floats, float]:
    """Fit the old classes to the new rows' scores as Gaussians, moved and scaled together.

    The shares are drawn towards ``guess``, which counts only where the clusters are vague.
    Returns the rows' memberships, and the gain in log-likelihood over one Gaussian.
    """
    shares = known.mean(axis=0)
    means = known.T @ old / known.sum(axis=0)[:, None]
    # Whiten the scores, and drop the directions in which they do not vary.
    values, axes = np.linalg.eigh(old.T @ old / len(old) + new.T @ new / len(new))
    kept = (values > 1e-4 * values.max()) & (np.ptp(new @ axes, axis=0) > 1e-6)
    if not kept.any():
        return np.tile(guess, (len(new), 1)), 0.0
    axes = axes[:, kept] / np.sqrt(values[kept])
    old, means, new = old @ axes, (means - shares @ means) @ axes, (new - new.mean(axis=0)) @ axes
    rows, width = new.shape
    spread = old - old.mean(axis=0) - known @ means
    total, scale = new.T @ new / rows, new.std() / old.std()
    prior = scale**2 * (spread.T @ spread / len(old)) + 1e-6 * np.eye(width)
    within, centres = prior, scale * means
    for _ in range(_MIXTURE_STEPS):
        precision = np.linalg.inv(within)
        pulls = centres @ precision
        logits = new @ pulls.T - np.einsum("ij,ij->i", pulls, centres) / 2 + np.log(shares)
        probs = softmax(logits)
        found, sums = probs.mean(axis=0), probs.T @ new / rows
        shares, means = (found + _TRUST * guess) / (1 + _TRUST), means - found @ means
        stretch = np.vdot(sums @ precision, means) / (
            found @ ((means @ precision) * means).sum(1) + 1e-12
        )
        centres = max(stretch, 0) * means
        scatter = total - sums.T @ centres - centres.T @ sums + (centres.T * found) @ centres
        within = (rows * scatter + width * prior) / (rows + width)
    fit = np.mean(logits.max(axis=1) - np.log(probs.max(axis=1)))
    fit += found @ np.log((found + 1e-12) / shares)  # as if the shares had been free
    ratio = precision @ (rows * total + width * prior) / (rows + width)
    return probs, float(fit + (np.linalg.slogdet(ratio)[1] - np.trace(ratio) + width) / 2)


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
