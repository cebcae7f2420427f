"""Do new rows differ from old ones by enough to matter? No labels are needed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from trueup.errors import InputError
from trueup.numerics.arrays import Ints, sample_rows
from trueup.numerics.two_sample import two_sample_test
from trueup.shift.columns import LEAST_DISTANCE, ColumnDrift, column_drift
from trueup.shift.domains import MOST_ROWS, Separation, separate
from trueup.shift.samples import Pool, paired

LEVEL = 0.01
"""The false alarms allowed to each of three tests: of whole rows, of columns, of class shares."""

ENOUGH_ROWS = 50
"""With fewer in either sample, finding nothing says little."""

_KERNEL_ROWS = 400  # the kernel test is for small samples, which teach a classifier little


@dataclass(frozen=True)
class Shift:
    """How new rows differ from old ones.

    Attributes:
        matters: Whether a difference is both sure and large enough. None if none was found among
            too few rows to tell.
        p_value: The chance of such a difference in whole rows if there is none.
        columns: The change in each column of a table or a narrow array; drifted ones first.
        separation: The classifier's findings on ``source_rows`` and ``target_rows``.
        source_rows: The old rows that were sampled.
        target_rows: The new ones.
    """

    matters: bool | None
    p_value: float
    columns: list[ColumnDrift]
    separation: Separation
    source_rows: Ints
    target_rows: Ints

    @property
    def distance(self) -> float:
        """The effect size: from 0 for like rows to 1 for rows that can always be told apart."""
        return self.separation.gap.size

    @property
    def kind(self) -> Literal["none", "covariate", "domain"]:
        """As far as can be told without labels."""
        return "none" if not self.matters else "covariate" if self.separation.overlaps else "domain"

    @property
    def drifted(self) -> list[str]:
        """The names of the columns that drifted."""
        return [column.name for column in self.columns if column.drifted]


def detect_shift(
    source: Any, target: Any, *, level: float = LEVEL, most: int = MOST_ROWS, seed: int = 0
) -> Shift:
    """Compare two samples as whole rows, and column by column.

    Whole rows go to a cross-fitted classifier, and to the kernel test where a sample is small.
    An alarm needs a distance of 0.1 as well as a small p-value, so mere size does not raise one.

    Args:
        source: The old rows: a frame, or an array of any shape with one entry per row.
        target: The new rows, likewise. A frame's columns are matched by name.
        level: The false alarms allowed to whole rows, and as many again to columns.
        most: Rows of each sample for the classifier. Columns are compared on all rows.
        seed: Seeds the samples and folds.

    Examples:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).normal(size=(1000, 3))
        >>> detect_shift(x[:500], x[500:]).matters
        False
        >>> detect_shift(x[:500], x[500:] + [0, 1, 0]).drifted
        ['x[:, 1]']
    """
    if not 0 < level < 1 or most < ENOUGH_ROWS:
        raise InputError(f"level must be between 0 and 1, and most at least {ENOUGH_ROWS}.")
    old, new = paired(source, target)
    ours, theirs = sample_rows(len(old), most, seed), sample_rows(len(new), most, seed + 1)
    pool = Pool.of(old.take(ours), new.take(theirs))
    separation, fewest = separate(pool, seed), min(len(old), len(new))
    p_value = separation.p_value
    if fewest <= _KERNEL_ROWS:
        p_value = min(2 * p_value, 2 * _kernel_p_value(pool, level, seed), 1.0)
    columns = column_drift(old, new, level)
    # Whatever the kernel test can find among so few rows is large.
    large = fewest <= _KERNEL_ROWS or separation.gap.size >= LEAST_DISTANCE
    found = (p_value < level and large) or any(column.drifted for column in columns)
    matters = found if found or fewest >= ENOUGH_ROWS else None
    return Shift(matters, p_value, columns, separation, ours, theirs)


def _kernel_p_value(pool: Pool, level: float, seed: int) -> float:
    first, second = (
        points[sample_rows(len(points), _KERNEL_ROWS, seed)]
        for points in (pool.points[: pool.split], pool.points[pool.split :])
    )
    draws = min(round(4 / level), 4_000)
    return two_sample_test(
        first, second, null="permutation", draws=max(draws, 19), seed=seed
    ).p_value
