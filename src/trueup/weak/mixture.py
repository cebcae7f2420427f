"""LocalBoost's ensemble: how it predicts, and how its weights are set."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.likelihood import row_sums

_FLOOR = 1e-3
_LEAST_ERROR = 1e-4


def mix_members(members: Iterable[Floats], weights: Floats, sources: Floats) -> Floats:
    """``F(x) = Σ alpha Q(l|x) f(x)``, as probabilities that are never zero.

    Args:
        members: Each learner's (rows, classes) probabilities.
        weights: (members, sources); a learner's alpha at its source, or at all if it has none.
        sources: (rows, sources) ``Q(l|x)``.
    """
    say = weights @ sources.T
    return _normalised(sum(s[:, None] * probs for s, probs in zip(say, members, strict=True)))


def _normalised(scores: Floats | int) -> Floats:
    """The ensemble's raw scores as probabilities; equal ones where no learner has a say."""
    probs = np.asarray(scores) + 1e-12
    return (1 - _FLOOR) * probs / row_sums(probs) + _FLOOR / probs.shape[1]


@dataclass(frozen=True)
class Constant:
    """The learner of a region that has one class."""

    classes_: Ints

    def predict(self, x: Any) -> Ints:
        """That class."""
        return self.classes_.repeat(x.shape[0])


def class_probs(learner: Any, x: Any, classes: int) -> Floats:
    """A learner's probabilities over all classes, also if it has seen few or gives only labels."""
    probs = np.zeros((x.shape[0], classes), np.float32)
    if hasattr(learner, "predict_proba"):
        probs[:, learner.classes_] = learner.predict_proba(x)
    else:
        probs[np.arange(len(probs)), learner.predict(x)] = 1
    return probs


@dataclass(frozen=True)
class Sample:
    """Rows with their class numbers and their ``Q(l|x)``."""

    x: Any
    labels: Ints
    sources: Floats


@dataclass(frozen=True)
class Weighting:
    """How weights are set; the fields are :class:`LocalBoost`'s settings."""

    estimate: bool
    perturbations: int
    noise: float
    seed: int


class Ensemble:
    """Learners whose weights are estimated on weak labels, then corrected on clean ones."""

    def __init__(self, weak: Sample, clean: Sample, classes: int, weighting: Weighting) -> None:
        self._weak, self._clean, self._classes, self._weighting = weak, clean, classes, weighting
        self._random = np.random.default_rng(weighting.seed)
        self._scores = np.zeros((len(clean.labels), classes, 0))
        self.learners: list[Any] = []
        self.domains: list[Floats] = []
        self.losses: list[float] = []
        self.alphas: Floats = np.zeros(0)
        self.row_weights: Floats = np.ones(len(weak.labels))

    @property
    def clean_probs(self) -> Floats:
        """The ensemble's probabilities for the clean rows."""
        return _normalised(self._scores @ self.alphas)

    def add(self, learner: Any, source: int | None) -> None:
        """Add a learner that has a say on one source's rows, or on all."""
        clean, sources = self._clean, self._clean.sources.shape[1]
        domain = np.ones(sources) if source is None else np.eye(sources)[source]
        alpha = self._estimate(learner, self._weak.sources @ domain)
        if not self.learners:
            alpha = alpha or 1.0
        elif not self._weighting.estimate:
            alpha = float(self.alphas.mean())
        scores = class_probs(learner, clean.x, self._classes) * (clean.sources @ domain)[:, None]
        self.learners.append(learner)
        self.domains.append(domain)
        self._scores, self.alphas = np.dstack([self._scores, scores]), np.append(self.alphas, alpha)
        if self._weighting.perturbations:
            self._correct()
        self.losses.append(self._clean_loss(self.alphas))

    def _estimate(self, learner: Any, say: Floats) -> float:
        """SAMME's weight. A row counts as far as the learner has a say on it."""
        weak = self._weak
        wrong = class_probs(learner, weak.x, self._classes).argmax(axis=1) != weak.labels
        counted = self.row_weights * say
        error = np.clip(counted[wrong].sum() / counted.sum(), _LEAST_ERROR, 1 - _LEAST_ERROR)
        alpha = max(float(np.log((1 - error) / error) + np.log(self._classes - 1)), 0.0)
        self.row_weights = self.row_weights * np.exp(alpha * say * wrong)
        self.row_weights /= self.row_weights.mean()
        return alpha

    def _correct(self) -> None:
        """Keep the best of the weights, the same without the newcomer, and noisy copies."""
        alphas, spread = self.alphas, self._weighting.noise * self.alphas.mean()
        drawn = self._random.normal(alphas, spread, (self._weighting.perturbations, len(alphas)))
        candidates = np.vstack([np.append(alphas[:-1], 0), alphas, drawn.clip(min=0)])
        best = min(candidates[candidates.any(axis=1)], key=self._clean_loss)
        self.alphas = best * alphas.sum() / best.sum()

    def _clean_loss(self, alphas: Floats) -> float:
        probs = _normalised(self._scores @ alphas)
        return -float(np.log(probs[np.arange(len(probs)), self._clean.labels]).mean())
