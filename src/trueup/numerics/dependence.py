"""How far the likeness of neighbouring rows reaches, and random weights that imitate it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from trueup.numerics.arrays import Flags, Floats, Ints

_STANDARD_ERRORS = 1.5  # by which a lag must stand out; missing one costs more than a spare one


@dataclass(frozen=True)
class Dependence:
    """The serial dependence of a sample.

    Attributes:
        correlations: Between rows 1, 2, ... apart, in the kernel's feature space. Rows farther
            apart count as independent.
    """

    correlations: tuple[float, ...] = ()

    @classmethod
    def measure(cls, similarity: Floats) -> Dependence:
        """From the kernel matrix of consecutive rows: the lags until one does not stand out."""
        rows = len(similarity)
        centred = similarity - similarity.mean(axis=0)
        centred -= centred.mean(axis=1, keepdims=True)
        distant = centred[np.triu_indices(rows, rows // 4 + 1)]
        base, noise = distant.mean(), distant.std() + 1e-12
        spread, found = centred.diagonal().mean() - base, []
        for lag in range(1, rows // 4 + 1):
            excess = centred.diagonal(lag).mean() - base
            if excess <= _STANDARD_ERRORS * noise / math.sqrt(rows - lag):
                break
            found.append(float(excess / max(spread, excess)))
        return cls(tuple(found))

    @property
    def reach(self) -> int:
        """The greatest distance between rows that depend on each other."""
        return len(self.correlations)

    def effective_rows(self, rows: int) -> float:
        """How many independent rows would give as precise a mean."""
        return rows / (1 + 2 * sum(self.correlations))

    def multipliers(self, rows: int, draws: int, random: np.random.Generator) -> Floats:
        """(rows, draws) weights under which a sum of the centred rows varies as a true one would.

        The process forgets as fast as the rows do, so it sees only part of their covariance.
        Centring the rows and leaving out dependent pairs hide more. The scale makes up for it.
        """
        seen = sum(r * math.exp(-lag / self.reach) for lag, r in enumerate(self.correlations, 1))
        unrelated_share = 1 - (2 * self.reach + 1) / rows
        shortfall = rows / self.effective_rows(rows) / (1 + 2 * seen) / unrelated_share**2
        weights = wild_process(rows, draws, self.reach, random)
        return weights * np.sqrt(shortfall / np.square(weights).mean(axis=0))


def unrelated(rows: Ints, side: Ints, reach: Ints) -> Flags:
    """Which pairs of some pooled rows with all of them are independent.

    Args:
        rows: Positions in the pool.
        side: The sample that each row of the pool belongs to.
        reach: That of each sample's dependence.
    """
    own = side[rows, None]
    return (own != side) | (abs(rows[:, None] - np.arange(len(side))) > reach[own])


def wild_process(rows: int, draws: int, length: float, random: np.random.Generator) -> Floats:
    """(rows, draws) standard normals; those ``h`` rows apart have correlation ``exp(-h / length)``.

    The recursion runs down the rows, which are the samples. The draws are independent.
    """
    weights = random.standard_normal((rows, draws))
    if length:
        kept = math.exp(-1 / length)
        weights[1:] *= math.sqrt(1 - kept**2)
        for row in range(1, rows):
            weights[row] += kept * weights[row - 1]
    return weights
