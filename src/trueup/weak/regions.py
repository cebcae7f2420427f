"""Where LocalBoost looks: error regions, groups of sources, and the source function."""

from __future__ import annotations

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.neural_network import MLPClassifier

from trueup.data.votes import Votes
from trueup.models.linear import Dense
from trueup.numerics.arrays import Flags, Floats, Ints, sample_rows

_DISTANCE_ROWS = 500
_GATE_ROWS = 5_000
_GATE_WIDTH = 32
_GATE_STEPS = 400
_GATE_BATCH = 128


def mean_distance(points: Floats, seed: int) -> float:
    """The mean distance between two different rows of a sample."""
    sample = points[sample_rows(len(points), _DISTANCE_ROWS, seed)]
    distances = euclidean_distances(sample - sample.mean(axis=0))
    return float(distances.sum() / max(len(sample) * (len(sample) - 1), 1))


def error_region(points: Floats, anchors: Floats, radii: Floats, fewest: int) -> Flags:
    """The rows within its radius of some anchor, or among the ``fewest`` nearest to one.

    In many dimensions all distances are alike, so a small radius alone would enclose nothing.
    """
    centre = anchors.mean(axis=0)
    distances = euclidean_distances(anchors - centre, points - centre)
    last = min(fewest, len(points)) - 1
    radii = np.maximum(radii, np.partition(distances, last, axis=1)[:, last])
    return (distances <= radii[:, None]).any(axis=0)


def source_matches(votes: Votes, points: Floats, most: int, seed: int) -> Flags:
    """(rows, groups): which sources vote on each row, once those of like rows are grouped."""
    voting, group = np.unique(votes.voter[votes.counts > 0], return_inverse=True)
    if len(voting) > most:
        cast = np.bincount(group, votes.counts[votes.counts > 0])
        centres = np.zeros((len(voting), points.shape[1]))
        np.add.at(centres, group, votes.sum_ballots(points)[votes.counts > 0] / cast[group, None])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # on copies
            clusters = KMeans(most, n_init=1, random_state=seed).fit(centres, sample_weight=cast)
        group = np.unique(clusters.labels_, return_inverse=True)[1][group]
    membership = np.zeros((len(votes.voter), group.max() + 1))
    membership[votes.counts > 0, group] = 1
    return votes.sum_rows(membership) > 0


def fit_source_function(points: Floats, matches: Flags, seed: int) -> Dense:
    """``Q(l|x)``: a small network whose softmax says which source a row belongs to.

    Each row is given one of its sources at random, which in expectation is the paper's target of
    equal shares. A source that is never drawn gets no say.
    """
    rows = sample_rows(len(points), _GATE_ROWS, seed)
    drawn: Ints = (np.random.default_rng(seed).random(matches[rows].shape) * matches[rows]).argmax(
        1
    )
    present = np.unique(drawn)
    if len(present) == 1:
        return among(constant(points.shape[1]), present, matches.shape[1])
    mean = points.mean(axis=0)
    scale = float((points[rows] - mean).std()) or 1.0
    batch = min(_GATE_BATCH, len(rows))
    network = MLPClassifier(
        (_GATE_WIDTH,),
        alpha=0.1,
        batch_size=batch,
        learning_rate_init=0.005,
        max_iter=_GATE_STEPS * batch // len(rows),
        random_state=seed,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.fit((points[rows] - mean) / scale, drawn)
    (first, last), (first_bias, bias) = network.coefs_, network.intercepts_
    if len(present) == 2:  # scikit-learn then has one logit
        last, bias = np.hstack([0 * last, last]), np.append(0 * bias, bias)
    gate = Dense([first / scale, last], [first_bias - mean @ first / scale, bias])
    return among(gate, present, matches.shape[1])


def constant(width: int) -> Dense:
    """A classifier of one class."""
    return Dense([np.zeros((width, 1), np.float32)], [np.zeros(1, np.float32)])


def among(network: Dense, outputs: Ints, classes: int) -> Dense:
    """Move a network's outputs to their places among more classes; the others are ruled out."""
    weights = np.zeros((len(network.weights[-1]), classes), np.float32)
    bias = np.full(classes, -1e4, np.float32)
    weights[:, outputs], bias[outputs] = network.weights[-1], network.biases[-1]
    return Dense([*network.weights[:-1], weights], [*network.biases[:-1], bias])
