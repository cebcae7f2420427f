"""Find the rows where something is unusually common, and confirm it on other rows.

A search over thousands of candidates always finds some that look bad. So candidates come from half
of the rows at most, and only the few best are tested, on the others.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from trueup.bias.regions import Region, best_region
from trueup.bias.rules import Bins, Rule, best_rule
from trueup.errors import InputError
from trueup.numerics.arrays import Flags, Floats, Ints
from trueup.numerics.intervals import fisher_tail, share_interval

FEWEST_ROWS = 60
"""Among fewer rows nothing is looked for."""

_MOST_TESTED = 4
_MOST_SEARCHED = 10_000
_FEWEST_IN_SLICE = 10
_LEAST_SHARE = 0.002


@dataclass(frozen=True)
class Slice:
    """Rows where the outcome is more common than elsewhere.

    Attributes:
        description: A rule on a table's columns. For points it is empty; see ``typical``.
        members: Which rows are in it.
        rate: Of the outcome in it. This and what follows are from the confirming rows alone.
        low: The lower end of the rate's 95% interval.
        high: The upper end.
        elsewhere: The rate outside it.
        expected: The rate that was to be expected in it.
        p_value: Of so high a rate by chance, allowing for all the slices that were tested.
        typical: For points, the members nearest its centre, those with the outcome first.
        bounds: How many limits on numbers its rule sets; 0 if it names only categories.
    """

    description: str
    members: Flags
    rate: float
    low: float
    high: float
    elsewhere: float
    expected: float
    p_value: float
    typical: Ints
    bounds: int


def find_slices(
    features: Any,
    outcome: Any,
    *,
    expected: Any = None,
    level: float = 0.01,
    seed: int = 0,
) -> list[Slice]:
    """Find up to four slices where an outcome, such as a wrong prediction, is concentrated.

    Args:
        features: A frame, searched by rules on one or two columns; or (rows, dimensions)
            embeddings of anything, searched by neighbourhoods. Rows should not be copies.
        outcome: A flag for each row.
        expected: Each row's chance of it for reasons already known. A slice must then exceed that.
        level: The chance of any slice, if the outcome has nothing to do with the features.
        seed: Seeds the halves.

    Example:
        >>> age = 20 + np.arange(2000) % 12 * 5
        >>> wrong = np.random.default_rng(0).random(2000) < np.where(age >= 70, 0.6, 0.05)
        >>> find_slices(pd.DataFrame({"age": age}), wrong)[0].description
        'age >= 70'
    """
    if not pd.Series(np.ravel(outcome)).isin([0, 1, False, True]).all():
        raise InputError("The outcome must be true or false for each row.")
    flags = np.asarray(outcome, bool)
    if flags.ndim != 1 or np.ndim(features) != 2 or len(features) != len(flags):
        raise InputError(
            f"Expected features with a row for each of {flags.size:,} outcomes; got the shape "
            f"{np.shape(features)}."
        )
    searching = min(len(flags) // 2, _MOST_SEARCHED)
    fewest = max(_FEWEST_IN_SLICE, int(_LEAST_SHARE * searching))
    if len(flags) < FEWEST_ROWS or not flags.any() or flags.all():
        return []
    chances = np.full(len(flags), flags.mean()) if expected is None else np.asarray(expected, float)
    if chances.shape != flags.shape:
        raise InputError(f"There are {len(flags):,} outcomes, but {chances.size:,} expected ones.")
    searched = np.random.default_rng(seed).permutation(len(flags)) < searching
    candidates = list(_candidates(_searcher(features, fewest), flags, chances, searched))

    found = []
    for candidate in candidates:
        inside, outside = candidate.members & ~searched, ~candidate.members & ~searched
        if not inside.any() or not outside.any():
            continue
        hits, rows = int(flags[inside].sum()), int(inside.sum())
        p_value = fisher_tail((hits, rows), (int(flags[outside].sum()), int(outside.sum())))
        if expected is not None:
            spread = np.sqrt((chances * (1 - chances))[inside].sum() + 1)
            p_value = max(p_value, ndtr((chances[inside].sum() - hits + 0.5) / spread))
        if (p_value := float(p_value) * len(candidates)) <= level:
            rates = hits / rows, *share_interval(hits, rows)
            others = float(flags[outside].mean()), float(chances[inside].mean()), p_value
            description, typical, bounds = _outline(candidate, flags)
            found.append(Slice(description, candidate.members, *rates, *others, typical, bounds))
    return sorted(found, key=lambda piece: piece.p_value)


_Search = Callable[[Ints, Floats, Floats], Rule | Region | None]


def _searcher(features: Any, fewest: int) -> _Search:
    if hasattr(features, "columns"):
        bins = [Bins.of(pd.Series(features[name], name=name)) for name in features.columns]
        return lambda rows, excess, variance: best_rule(bins, rows, excess, variance, fewest)
    if np.asarray(features).dtype.kind not in "biuf":
        raise InputError("Embeddings must be numbers. Pass a table as a frame.")
    points = np.asarray(features, np.float32)
    if not np.isfinite(points).all():
        raise InputError("The embeddings hold NaN or infinite values.")
    return lambda rows, excess, variance: best_region(points, rows, excess, variance, fewest)


def _candidates(
    search: _Search, flags: Flags, chances: Floats, searched: Flags
) -> Iterator[Rule | Region]:
    """The best slice, then the best among the rows outside it, and so on."""
    rows = np.flatnonzero(searched)
    for _ in range(_MOST_TESTED):
        found = search(rows, flags[rows] - chances[rows], (chances * (1 - chances))[rows] + 0.01)
        if found is None:
            return
        yield found
        rows = rows[~found.members[rows]]


def _outline(candidate: Rule | Region, flags: Flags) -> tuple[str, Ints, int]:
    """A slice's description, typical rows and bounds."""
    if isinstance(candidate, Rule):
        return candidate.description, np.zeros(0, int), candidate.bounds
    return "", candidate.nearest[np.argsort(~flags[candidate.nearest], kind="stable")], 0
