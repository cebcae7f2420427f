"""Attack a model of tables or arrays that has no gradients, such as trees."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from trueup.errors import InputError, unknown_name
from trueup.numerics.arrays import Floats, Ints, Rows, row_chunks
from trueup.progress import progress_bar
from trueup.robustness.linear import Linear, agree
from trueup.robustness.queries import Target, falling_radii
from trueup.robustness.result import Evaluation
from trueup.robustness.table_search import Budget, Search
from trueup.robustness.table_space import Space, TableSpace
from trueup.robustness.table_survey import Survey


def attack_table(
    model: Any,
    x: pd.DataFrame,
    y: Any,
    *,
    eps: float,
    norm: str = "linf",
    swaps: int = 1,
    frozen: Collection[Any] = (),
    categories: Collection[Any] = (),
    bounds: Mapping[Any, tuple[float, float]] | None = None,
    valid: TableSpace | None = None,
    radii: Sequence[float] = (),
    seed: int = 0,
) -> Evaluation:
    """Search for a valid row near each row that the model gets wrong.

    A number moves by up to ``eps`` times the width of its bounds and stays inside them. A column
    of whole numbers stays whole, a category takes only levels that the data has, one-hot columns
    change as one category, and missing cells and dates stay as they are.

    Args:
        model: A scikit-learn classifier, or a function from a frame to scores.
        x: The rows, as the model takes them.
        y: Their labels; for a function, the columns of its scores.
        eps: The radius, as a share of each column's range. At 0, no category changes either.
        norm: ``linf`` limits each number's move, and ``l2`` the length of them all.
        swaps: How many categories of a row may change besides.
        frozen: Columns that the attacker cannot change.
        categories: Columns of numbers that are codes.
        bounds: The (least, greatest) of a column, where the data does not show them.
        valid: In place of the last three, the valid rows as a larger table shows them.
        radii: Smaller radii to try on the broken rows, for ``accuracy_at``.
        seed: Seeds the search.

    Returns:
        The verdicts. ``adversarial`` is a frame like ``x``, and predictions are positions in the
        model's classes.

    Example:
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> x, y = pd.DataFrame({"age": [20, 38, 42, 60]}), ["no", "no", "yes", "yes"]
        >>> result = attack_table(DecisionTreeClassifier().fit(x, y), x, y, eps=0.1)
        >>> result.robust.tolist(), result.adversarial["age"].tolist()
        ([True, False, False, True], [20, 42, 38, 60])
    """
    if not isinstance(x, pd.DataFrame):
        raise InputError("attack_table takes a pandas frame. For an array, use attack_array.")
    if swaps < 0:
        raise InputError(f"swaps must be 0 or more, not {swaps}.")
    if eps > 1 and norm == "linf":
        raise InputError(
            f"For a table, eps is a share of each column's range, so {eps:g} is more than all of "
            f"it. Did you mean {eps:g}/100?"
        )
    if valid and (frozen or categories or bounds):
        raise InputError("Give frozen, categories and bounds to the TableSpace, not beside it.")
    table = valid or TableSpace(x, frozen=frozen, categories=categories, bounds=bounds)
    space, points = table.space, table.points_of(x) if valid else table.points
    target = Target(model, x, y)
    attack = _Attack(target, space, table.frame, table.points, seed)
    worst, radius = attack.run(points, falling_radii(eps, radii), norm, swaps)
    return target.verdict(table.frame(worst).set_axis(x.index), radius)


def attack_array(
    model: Any,
    x: Any,
    y: Any,
    *,
    eps: float,
    norm: str = "linf",
    bounds: tuple[float, float] | None = None,
    radii: Sequence[float] = (),
    seed: int = 0,
) -> Evaluation:
    """As :func:`attack_table`, for rows of real numbers of any shape, with ``eps`` in their units.

    All numbers share the ``bounds``, if there are any.
    """
    x = np.asarray(x)
    x = x if x.dtype in (np.float32, np.float64) else x.astype(np.float64)
    points = x.reshape(len(x), -1)
    space = Space.of_array(points.shape[1], bounds)
    if np.isinf(points).any() or (points < space.low).any() or (points > space.high).any():
        raise InputError(
            f"The inputs run from {np.nanmin(x):g} to {np.nanmax(x):g}, outside the bounds "
            f"{space.low[0]:g} to {space.high[0]:g}. State the bounds of normalised inputs."
        )

    def shaped(points: Floats) -> Floats:
        return points.astype(x.dtype, copy=False).reshape(-1, *x.shape[1:])

    target = Target(model, x, y)
    attack = _Attack(target, space, shaped, points, seed)
    worst, radius = attack.run(points, falling_radii(eps, radii), norm, 0)
    return target.verdict(shaped(worst), radius)


class _Attack:
    """Solves a linear model and searches any other, some rows at a time."""

    def __init__(
        self,
        target: Target,
        space: Space,
        batch_of: Callable[[Floats], Any],
        known: Floats,
        seed: int,
    ) -> None:
        self._target, self._space, self._batch_of = target, space, batch_of
        self._survey = Survey(self._scores, space, known)
        self._random = np.random.default_rng(seed)
        self._linear: Linear | None = None

    def run(
        self, points: Floats, radii: list[float], norm: str, swaps: int
    ) -> tuple[Floats, Floats]:
        """The worst point of each row, and the least radius that broke it or else the largest."""
        if norm not in ("linf", "l2"):
            raise unknown_name("norm", norm, ("linf", "l2"))
        space, rows = self._space, self._target.correct
        worst, radius = points.copy(), np.full(len(points), max(radii, default=0.0))
        if radii and len(space.numbers) and not (swaps and len(space.categories)):
            self._linear = Linear.probe(self._scores, space, points, radii[0])
        for eps in radii:
            if len(rows):
                budget = Budget(eps, norm, swaps)
                solved = self._solve(points, rows, budget)
                moved, margins = solved or self._search(points, rows, budget)
                kept = (margins < 0) | (eps == radii[0])
                worst[rows[kept]] = moved[kept]
                rows = rows[margins < 0]
                radius[rows] = eps
        return worst, radius

    def _solve(self, points: Floats, rows: Ints, budget: Budget) -> tuple[Floats, Floats] | None:
        """The worst points and their margins, if the model is linear all the way to them."""
        moved, margins = np.empty((len(rows), points.shape[1])), np.empty(len(rows))
        for chunk in row_chunks(len(rows), max(points.shape[1], self._target.classes)):
            if self._linear is None:
                break
            part = rows[chunk]
            clean = self._leads(part, points[part], slice(None))
            offsets, expected = self._linear.worst(
                points[part], self._target.labels[part], clean, budget.eps, budget.norm
            )
            moved[chunk] = self._space.moved(points[part], offsets)
            margins[chunk] = self._leads(part, moved[chunk], slice(None)).min(axis=1)
            if not agree(expected - clean.min(axis=1), margins[chunk] - clean.min(axis=1)):
                self._linear = None
        return (moved, margins) if self._linear else None

    def _search(self, points: Floats, rows: Ints, budget: Budget) -> tuple[Floats, Floats]:
        moved, margins = np.empty((len(rows), points.shape[1])), np.empty(len(rows))
        width = Search.probes(self._space, budget) * max(points.shape[1], self._target.classes)
        with progress_bar(f"Attacking at {budget.eps:.3g}", len(rows)) as advance:
            for chunk in row_chunks(len(rows), width // 2):
                part = rows[chunk]
                origin, leads = points[part].astype(float), partial(self._leads, part)
                search = Search(leads, self._space, origin, budget, self._survey, self._random)
                offsets, margins[chunk] = search.run()
                moved[chunk] = self._space.moved(origin, offsets)
                advance(len(part))
        return moved, margins

    def _scores(self, points: Floats) -> Floats:
        return self._target.scores(self._batch_of(points))

    def _leads(self, rows: Ints, points: Floats, owners: Rows) -> Floats:
        return self._target.leads(self._batch_of(points), rows[owners])
