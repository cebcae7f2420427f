"""The kernel two-sample test: were two sets of points drawn from one distribution?

The statistic is the maximum mean discrepancy, MMD (Gretton et al., 2012). The kernel matrix is
made a few rows at a time, so memory grows with the rows and time with their square.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from trueup.errors import InputError, unknown_name
from trueup.numerics.arrays import Floats, Ints, row_chunks
from trueup.numerics.dependence import Dependence, unrelated
from trueup.numerics.kernels import Gaussian, Kernel

FEWEST_ROWS = 10

_MEASURED_ROWS = 1000  # the first of a sample, which show its dependence
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Mmd:
    """An unbiased estimate of the squared MMD, which may be negative, and its variance."""

    statistic: float
    variance: float

    @classmethod
    def from_means(cls, means: Floats, split: int) -> Mmd:
        """From each pooled row's mean similarity to the other rows of each sample.

        The variance is that of the witness function's mean in each sample. It is right where the
        distributions differ, and about twice too large where they do not.

        Args:
            means: Shape ``(rows, 2)``.
            split: The size of the first sample, whose rows come first.
        """
        first, second = np.split(means[:, 0] - means[:, 1], [split])
        variance = 4 * (first.var(ddof=1) / len(first) + second.var(ddof=1) / len(second))
        return cls(float(first.mean() - second.mean()), float(variance))


@dataclass(frozen=True)
class TwoSampleTest:
    """The outcome of a test.

    Attributes:
        statistic: The squared MMD. The wild bootstrap leaves dependent pairs of rows out of it.
        p_value: The chance of so large a statistic if the distributions are the same.
        effective_rows: What each sample is worth in independent rows. Below ``FEWEST_ROWS``,
            ``p_value`` tends to be too small.
    """

    statistic: float
    p_value: float
    effective_rows: tuple[float, float]


def mmd(first: Any, second: Any, kernel: Kernel | None = None) -> Mmd:
    """The squared MMD between two samples, as for :func:`two_sample_test`."""
    pool = _Pool.of(first, second, kernel)
    return Mmd.from_means(pool.means(reach=np.zeros(2, int)), pool.split)


def two_sample_test(
    first: Any,
    second: Any,
    kernel: Kernel | None = None,
    *,
    null: Literal["wild", "permutation"] = "wild",
    draws: int = 999,
    seed: int = 0,
) -> TwoSampleTest:
    """Test whether two samples, which are independent of each other, share a distribution.

    Args:
        first: Shape ``(rows, ...)``, with rows in the order in which they were collected.
        second: Likewise. The numbers of rows may differ.
        kernel: By default a Gaussian as wide as the median distance. One that was chosen to
            tell these very rows apart makes the p-value too small.
        null: ``"permutation"`` is exact, but only for independent rows. ``"wild"`` measures how
            far rows resemble their neighbours in the sample, and allows for that (the wild
            bootstrap of Chwialkowski et al., 2014).
        draws: From the null distribution. The least p-value is ``1 / (draws + 1)``.
        seed: Seeds the draws.

    Raises:
        InputError: If a sample is too small, or the two are not finite numbers of one shape.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(200, 3))
        >>> two_sample_test(x[:100], x[100:]).p_value > 0.05
        True
        >>> two_sample_test(x[:100], x[100:] + 1).p_value
        0.001
    """
    if null not in _NULLS:
        raise unknown_name("null distribution", null, _NULLS)
    if not isinstance(draws, int | np.integer) or draws < 19:
        raise InputError(f"draws must be a whole number of at least 19, not {draws!r}.")
    pool = _Pool.of(first, second, kernel)
    statistic, drawn, effective = _NULLS[null](pool, draws, np.random.default_rng(seed))
    exceeding = int((drawn >= statistic - _ROUNDING).sum())
    return TwoSampleTest(statistic, (1 + exceeding) / (1 + draws), (effective[0], effective[1]))


def checked_samples(first: Any, second: Any, fewest: int = FEWEST_ROWS) -> tuple[Floats, Floats]:
    """Two samples as matrices of one width.

    Raises:
        InputError: If either has under ``fewest`` rows, or they are not finite and of one shape.
    """
    try:
        first, second = np.asarray(first), np.asarray(second)
    except ValueError as error:
        raise InputError("The rows of a sample differ in shape.") from error
    for sample in first, second:
        if (rows := len(sample) if sample.ndim else 1) < fewest:
            raise InputError(f"A set of {rows} is too small to test: each needs {fewest} rows.")
        if sample.dtype.kind not in "biuf" or not sample.size or not np.isfinite(sample).all():
            raise InputError("The rows to test must hold numbers, none of them NaN or infinite.")
    if first.shape[1:] != second.shape[1:]:
        raise InputError(
            f"One set has rows of shape {first.shape[1:]}, and the other of {second.shape[1:]}."
        )
    return first.reshape(len(first), -1), second.reshape(len(second), -1)


@dataclass(frozen=True)
class _Pool:
    """Both samples, the first above the second."""

    points: Floats
    split: int
    kernel: Kernel

    @classmethod
    def of(cls, first: Any, second: Any, kernel: Kernel | None) -> _Pool:
        points = np.concatenate(checked_samples(first, second))
        points = points if points.dtype.kind == "f" else points.astype(np.float64)
        return cls(points, len(first), kernel or Gaussian.fit(points))

    @property
    def side(self) -> Ints:
        """For each row, 0 or 1."""
        return (np.arange(len(self.points)) >= self.split).astype(np.intp)

    @property
    def sizes(self) -> Ints:
        return np.bincount(self.side)

    @property
    def members(self) -> Floats:
        """``side``, one-hot."""
        return np.eye(2)[self.side]

    def blocks(self) -> Iterator[tuple[Ints, Floats]]:
        """Some rows at a time, and their part of the kernel matrix."""
        for rows in row_chunks(len(self.points), len(self.points)):
            block = np.array(self.kernel(self.points[rows], self.points), np.float64)
            if not np.isfinite(block).all():
                raise InputError("The kernel gave NaN or an infinite value.")
            yield np.arange(rows.start, rows.stop), block

    def means(self, reach: Ints) -> Floats:
        """Each row's mean similarity to the rows of each sample that it does not depend on."""
        means, members = np.empty((len(self.points), 2)), self.members
        for rows, block in self.blocks():
            counted = unrelated(rows, self.side, reach)
            means[rows] = (block * counted) @ members / (counted @ members)
        return means


