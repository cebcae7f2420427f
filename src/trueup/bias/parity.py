"""Tilt a classifier's scores until its decisions treat groups alike.

The classifier stays as it is. Each group gets an offset for each class, which moves its
thresholds; where the group is not known, a row gets the offsets of the groups it may be in.

Thresholds cannot equalise the odds if one group is easier to classify than another (Hardt, Price
and Srebro, 2016). The usual remedy tosses a coin for some of that group's rows. Here a fast
ripple over the features does the coin's work, so that one row always gets one answer. It must not
run over the scores of a model that is then refitted: trees give many rows one score, and all those
would share one toss, which the refit changes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_softmax

from trueup.bias.groups import FEWEST_FOR_A_RATE, Groups, intersect
from trueup.errors import InputError, unknown_name
from trueup.numerics.arrays import WORKING_CELLS, Flags, Floats, Ints, sample_rows
from trueup.numerics.likelihood import descend

TOLERANCES = {"equalized-odds": 0.03, "demographic-parity": 0.01}
"""The constraints, and the gap that each leaves by default."""

MOST_GROUPS = 20
"""In one column. Beyond that the smallest are pooled, for fitting."""

_MOST_COMBINATIONS = 48

# Each round: the temperature of the softmax that stands in for the decision, and the stiffness of
# the penalty on a gap beyond the tolerance. A start that is soft in both avoids poor optima.
_ROUNDS = ((0.3, 3.0), (0.15, 20.0), (0.05, 100.0))
_STEPS = 40
_RIDGE = 1e-4
_FREQUENCY = 60.0
_FIRST_RIPPLES = (0.0, 2.5)  # at 0 a ripple has no gradient, so both starts are tried
_LEAST_OVERFIT = 0.015  # in nats a row
_TIE_BREAK = 0.1  # the height of a ripple that only parts equal scores
_HARD, _MOST_BLUR = 1e-4, 0.01  # the real decisions' temperature, and the loss that it may add
_RIPPLE_PRICE = 1e-3  # in accuracy, so that there is none where thresholds do about as well


@dataclass(frozen=True)
class Tilt:
    """What is added to a classifier's log-probabilities.

    Attributes:
        offsets: (groups, classes). A row gets their sum, weighted by its memberships.
        ripples: Likewise, the heights of the ripple; 0 where thresholds are enough.
    """

    offsets: Floats
    ripples: Floats

    def logits(self, logits: Floats, memberships: Floats, phases: Floats | None = None) -> Floats:
        """The tilted scores, from arguments like those of :func:`fit_tilt`.

        A row whose memberships are all zero keeps its probabilities.
        """
        scores = log_softmax(logits.astype(np.float64), axis=1)
        ripples = memberships @ self.ripples * _ripple(scores, phases)
        return scores + memberships @ self.offsets + ripples


def fit_tilt(
    logits: Floats,
    labels: Ints,
    memberships: Floats,
    divisions: Sequence[Groups],
    constraint: str = "equalized-odds",
    *,
    tolerance: float | None = None,
    phases: Floats | None = None,
) -> Tilt:
    """Find the most accurate tilt whose gaps, for each class against the rest, are small enough.

    Two groups may differ by the tolerance and one row of each; by a few rows where groups or
    classes are many. Rates over fewer than 10 rows are left alone.

    Args:
        logits: (rows, classes) calibrated scores, from classifiers that have not seen the rows.
        labels: Class numbers from 0.
        memberships: (rows, groups) chances of each group, as they will be known when predicting.
        divisions: The true groups. The constraint holds within each division.
        constraint: A key of :data:`TOLERANCES`.
        tolerance: The gap to leave.
        phases: From :func:`ripple_phases`. Without them the ripple runs over the scores, which
            suits only scores that vary smoothly.
    """
    tolerance = checked_tolerance(constraint, tolerance)
    if not np.isin(labels, np.arange(logits.shape[1])).all():
        raise InputError("The labels must number the columns of the logits, from 0.")
    rows = sample_rows(len(labels), WORKING_CELLS // logits.shape[1])
    scores, memberships = log_softmax(logits[rows].astype(np.float64), axis=1), memberships[rows]
    # Classes come first from here on: sums over a few long rows are far quicker.
    truth = np.arange(scores.shape[1])[:, None] == labels[rows]
    odds = constraint == "equalized-odds"
    counted = [truth, ~truth] if odds else [np.ones_like(truth)]
    excesses = [_Excess(d.take(rows), among, tolerance) for d in divisions for among in counted]
    ripple = _ripple(scores, None if phases is None else phases[rows])
    terms = np.stack([np.ones_like(scores.T), ripple.T][: 1 + odds])
    tilt, blurred = _anneal(_Objective(scores.T, terms, memberships.T, excesses))
    if not blurred:
        return tilt
    # Many rows share a score at a threshold, and only a slight ripple can part them.
    parted = scores + _TIE_BREAK * memberships.sum(axis=1, keepdims=True) * ripple
    tilt, _ = _anneal(_Objective(log_softmax(parted, axis=1).T, terms, memberships.T, excesses))
    return Tilt(tilt.offsets, tilt.ripples + _TIE_BREAK)


def ripple_phases(points: Floats) -> Floats:
    """Where each row lies on the ripple, from (rows, dimensions) features of about unit scale."""
    direction = np.cos(np.arange(points.shape[1]) ** 2)  # an arbitrary one
    return _FREQUENCY * np.einsum("nd,d->n", points, direction)


def hardly_overfits(own: Floats, held_out: Floats, labels: Ints) -> bool:
    """Whether a model's ``own`` logits for its training rows are as honest as held-out ones.

    If so, its tilt should be fitted to them. A simple model's scores come in lumps, and each
    fold's model puts those elsewhere, so their threshold can leave a whole lump on the wrong side.
    """
    seen, unseen = (
        log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean()
        for logits in (own, held_out)
    )
    return bool(seen - unseen < _LEAST_OVERFIT)


def joint_memberships(columns: Sequence[Floats]) -> Floats:
    """Several columns' (rows, groups) chances side by side; then their combinations, if few."""
    if len(columns) == 1 or math.prod(part.shape[1] for part in columns) > _MOST_COMBINATIONS:
        return np.hstack(columns)
    combined = reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), columns)
    return np.hstack([*columns, combined])


