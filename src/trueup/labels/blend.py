"""Blend models and neighbour votes into one calibrated belief about the true class."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trueup.labels.voting import tally
from trueup.numerics.arrays import WORKING_CELLS, Floats, Ints, Rows, sample_rows
from trueup.numerics.likelihood import descend, forward_loss, softmax

_MOST_ROWS = 50_000
_VOTE_SMOOTHING = 0.3


class Blend:
    """A softmax over a weighted sum of log-probabilities and log-votes, plus class offsets.

    No view of a row has seen that row's label, so the few weights can be fitted on the same rows.

    Args:
        labels: Class numbers from 0.
        models: Out-of-sample probabilities, one (rows, classes) array for each model.
        voters: (rows, k) labels of each row's neighbours, or None.
        transition: A first estimate of ``T[true, given]``, by which the votes are read.
    """

    def __init__(
        self, labels: Ints, models: Sequence[Floats], voters: Ints | None, transition: Floats
    ) -> None:
        self._models, self._voters = models, voters
        self._classes = classes = len(transition)
        self.sample = sample_rows(len(labels), min(_MOST_ROWS, WORKING_CELLS // classes))
        # An exact zero, as from a forest, means "below this model's resolution".
        self._floors = [_resolution(probs[self.sample]) / 2 for probs in models]
        if voters is not None:
            joint = transition * (np.bincount(labels, minlength=classes)[:, None] + 1)
            self._true_given_vote = (joint / joint.sum(axis=0)).T.astype(np.float32)
            self._log_vote_given_true = np.log(_smoothed(transition)).T
        self._sample_views = self._views(self.sample)
        self._origin = np.zeros(len(self._sample_views) + classes)
        self._origin[: len(models)] = 1 / len(models)
        self._point = self._origin

    def fit(self, emission: Floats) -> float:
        """Maximise the likelihood of the labels of ``sample``, given their ``emission``.

        Returns the summed loss.
        """
        views = self._sample_views
        # Scaled so, one unit of any parameter moves the loss about as much as of any other.
        scale = np.ones(len(self._point))
        scale[len(views) :] = np.sqrt(self._classes)
        prior = np.where(np.arange(len(scale)) < len(views), 0.2, 4.0)

        def objective(point: Floats) -> tuple[float, Floats]:
            point = point * scale
            loss, residual = forward_loss(_combine(views, point), emission)
            gradient = np.concatenate(
                [[np.vdot(residual, view) for view in views], residual.sum(axis=0)]
            )
            pull = prior * (point - self._origin)
            return loss + float(pull @ (point - self._origin)) / 2, (gradient + pull) * scale

        bounds = [(0.0, None)] * len(views) + [(None, None)] * self._classes
        point, loss = descend(
            objective, self._point / scale, steps=25, tolerance=1e-5, bounds=bounds
        )
        self._point = point * scale
        return loss

    def sharpen(self, emission: Floats) -> None:
        """Scale the weights up as far as costs under 2 in log-likelihood.

        On a few hundred rows the likelihood hardly tells a hesitant model from a sure one with
        wrong labels. Once errors are known to exist, hesitating only hides them.
        """
        factors = np.array([1, 1.25, 1.5, 2, 3])
        losses = [
            forward_loss(_combine(self._sample_views, self._point * f), emission)[0]
            for f in factors
        ]
        self._point = self._point * factors[np.less(losses, losses[0] + 2)][-1]

    def probs(self, rows: Rows) -> Floats:
        """The probability of each true class, before the row's own label is seen."""
        return _combine(self._views(rows), self._point)

    def _views(self, rows: Rows) -> list[Floats]:
        views = [
            np.log(np.maximum(probs[rows], floor, dtype=np.float32))
            for probs, floor in zip(self._models, self._floors, strict=True)
        ]
        if self._voters is not None:
            votes = tally(self._voters[rows], self._classes)
            # Votes as a mixture, which tolerates a few strangers, and as independent witnesses.
            views.append(np.log(_smoothed(votes @ self._true_given_vote)))
            views.append(votes @ self._log_vote_given_true)
        return views


def _combine(views: list[Floats], point: Floats) -> Floats:
    weights, offsets = np.split(point.astype(np.float32), [len(views)])
    return softmax(
        sum((weight * view for weight, view in zip(weights, views, strict=True)), offsets)
    )


def _smoothed(shares: Floats) -> Floats:
    return (1 - _VOTE_SMOOTHING) * shares + _VOTE_SMOOTHING / shares.shape[1]


def _resolution(probs: Floats) -> float:
    return max(float(np.min(probs, where=probs > 0, initial=1)), 1e-30)