def _permuted(
    pool: _Pool, draws: int, random: np.random.Generator
) -> tuple[float, Floats, list[float]]:
    """The statistic, its values when the rows are dealt out anew, and the samples' sizes."""
    n, m = map(float, pool.sizes)
    firsts = np.tile(pool.members[:, :1], draws + 2)  # the true deal, the others, and all rows
    firsts[:, 1:-1], firsts[:, -1] = random.permuted(firsts[:, 1:-1], axis=0), 1
    sums = np.empty(firsts.shape)
    for rows, block in pool.blocks():
        block[np.arange(len(rows)), rows] = 0
        sums[rows] = block @ firsts
    within = np.einsum("ij,ij->j", firsts, sums)[:-1]
    across = sums[:, :-1].sum(axis=0) - within
    others = sums[:, -1].sum() - within - 2 * across
    statistics = within / (n * (n - 1)) + others / (m * (m - 1)) - 2 * across / (n * m)
    return float(statistics[0]), statistics[1:], [n, m]


def _wild(
    pool: _Pool, draws: int, random: np.random.Generator
) -> tuple[float, Floats, list[float]]:
    """The statistic, its values under random weights, and the samples' effective sizes.

    Pairs of dependent rows are alike whatever the distributions, so they are left out. The draws
    use the kernel centred within each sample, which takes any true difference out of them.
    """
    side, sizes = pool.side, pool.sizes
    heads = (sample[:_MEASURED_ROWS] for sample in np.split(pool.points, [pool.split]))
    found = [Dependence.measure(pool.kernel(head, head)) for head in heads]
    samples = list(zip(found, sizes.tolist(), strict=True))
    weights = np.concatenate([each.multipliers(rows, draws, random) for each, rows in samples])

    reach = np.array([each.reach for each in found])
    shares = np.full((2, 2), -1 / sizes.prod())  # of one pair in the statistic, by its two sides
    np.fill_diagonal(shares, 1 / ((sizes - reach) * (sizes - reach - 1)))
    means = pool.means(reach)
    overall = (pool.members / sizes).T @ means

    statistic, drawn = 0.0, np.zeros(draws)
    for rows, block in pool.blocks():
        own = side[rows]
        share = shares[own][:, side] * unrelated(rows, side, reach)
        statistic += float(np.vdot(share, block))
        block -= (means[rows] - overall[own])[:, side] + means.T[own]
        drawn += np.einsum("ij,ij->j", weights[rows], (share * block) @ weights)
    return statistic, drawn, [each.effective_rows(rows) for each, rows in samples]


_NULLS = {"wild": _wild, "permutation": _permuted}
