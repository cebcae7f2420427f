"""The probability that each label is wrong."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from trueup.labels.blend import Blend
from trueup.labels.inputs import labelled_probs
from trueup.labels.overlap import error_shares
from trueup.labels.transition import anchor_transition, top_class, transition_from_anchors
from trueup.numerics.arrays import Flags, Floats, Ints, Rows, rank_within, row_chunks
from trueup.numerics.likelihood import entropy, row_sums

_LEAST_SCORE = 1 / 3  # no row is flagged below this, however few errors there are
_BENEFIT_OF_DOUBT = 0.5  # errors allowed for in any data set, so that a blatant one can show


@dataclass(frozen=True)
class LabelErrors:
    """The verdict on a set of labels.

    Attributes:
        scores: Per row, the probability that its label is wrong.
        flagged: The rows to review: the top scores, cut where the expected F1 is highest.
        suggested: Per row, the likeliest other class if it is flagged, else its own label.
        predicted: Per row, the likeliest class when its own label is not looked at.
        transition: ``T[true, given]``, the share of each true class that got each label.
        floor: The same as measured on easy rows: a smoothed, cautious estimate.
        could_hide: If no errors could be told from class overlap, the share of wrong labels
            that the overlap could conceal; else 0.
        explained: The share of the labels' entropy that the features account for. Near 0,
            nothing can be said about them.
        posterior: Gives, for a slice or positions, each row's probability of each true class.
    """

    scores: Floats
    flagged: Flags
    suggested: Ints
    predicted: Ints
    transition: Floats
    floor: Floats
    could_hide: float
    explained: float
    posterior: Callable[[Rows], Floats] = field(repr=False)

    @property
    def noise_rate(self) -> float:
        """The expected share of wrong labels."""
        return float(self.scores.mean())


def find_label_errors(
    labels: ArrayLike,
    probs: ArrayLike,
    *more_probs: ArrayLike,
    voters: Ints | None = None,
    tilt: float = 1.0,
) -> LabelErrors:
    """Score each label by ``P(true class != label | features, label)``.

    With ``p`` the calibrated probability of each true class and ``T`` the transition matrix,
    the score is ``1 - p[label] T[label, label] / (p T)[label]``. Disagreement that class overlap
    explains is kept out of ``T``. The probabilities are read in chunks and may be memory-mapped.

    Args:
        labels: Class numbers from 0.
        probs: (rows, classes) out-of-sample probabilities, such as :func:`denoised_probs`.
        more_probs: The same from further models, to be blended in.
        voters: (rows, k) labels of each row's nearest other rows, nearest first; -1 abstains.
        tilt: People mislabel hard rows more often than the easy ones that ``T`` is measured on.
            The odds of an error grow by this much from the easiest row of a class to the
            hardest. Use 0 if errors are equally likely on all rows.

    Example:
        >>> from sklearn.datasets import load_digits
        >>> from trueup.labels import denoised_probs
        >>> x, y = load_digits(return_X_y=True)
        >>> y[:3] = 7
        >>> errors = find_label_errors(y, denoised_probs(y, x))
        >>> errors.flagged[:2].tolist(), errors.suggested[:2].tolist()
        ([True, True], [0, 1])
    """
    codes, first = labelled_probs(labels, probs)
    models = [first, *(labelled_probs(codes, other)[1] for other in more_probs)]
    classes = first.shape[1]
    chunks = list(row_chunks(len(codes), classes))

    transition = anchor_transition(codes, first)
    blend = Blend(codes, models, voters, transition)
    blend.fit(transition.T[codes[blend.sample]])
    predicted, sureness = map(
        np.concatenate, zip(*(top_class(blend.probs(r)) for r in chunks), strict=True)
    )
    doubt = rank_within(predicted, sureness)

    transition = transition_from_anchors(codes, predicted, doubt, classes)
    shares = error_shares(codes[blend.sample], blend.probs(blend.sample), transition)
    ceilings = 1 - transition.diagonal()
    could_hide = float(ceilings[codes].mean()) if shares is None else 0.0
    rates = np.maximum(0 if shares is None else shares * ceilings, _BENEFIT_OF_DOUBT / len(codes))
    noise = _Noise(codes, transition, rates, 1 + tilt * np.maximum(doubt - 0.25, 0))
    loss = blend.fit(emission := noise.emission(blend.sample))
    if shares is not None:
        blend.sharpen(emission)
    explained = 1 - loss / max(entropy(codes[blend.sample]), 1e-9)

    def posterior_of(rows: Rows) -> Floats:
        joint = blend.probs(rows) * noise.emission(rows)
        return joint / row_sums(joint)

    scores, rival = np.empty(len(codes)), np.empty_like(codes)
    counts = np.zeros((classes, classes), np.float32)  # given by true
    for rows in chunks:
        posterior = posterior_of(rows)
        np.add.at(counts, codes[rows], posterior)
        posterior[np.arange(len(posterior)), codes[rows]] = 0
        scores[rows], rival[rows] = posterior.sum(axis=1).clip(max=1), posterior.argmax(axis=1)
    counts /= counts.sum(axis=0)

    flagged = scores >= max(_best_cut(scores), _LEAST_SCORE)
    return LabelErrors(
        scores,
        flagged,
        np.where(flagged, rival, codes),
        predicted,
        counts.T,
        noise.floor(),
        could_hide,
        explained,
        posterior_of,
    )


class _Noise:
    """Class k is mislabelled at ``rates[k]``, its odds times each row's ``hardness``."""

    def __init__(self, labels: Ints, transition: Floats, rates: Floats, hardness: Floats) -> None:
        self._labels, self._hardness = labels, hardness.astype(np.float32)
        self._odds = (rates / (1 - rates)).astype(np.float32)
        self._destinations = transition.T.copy()  # given by true, among the errors
        np.fill_diagonal(self._destinations, 0)
        self._destinations /= self._destinations.sum(axis=0)

    def floor(self) -> Floats:
        """``T[true, given]`` on easy rows."""
        matrix = self._destinations * self._odds
        np.fill_diagonal(matrix, 1)
        matrix /= 1 + self._odds
        return matrix.T

    def emission(self, rows: Rows) -> Floats:
        """(rows, classes): the chance of each row's label under each true class."""
        labels = self._labels[rows]
        odds = self._odds * self._hardness[rows, None]
        emission = odds * self._destinations[labels]
        emission[np.arange(len(labels)), labels] = 1
        return np.asarray(emission / (1 + odds))


def _best_cut(scores: Floats) -> float:
    """The threshold at which flagging has the highest expected F1."""
    falling = np.sort(scores)[::-1]
    expected_f1 = 2 * falling.cumsum() / (np.arange(1, len(scores) + 1) + falling.sum())
    return float(falling[expected_f1.argmax()])
