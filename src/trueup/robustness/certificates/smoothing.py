"""Randomised smoothing (Cohen, Rosenfeld and Kolter, 2019): an L2 certificate for any network.

What it certifies is the smoothed classifier, never the network inside it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor

from trueup.errors import InputError
from trueup.models.outputs import read_prediction
from trueup.numerics.arrays import Floats, Ints
from trueup.progress import progress_bar
from trueup.robustness.attacks.base import Network
from trueup.robustness.session import session
from trueup.robustness.task import Task, checked_radius
from trueup.robustness.victim import Victim

ABSTAIN = -1
_SELECTION_DRAWS = 100


@dataclass(frozen=True, eq=False)
class SmoothedCertificate:
    """What holds for the smoothed classifier, on each row but for a chance of ``alpha``.

    Attributes:
        prediction: Its class, or -1 where it abstains.
        radius: The L2 distance within which that class stays; 0 where it abstains.
    """

    prediction: Ints
    radius: Floats

    def accuracy_at(self, y: Any, radius: float) -> float:
        """The share of rows that have their true class ``y`` and keep it within ``radius``."""
        y = np.asarray(y.cpu() if isinstance(y, Tensor) else y)
        if y.shape != self.prediction.shape:
            raise InputError(f"y needs one class for each of {len(self.radius):,} rows.")
        kept = (self.prediction != ABSTAIN) & (self.radius >= checked_radius(radius, "radius"))
        return float(np.mean(kept & (self.prediction == y)))


def certified_radius(hits: Any, draws: int, sigma: float, alpha: float) -> Floats:
    """``sigma`` times the normal quantile of the Clopper-Pearson lower limit of ``hits / draws``.

    It is not positive unless the class surely wins most draws.

    Examples:
        >>> round(float(certified_radius(100_000, 100_000, 1.0, 0.001)), 2)
        3.81
    """
    hits = np.asarray(hits)
    share = np.where(hits > 0, stats.beta.ppf(alpha, np.maximum(hits, 1), draws - hits + 1), 0)
    return sigma * special.ndtri(share)


class SmoothedClassifier:
    """The class that a network gives most often under Gaussian noise.

    The noise is not clipped, so train the network with ``NoiseTraining`` at the same ``sigma``.

    Args:
        net: Any network or function of tensors that treats each row alone. It runs in eval mode.
        sigma: The noise's standard deviation, in the units of the inputs.
        alpha: The chance, for each row, of an answer that is wrong about the smoothed classifier.
        batch_size: The most noisy copies that go through the network at once.
    """

    def __init__(
        self, net: Network, sigma: float, *, alpha: float = 0.001, batch_size: int = 1024
    ) -> None:
        if not checked_radius(sigma, "sigma") or not 0 < alpha < 1:
            raise InputError("sigma must be above 0, and alpha between 0 and 1.")
        self.net, self.sigma, self.alpha, self.batch_size = net, sigma, alpha, batch_size

    def predict(self, x: Any, *, draws: int = 1000, seed: int = 0) -> Ints:
        """Each row's class, or -1 where the draws do not tell the first two classes apart."""
        with self._session(x, draws, seed) as (victim, task):
            counts = self._count(victim, task, draws)
        second, first = np.sort(counts, axis=1)[:, -2:].T
        chance_of_tie = 2 * stats.binom.cdf(second, first + second, 0.5)
        return np.where(chance_of_tie <= self.alpha, counts.argmax(axis=1), ABSTAIN)

    def certify(self, x: Any, *, draws: int = 100_000, seed: int = 0) -> SmoothedCertificate:
        """Choose each row's class from 100 draws, and count its wins in ``draws`` new ones."""
        with self._session(x, draws, seed) as (victim, task):
            chosen = self._count(victim, task, _SELECTION_DRAWS).argmax(axis=1)
            hits = self._count(victim, task, draws)[np.arange(len(task)), chosen]
        radius = certified_radius(hits, draws, self.sigma, self.alpha)
        return SmoothedCertificate(np.where(radius > 0, chosen, ABSTAIN), radius.clip(0, math.inf))

    @contextmanager
    def _session(self, x: Any, draws: int, seed: int) -> Iterator[tuple[Victim, Task]]:
        if not isinstance(draws, Integral) or draws < 1:
            raise InputError(f"draws must be a whole number of at least 1, not {draws!r}.")
        threat = {"eps": None, "norm": "l2", "bounds": None, "batch_size": self.batch_size}
        rows = len(x) if np.iterable(x) else 0
        with session(self.net, x, np.zeros(rows), seed=seed, **threat) as met:
            yield met

    def _count(self, victim: Victim, task: Task, draws: int) -> Ints:
        """The (rows, classes) wins in fresh draws."""
        total, device = len(task) * draws, task.labels.device
        counts = torch.zeros(len(task) * victim.classes, dtype=torch.long, device=device)
        with progress_bar("Drawing noise", total) as advance:
            for first in range(0, total, task.batch_size):
                rows = torch.arange(first, min(first + task.batch_size, total)) // draws
                x = task.inputs(rows)
                scores = victim.output(x.add(torch.randn_like(x), alpha=self.sigma))
                cells = rows.to(device) * victim.classes + read_prediction(scores, victim.reading)
                counts.index_add_(0, cells, torch.ones_like(cells))
                advance(len(rows))
        return counts.view(len(task), -1).cpu().numpy()