def with_combinations(columns: Sequence[Groups]) -> list[Groups]:
    """The divisions that go with :func:`joint_memberships`."""
    if len(columns) == 1 or math.prod(len(part.names) for part in columns) > _MOST_COMBINATIONS:
        return list(columns)
    return [*columns, intersect(columns)]


def checked_tolerance(constraint: str, tolerance: float | None) -> float:
    """The tolerance to use. An unknown constraint or an impossible gap is refused."""
    if constraint not in TOLERANCES:
        raise unknown_name("constraint", constraint, TOLERANCES)
    if tolerance is not None and not 0 <= tolerance <= 1:
        raise InputError(f"The tolerance is a gap between rates, from 0 to 1; not {tolerance}.")
    return TOLERANCES[constraint] if tolerance is None else tolerance


def _ripple(scores: Floats, phases: Floats | None) -> Floats:
    """(rows, classes) values from -1 to 1, which favour each class in turn."""
    phases, classes = ripple_phases(scores) if phases is None else phases, scores.shape[1]
    return np.sin(phases[:, None] + 2 * np.pi * np.arange(classes) / classes)


def _anneal(objective: _Objective) -> tuple[Tilt, bool]:
    """The best tilt, and whether it meets the constraint only while decisions are soft."""
    terms, classes, groups = objective.shape
    bounds = [(None, None)] * classes * groups + [(0.0, None)] * classes * groups * (terms - 1)

    def start_from(height: float) -> tuple[Floats, float]:
        point: Floats = np.repeat([0.0, height / objective.overlap][:terms], classes * groups)
        for temperature, stiffness in _ROUNDS:
            step = partial(objective, temperature, stiffness)
            point, loss = descend(step, point, steps=_STEPS, bounds=bounds)
        return point, loss

    point, loss = min(map(start_from, _FIRST_RIPPLES[:terms]), key=lambda found: found[1])
    offsets, *ripples = point.reshape(objective.shape).mT
    blur = objective(_HARD, _ROUNDS[-1][1], point)[0] - loss
    return Tilt(offsets, ripples[0] if ripples else np.zeros_like(offsets)), blur > _MOST_BLUR


