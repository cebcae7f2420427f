"""Attack the rows of a table."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from trueup.data import Kind
from trueup.data.tables import Table
from trueup.errors import InputError, listed
from trueup.models.adapter import take
from trueup.numerics.arrays import Ints
from trueup.report.exhibits import Listing
from trueup.report.result import count
from trueup.robustness.corruptions import SEVERITIES, corrupt_numbers
from trueup.robustness.result import Evaluation
from trueup.robustness.table_space import TableSpace
from trueup.robustness.tables import attack_table
from trueup.workflows.attacking.attacker import Attacker, Step, quarters
from trueup.workflows.attacking.threat import Threat
from trueup.workflows.examples import shorten
from trueup.workflows.subject import Subject

_MOST_LISTED = 100


class TableAttacker(Attacker):
    """Moves numbers by a share of their range, and changes a few categories."""

    method = "Search among valid rows by the model's scores; a linear one is solved in closed form."

    def __init__(self, subject: Subject, threat: Threat) -> None:
        super().__init__(subject, threat)
        if threat.bounds:
            raise InputError("For a table, name the column of each bound: --bounds age=18:90.")
        frame, kinds = subject.view.inputs, subject.view.kinds
        # A column that the model does not take may be named too; it cannot matter.
        resolve = Table(subject.dataset.cells if subject.dataset.columns else frame).resolve
        frozen = {resolve(name) for name in threat.frozen}
        # The model takes these columns, so numbers that look like ids matter as any others do.
        kinds = kinds | {
            name: Kind.NUMBER
            for name in frame
            if kinds[name] == Kind.ID and frame[name].dtype.kind in "fiu"
        }
        free = [name for name in frame if name not in frozen]
        if others := [name for name in free if kinds[name] not in (Kind.NUMBER, Kind.CATEGORY)]:
            self.doubts.append(
                f"The text or dates in {listed(others)} were not attacked, as part of a table. If "
                "nobody can change them, say so with --frozen."
            )
        frozen |= {name for name in frame if kinds[name] not in (Kind.NUMBER, Kind.CATEGORY)}
        coded = {column.name for column in subject.dataset.columns if column.kind == Kind.CATEGORY}
        bounds = {resolve(name): pair for name, pair in threat.column_bounds.items()}
        self._table = table = TableSpace(
            frame,
            frozen=[name for name in frame if name in frozen],
            categories=[name for name in frame if kinds[name] == Kind.CATEGORY or name in coded],
            bounds={name: pair for name, pair in bounds.items() if name in frame},
        )
        space = table.space
        self._stuck = space.whole & (space.unit > 0) & (threat.eps * space.unit < 1 - 1e-9)
        moves = len(space.numbers) > int(self._stuck.sum())
        self._swaps = min(threat.swaps, len(space.categories)) if threat.eps else 0
        if threat.eps and not (moves or self._swaps):
            raise InputError(
                "No cell can change: every column is frozen, or holds whole numbers for which "
                f"{_share(threat.eps)} of the range is less than 1. Raise --eps or --swaps, or "
                "read codes as categories with --kind NAME=category."
            )
        if threat.eps and self._stuck.any():
            names = [table.fields[at].names[0] for at in np.flatnonzero(self._stuck)]
            self.doubts.append(
                f"The whole numbers in {listed(names)} could not move: the radius is less than 1. "
                "If they are codes, use --kind NAME=category; if they cannot change, --frozen."
            )
        if constant := [n for n in free if n not in {*bounds, *others} and frame[n].nunique() == 1]:
            self.doubts.append(
                f"{listed(constant)} had one value in this data, and so no range to move in. Give "
                "one with --bounds, or use --frozen."
            )

        self._radii = quarters(threat.eps) if moves else []
        self.steps = [Step(_share(radius), radius) for radius in self._radii]
        swapped = count(self._swaps, "category", "categories")
        if self._swaps:
            self.steps.append(Step("+ " * moves + swapped, threat.eps, self._swaps))
        numbers = (
            f"each number may move by {_share(threat.eps)} of its range"
            if threat.norm == "linf"
            else f"the numbers may move by {_share(threat.eps)} of their ranges in the L2 norm"
        )
        parts = (
            [numbers] * (moves or not self._swaps),
            [f"{swapped} may change"] * (self._swaps > 0),
        )
        self.allowed = " and ".join(parts[0] + parts[1])

    def evaluate(self, batch: pd.DataFrame, labels: Ints) -> tuple[Evaluation, Ints]:
        """Move the numbers alone; then the categories too, in the rows that withstood that."""
        threat = self.threat
        attack = partial(
            attack_table,
            self.subject.predictor,
            eps=threat.eps,
            norm=threat.norm,
            valid=self._table,
            seed=threat.seed,
        )
        first = attack(batch, labels, swaps=0, radii=self._radii)
        survived = np.where(first.robust, len(self._radii), self.steps_below(first))
        if not (self._swaps and len(rows := np.flatnonzero(first.robust))):
            return first, survived
        second = attack(take(batch, rows), labels[rows], swaps=self._swaps)
        survived[rows] += second.robust
        order = np.arange(len(batch))
        order[rows] = len(batch) + np.arange(len(rows))
        merged = replace(
            first,
            robust=np.append(first.robust, second.robust)[order],
            adversarial=take(pd.concat([first.adversarial, second.adversarial]), order),
            adversarial_prediction=np.append(
                first.adversarial_prediction, second.adversarial_prediction
            )[order],
            obstacles=second.obstacles,
            forward_passes=first.forward_passes + second.forward_passes,
        )
        return merged, survived

    def corruptions(self, batch: pd.DataFrame, seed: int) -> Iterator[tuple[str, str, Any]]:
        """Noise in the numbers that are not frozen, which stay valid."""
        table, space = self._table, self._table.space
        if len(space.numbers):
            points = table.points_of(batch)
            spreads = np.ma.masked_invalid(table.points).std(axis=0).filled(0) * (space.unit > 0)
            for severity in SEVERITIES:
                noisy = corrupt_numbers(points, spreads, severity, seed=seed)
                noisy = np.where(space.whole, noisy.round(), noisy).clip(space.low, space.high)
                yield "noise", severity, table.frame(noisy)

    def contrast(self, before: pd.DataFrame, after: pd.DataFrame) -> dict[str, Any]:
        """The cells that changed."""
        changed = _changed(before, after)[0]
        return {
            "cells": [
                (shorten(name), shorten(before[name].iloc[0]), shorten(after[name].iloc[0]))
                for name in before.columns[changed][:_MOST_LISTED]
            ]
        }

    def written(self, before: pd.DataFrame, after: pd.DataFrame) -> list[str | None]:
        """The new value of each changed cell, as JSON."""
        return [
            json.dumps(
                {name: cell for (name, cell), new in zip(row.items(), changed, strict=True) if new},
                ensure_ascii=False,
                default=str,
            )
            for row, changed in zip(after.to_dict("records"), _changed(before, after), strict=True)
        ]

    def listings(self) -> list[Listing]:
        """What each column was allowed."""
        space, lines = self._table.space, []
        for at, field in enumerate(self._table.fields[:_MOST_LISTED]):
            reach = self.threat.eps * space.unit[at]
            if space.levels[at] > 1 and self._swaps:
                freedom = f"Changes to any of its {space.levels[at]:,} levels"
            elif reach and not self._stuck[at]:
                reach = np.floor(reach + 1e-9) if space.whole[at] else reach
                freedom = f"Moves by up to {reach:.6g}, within {space.low[at]:.10g} to "
                freedom += f"{space.high[at]:.10g}" + ", in whole numbers" * bool(space.whole[at])
            else:
                freedom = "Frozen" if field.frozen else "Cannot change within this budget"
            lines.append([shorten(", ".join(field.names)), freedom])
        return [Listing("What the attacker could do to each column", ["Column", "Freedom"], lines)]


def _share(radius: float) -> str:
    return f"{100 * radius:.3g}%"


def _changed(before: pd.DataFrame, after: pd.DataFrame) -> np.ndarray:
    return ((before != after).fillna(False) & before.notna()).to_numpy(bool)
