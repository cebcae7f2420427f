"""Gradient attacks that climb a loss inside a fixed budget: FGSM, PGD and APGD."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from trueup.numerics.ascent import Ball, choose, cosine
from trueup.robustness.attacks.base import Attack, Iterative, State
from trueup.robustness.losses import Goal, Loss, log_odds
from trueup.robustness.victim import Victim


@dataclass(frozen=True, kw_only=True)
class FGSM(Attack):
    """One step of the whole budget along the gradient (Goodfellow et al., 2015)."""

    loss: Loss = log_odds

    def search(self, victim: Victim, goal: Goal, ball: Ball, random: torch.Generator) -> Tensor:
        """Take the step. With one candidate there is nothing for the loop to choose from."""
        gradient = victim.loss_gradient(ball.centre, self.loss, goal)
        return ball.ascend(ball.centre, gradient, ball.radius)


@dataclass(frozen=True, kw_only=True)
class PGD(Iterative):
    """Projected gradient ascent (Madry et al., 2018).

    Attributes:
        steps: The most that a row gets.
        step_size: In the units of ``eps``. By default it falls from ``eps`` towards 0.
        random_start: Start anywhere in the ball, not at its centre.
        loss: See :mod:`trueup.robustness.losses`.
    """

    steps: int = 40
    step_size: float | None = None
    random_start: bool = True
    loss: Loss = log_odds

    def start(self, state: State) -> Tensor:
        """The centre, or a random point."""
        return state.ball.sample(state.random) if self.random_start else state.ball.centre

    def objective(self, state: State, logits: Tensor, point: Tensor) -> Tensor:
        """The chosen loss."""
        return self.loss(logits, state.goal)

    def step(self, state: State) -> Tensor:
        """Steepest ascent."""
        size = self.step_size
        if size is None:
            size = state.ball.radius * cosine(1, 0, state.index / self.steps)
        return state.ball.stride(state.point, state.gradient, size)


@dataclass(frozen=True, kw_only=True)
class APGD(Iterative):
    """PGD with momentum, in which each row halves its step when it stalls (Croce and Hein, 2020).

    Attributes:
        steps: The most that a row gets.
        loss: The paper's two are ``losses.log_odds`` and ``losses.logit_ratio``.
    """

    steps: int = 100
    loss: Loss = log_odds

    @cached_property
    def checkpoints(self) -> dict[int, int]:
        """The steps at which progress is judged, each with the length of its window."""
        windows, at, window = {}, 0, max(int(0.22 * self.steps), 1)
        while (at := at + window) < self.steps:
            windows[at] = window
            window = max(window - max(int(0.03 * self.steps), 1), int(0.06 * self.steps), 1)
        return windows

    def start(self, state: State) -> Tensor:
        """A random point, and a step of twice the radius."""
        point = state.previous = state.peak = state.peak_gradient = state.ball.sample(state.random)
        state.rises = torch.zeros_like(state.merit)
        state.size = state.rises + 2 * state.ball.radius
        state.last_loss = state.peak_loss = state.judged_loss = state.merit.clone()
        state.halved = torch.ones_like(state.merit, dtype=torch.bool)
        return point

    def objective(self, state: State, logits: Tensor, point: Tensor) -> Tensor:
        """The chosen loss."""
        return self.loss(logits, state.goal)

    def step(self, state: State) -> Tensor:
        """Three parts of steepest ascent, and one of the last move."""
        self._adapt(state)
        point, previous, state.previous = state.point, state.previous, state.point
        ahead = state.ball.ascend(point, state.gradient, state.size)
        return ahead.lerp_(2 * point - previous, 0.25) if state.index else ahead

    def _adapt(self, state: State) -> None:
        """Track the highest loss. At a checkpoint, stalled rows return to it with half the step."""
        if state.index:
            state.rises += state.loss > state.last_loss
        higher = state.loss > state.peak_loss
        state.peak = choose(higher, state.point, state.peak)
        state.peak_gradient = choose(higher, state.gradient, state.peak_gradient)
        state.last_loss, state.peak_loss = state.loss, state.loss.maximum(state.peak_loss)
        if window := self.checkpoints.get(state.index):
            stuck = ~state.halved & (state.peak_loss <= state.judged_loss)
            state.halved = stuck | (state.rises <= 0.75 * window)
            state.size = torch.where(state.halved, state.size / 2, state.size)
            state.point = choose(state.halved, state.peak, state.point)
            state.gradient = choose(state.halved, state.peak_gradient, state.gradient)
            state.rises, state.judged_loss = torch.zeros_like(state.rises), state.peak_loss
