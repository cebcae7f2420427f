"""What all attacks share: the call that users make, and the one loop."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from types import SimpleNamespace
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from trueup.errors import InputError
from trueup.numerics.ascent import Ball, Bounds, choose
from trueup.robustness.losses import Goal, margin
from trueup.robustness.result import Examples
from trueup.robustness.session import recheck, session
from trueup.robustness.task import Task, checked_radius
from trueup.robustness.victim import Victim

Network = Callable[[Tensor], Any]


@dataclass(frozen=True)
class Attack(ABC):
    """An attack's settings. Call it on a network and some rows.

    Attributes:
        budget: Whether ``eps`` must, may or cannot be given.
        norms: Those that it works in; the first is the default.
        aims: Whether it takes a ``target``.
    """

    budget: ClassVar[Literal["required", "optional", "none"]] = "required"
    norms: ClassVar[tuple[str, ...]] = ("linf", "l2")
    aims: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if setting.type == "int" and (not hasattr(value, "__index__") or value < 1):
                raise InputError(f"{setting.name} must be a whole number from 1, not {value!r}.")
            if str(setting.type).startswith("float") and value is not None:
                checked_radius(value, setting.name)

    def __call__(
        self,
        net: Network,
        x: Any,
        y: Any,
        *,
        eps: float | None = None,
        norm: str | None = None,
        bounds: Bounds = (0, 1),
        target: Any = None,
        batch_size: int = 256,
        seed: int = 0,
    ) -> Examples:
        """Attack each row, and check the outcome on the real network.

        Args:
            net: Returns logits, probabilities or a single logit. It is left as it was.
            x: Shape ``(rows, ...)``, a tensor or a NumPy array.
            y: The true class numbers.
            eps: The budget. Attacks that minimise the distance stop once they are within it.
            norm: ``"linf"`` or ``"l2"``.
            bounds: The valid range: numbers, arrays that broadcast to one row, or ``None``.
            target: The class to reach, for all rows or for each. By default any wrong class.
            batch_size: Rows attacked at once.
            seed: Seeds the attack and a random network.

        Raises:
            InputError: If the arguments or the network's output cannot be used.
        """
        with self._session(net, x, y, eps, norm, bounds, target, batch_size, seed) as (
            victim,
            task,
        ):
            attack, adversarial = self.prepare(victim, task, seed), task.blank()
            prediction, distance = torch.empty_like(task.labels), task.low.new_empty(len(task))
            for rows in task.batches():
                ball, goal = task.ball(rows), task.goal[rows]
                found = (
                    attack.search(victim, goal, ball, generator(seed)) if task.eps else ball.centre
                )
                found, prediction[rows] = recheck(victim, ball, found)
                adversarial[rows], distance[rows] = found, ball.distance(found)
        return Examples(
            adversarial=task.export(adversarial),
            success=task.export(task.goal.met(prediction)),
            prediction=task.export(prediction),
            distance=task.export(distance),
            forward_passes=victim.passes.forward,
            backward_passes=victim.passes.backward,
        )

    def fit(
        self,
        net: Network,
        x: Any,
        y: Any,
        *,
        eps: float | None = None,
        norm: str | None = None,
        bounds: Bounds = (0, 1),
        target: Any = None,
        batch_size: int = 256,
        seed: int = 0,
    ) -> Attack:
        """Learn a patch or a substitute on these rows, and return the attack to call on others."""
        with self._session(net, x, y, eps, norm, bounds, target, batch_size, seed) as (
            victim,
            task,
        ):
            return self.prepare(victim, task, seed)

    def prepare(self, victim: Victim, task: Task, seed: int) -> Attack:
        """Learn whatever all rows share. Most attacks have nothing to learn."""
        return self

    @abstractmethod
    def search(self, victim: Victim, goal: Goal, ball: Ball, random: torch.Generator) -> Tensor:
        """The best candidate for each row of one batch."""

    @property
    def core(self) -> Attack:
        """The attack inside any wrappers."""
        return self

    @contextmanager
    def _session(
        self,
        net: Network,
        x: Any,
        y: Any,
        eps: float | None,
        norm: str | None,
        bounds: Bounds,
        target: Any,
        batch_size: int,
        seed: int,
    ) -> Iterator[tuple[Victim, Task]]:
        core, name = self.core, type(self.core).__name__
        norm = norm or core.norms[0]
        if eps is None and core.budget == "required":
            raise InputError(f"{name} needs a budget: give eps.")
        if eps is not None and core.budget == "none":
            raise InputError(f"{name} is not limited by a norm, so it takes no eps.")
        if target is not None and not core.aims:
            raise InputError(f"{name} has no targeted form.")
        if str(norm).casefold() in set(Attack.norms) - set(core.norms):
            raise InputError(f"{name} works only with norm='{core.norms[0]}'.")
        threat = {"eps": eps, "norm": norm, "bounds": bounds, "target": target}
        with session(net, x, y, batch_size=batch_size, seed=seed, **threat) as opened:
            yield opened


def generator(seed: int) -> torch.Generator:
    """The random source of one batch. It lives on the CPU, so that devices agree."""
    return torch.Generator().manual_seed(int(seed))


class State(SimpleNamespace):
    """The loop's variables for the rows still under attack. An attack adds its own.

    Every tensor, ball and goal has one entry per row, so that finished rows can be dropped.

    Attributes:
        rows: The places in the batch.
        goal: What each row is after.
        ball: Where each may go.
        point: The variables being optimised, which for most attacks are the input itself.
        logits: At ``point``. So are ``loss`` and ``gradient``.
        lead: The margin at ``point``; the attack has succeeded when it exceeds ``slack``.
        best: The input with the highest merit so far, and ``merit`` that merit.
        index: Steps taken so far.
        random: The generator.
        observer: If given, it is called with the state after each pass through the model.
    """

    def keep(self, rows: Tensor) -> None:
        """Drop all but these rows."""
        for name, value in vars(self).items():
            if isinstance(value, Tensor | Ball | Goal):
                setattr(self, name, value[rows])


@dataclass(frozen=True, kw_only=True)
class Iterative(Attack):
    """The attack loop. A subclass replaces :meth:`objective`, :meth:`step` or :meth:`project`.

    Each row keeps its best iterate, and leaves the batch as soon as it has succeeded.
    """

    steps: int

    def search(self, victim: Victim, goal: Goal, ball: Ball, random: torch.Generator) -> Tensor:
        """Run the loop from the attack's own start."""
        return self.run(victim, State(goal=goal, ball=ball, random=random))[0]

    def run(self, victim: Victim, state: State) -> tuple[Tensor, Tensor]:
        """The best input found for each row, and its merit."""
        found = state.best = state.ball.centre.clone()
        merits = state.merit = found.new_full((len(found),), -math.inf)
        state.rows, state.slack = torch.arange(len(found), device=found.device), victim.slack
        state.point = self.start(state)
        for state.index in range(self.steps + 1):
            if state.index < self.steps:
                self.measure(victim, state)
            else:
                state.logits = victim.logits(self.render(state, state.point))
            x, state.lead = self.render(state, state.point), margin(state.logits, state.goal)
            if hasattr(state, "observer"):
                state.observer(state)
            merit = self.merit(state, x).to(merits.dtype)
            state.best = choose(merit > state.merit, x, state.best)
            state.merit = merit.maximum(state.merit)
            finished = self.finished(state)
            count = len(finished) if state.index == self.steps else int(finished.sum())
            if count:
                found[state.rows], merits[state.rows] = state.best, state.merit
                if count == len(finished):
                    break
                state.keep((~finished).nonzero()[:, 0])
            state.point = self.project(state, self.step(state))
        return found, merits

    def start(self, state: State) -> Tensor:
        """The first point. This is also the place to add variables to the state."""
        return state.ball.centre

    def render(self, state: State, point: Tensor) -> Tensor:
        """The input that the variables stand for."""
        return point

    def objective(self, state: State, logits: Tensor, point: Tensor) -> Tensor:
        """The loss to climb, for each row."""
        return margin(logits, state.goal)

    def measure(self, victim: Victim, state: State) -> None:
        """Ask the model about the current point."""

        def objective(point: Tensor, model: Network) -> tuple[Tensor, Tensor]:
            logits = model(self.render(state, point))
            return logits, self.objective(state, logits, point)

        state.logits, state.loss, state.gradient = victim.gradient(state.point, objective)

    @abstractmethod
    def step(self, state: State) -> Tensor:
        """The next point, before projection."""

    def project(self, state: State, point: Tensor) -> Tensor:
        """The nearest allowed point."""
        return state.ball.project(point)

    def merit(self, state: State, x: Tensor) -> Tensor:
        """How good the current input is; the loop returns the best."""
        return state.lead

    def finished(self, state: State) -> Tensor:
        """The rows that need no more steps."""
        return state.merit > state.slack