class _Excess:
    """The penalty on how far the groups' rates differ, among the (classes, rows) ``counted``."""

    def __init__(self, groups: Groups, counted: Flags, tolerance: float) -> None:
        classes, rows = np.nonzero(counted)
        self._shape = len(counted), len(groups.names)
        cells = classes * len(groups.names) + groups.codes[rows]
        sizes = np.bincount(cells, minlength=len(counted) * len(groups.names))
        self._mean = csr_array(
            (1 / sizes[cells], (cells, np.flatnonzero(counted))), (len(sizes), counted.size)
        )
        self._spread = self._mean.T
        # Closing the gaps that chance makes between many small groups would only cost accuracy.
        spare = np.log2(len(groups.names) * max(len(counted) - 1, 1))
        grain = np.where(sizes >= FEWEST_FOR_A_RATE, spare / sizes.clip(min=1), 1)
        grain = grain.reshape(self._shape)
        self._allowed = tolerance + grain[:, :, None] + grain[:, None]

    def __call__(self, chosen: Floats) -> tuple[float, Floats]:
        """The penalty for (classes, rows) chances of being chosen, and its gradient in them."""
        rates = (self._mean @ chosen.ravel()).reshape(self._shape)
        over = (rates[:, :, None] - rates[:, None] - self._allowed).clip(min=0)
        pull = self._spread @ (over.sum(axis=2) - over.sum(axis=1)).ravel()
        return float(np.vdot(over, over)) / 2, pull.reshape(chosen.shape)


class _Objective:
    """The error that the scores themselves expect, with the penalties. Rows come last."""

    def __init__(
        self, scores: Floats, terms: Floats, memberships: Floats, excesses: list[_Excess]
    ) -> None:
        self._scores, self._terms, self._memberships = (
            np.ascontiguousarray(part, np.float32) for part in (scores, terms, memberships)
        )
        probs = np.exp(self._scores)
        self._costs = (probs.max(axis=0) - probs) / scores.shape[1]
        self._shares, self._excesses = memberships.mean(axis=1), excesses
        self.shape = len(terms), len(scores), len(memberships)
        self.overlap = max(self._shares.sum(), 1)

    def __call__(self, temperature: float, stiffness: float, point: Floats) -> tuple[float, Floats]:
        """The value and its gradient."""
        weights = point.reshape(self.shape)
        shifts = weights.astype(np.float32) @ self._memberships * self._terms
        tilted = self._scores + shifts.sum(axis=0)
        chosen = np.exp(((tilted - tilted.max(axis=0)) / temperature).clip(min=-30))
        chosen /= chosen.sum(axis=0)
        loss, pull = float(np.vdot(self._costs, chosen)), self._costs.copy()
        for excess in self._excesses:
            penalty, slope = excess(chosen)
            loss += stiffness * penalty
            pull += stiffness * slope
        pull = chosen * (pull - (pull * chosen).sum(axis=0)) / temperature
        gradient = (pull * self._terms) @ self._memberships.T + 2 * _RIDGE * self._shares * weights
        gradient[1:] += _RIPPLE_PRICE * self._shares
        loss += float((self._shares * (_RIDGE * weights**2)).sum())
        return loss + _RIPPLE_PRICE * float((self._shares * weights[1:]).sum()), gradient.ravel()
