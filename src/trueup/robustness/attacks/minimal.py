"""Attacks that walk to the nearest decision boundary: DeepFool and FMN."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from trueup.numerics.ascent import Ball, choose, cosine
from trueup.robustness.attacks.base import Iterative, State
from trueup.robustness.losses import Goal, margin
from trueup.robustness.victim import Victim

_TINY = 1e-20


@dataclass(frozen=True, kw_only=True)
class Minimal(Iterative):
    """An attack that keeps the nearest success, and stops early only inside a given budget."""

    budget = "optional"

    def merit(self, state: State, x: Tensor) -> Tensor:
        """Minus the distance, where the attack succeeds."""
        return torch.where(state.lead > state.slack, -state.ball.distance(x), -math.inf)

    def finished(self, state: State) -> Tensor:
        """Rows that have succeeded within ``eps``, or without a change."""
        return -state.merit <= (state.ball.radius if state.ball.radius < math.inf else 0)

    def project(self, state: State, point: Tensor) -> Tensor:
        """Only the bounds hold on the way."""
        return state.ball.clip(point)


@dataclass(frozen=True, kw_only=True)
class DeepFool(Minimal):
    """Step onto the nearest boundary of the linearised model (Moosavi-Dezfooli et al., 2016).

    Attributes:
        steps: The most that a row gets. The first tenth go half way, to follow a curved boundary.
        candidates: How many of the highest classes to consider, counting the row's own.
        overshoot: How far past the boundary to go, as a share of the step.
        bisections: Of the line back to the row, which take off most of what was overshot.
    """

    aims = False
    steps: int = 50
    candidates: int = 10
    overshoot: float = 0.02
    bisections: int = 5

    def search(self, victim: Victim, goal: Goal, ball: Ball, random: torch.Generator) -> Tensor:
        """Cross the boundary, then come back towards it."""
        far, near = super().search(victim, goal, ball, random), ball.centre
        for _ in range(self.bisections):
            middle = near.lerp(far, 0.7)  # the boundary is seldom far from where the walk ended
            across = margin(victim.logits(middle), goal) > victim.slack
            far, near = choose(across, middle, far), choose(across, near, middle)
        return far

    def objective(self, state: State, logits: Tensor, point: Tensor) -> Tensor:
        """The lead of each candidate class."""
        own, others = state.goal.split(logits)
        if not hasattr(state, "rivals"):
            state.rivals = others.topk(max(min(self.candidates, logits.shape[1]) - 1, 1)).indices
        return logits.gather(1, state.rivals) - own[:, None]

    def step(self, state: State) -> Tensor:
        """The shortest of the moves that close a gap."""
        ball, point = state.ball, state.point
        slopes = [ball.slope(point, gradient) for gradient in state.gradient.unbind(dim=1)]
        sizes = (2 * state.slack - state.loss) / torch.stack(slopes, dim=1).clamp_min(_TINY)
        size, nearest = sizes.min(dim=1)
        gradient = state.gradient[torch.arange(len(point)), nearest]
        share = 0.5 if state.index < self.steps // 10 else 1 + self.overshoot
        return ball.stride(point, ball.unblocked(point, gradient), share * size)

    def finished(self, state: State) -> Tensor:
        """The first success ends a row."""
        return state.merit > -math.inf


@dataclass(frozen=True, kw_only=True)
class FMN(Minimal):
    """Fast minimum norm: PGD in a ball that shrinks on success (Pintor et al., 2021).

    Its ``distance`` per row gives accuracy against radius in one run.

    Attributes:
        steps: The most that a row gets.
        step_size: The first step, as a share of the row's own radius. It falls to a hundredth.
        shrink: The first relative change of the radius. It falls to 0.001.
    """

    steps: int = 100
    step_size: float = 1.0
    shrink: float = 0.05

    def start(self, state: State) -> Tensor:
        """The centre, with no radius yet."""
        state.radius = torch.zeros_like(state.merit)
        return state.ball.centre

    def step(self, state: State) -> Tensor:
        """Resize each row's ball, and step along the gradient."""
        ball, point, progress = state.ball, state.point, state.index / self.steps
        change = cosine(self.shrink, 0.001, progress)
        gap = (2 * state.slack - state.lead) / ball.slope(point, state.gradient).clamp_min(_TINY)
        reach = ball.distance(point)
        reach += (1 + change) * gap.where(reach == 0, gap.minimum(reach))  # at most double it
        grown = torch.where(state.merit > -math.inf, state.radius * (1 + change), reach)
        shrunk = (state.radius * (1 - change)).minimum(-state.merit)
        state.radius = torch.where(state.lead > state.slack, shrunk, grown).minimum(ball.span)
        size = state.radius * self.step_size * cosine(1, 0.01, progress)
        return ball.stride(point, state.gradient, size)

    def project(self, state: State, point: Tensor) -> Tensor:
        """Into the row's own ball."""
        return replace(state.ball, radius=state.radius).project(point)
