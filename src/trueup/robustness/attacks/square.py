"""Search that needs only the model's scores."""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from trueup.numerics.ascent import Ball, LinfBall, choose, length, per_row, unit
from trueup.robustness.attacks.base import Iterative, State
from trueup.robustness.victim import Victim

_HALVINGS = 0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8  # the shares of the steps at which
_FEW = 100  # values in a row up to which the inside of the cube is searched too


@dataclass(frozen=True, kw_only=True)
class Square(Iterative):
    """Change a random window; keep that unless the margin suffers (Andriushchenko et al., 2020).

    In an image, shaped ``(channels, height, width)`` or ``(height, width)``, the window is a
    square. In a vector it is a random set of coordinates. All rows try the same windows, so no
    row's outcome depends on its batch.

    Attributes:
        steps: The most queries that a row gets.
        share: Of the input that the first windows cover. It halves nine times.
    """

    steps: int = 5000
    share: float = 0.8

    def start(self, state: State) -> Tensor:
        """Vertical stripes at the edge of the ball, unless the state brings a point."""
        state.held_lead = state.merit.clone()
        if hasattr(state, "point"):
            state.held = state.point
        else:
            centre = state.ball.centre
            shape = list(centre.shape[1:])
            if centre.ndim > 2:
                shape[-2] = 1
            stripes = _signs(shape, state).expand_as(centre)
            state.held = state.ball.ascend(centre, stripes, state.ball.radius)
        return state.held

    def measure(self, victim: Victim, state: State) -> None:
        """Ask for the scores alone."""
        state.logits = victim.logits(state.point)

    def step(self, state: State) -> Tensor:
        """Keep the last trial if it was no worse, which crosses plateaus, and make another."""
        state.held = choose(state.lead >= state.held_lead, state.point, state.held)
        state.held_lead = state.lead.maximum(state.held_lead)
        if isinstance(state.ball, LinfBall):
            return self._to_corner(state, *state.ball.corners)
        return self._along_sphere(state)

    def project(self, state: State, point: Tensor) -> Tensor:
        """Corners need no projection."""
        return point if isinstance(state.ball, LinfBall) else state.ball.project(point)

    def _to_corner(self, state: State, lower: Tensor, upper: Tensor) -> Tensor:
        window, shape = self._window(state)
        trial, lower, upper = state.held.clone(), lower[window], upper[window]
        if trial[0].numel() <= _FEW and state.index % 3 == 2:  # a tree's worst may be no corner
            trial[window] = lower.lerp(upper, torch.rand(shape, generator=state.random).to(trial))
            return trial
        share = (_signs(shape, state) + 1) / 2
        values = lower.lerp(upper, share)
        same = (values == trial[window]).flatten(1).all(dim=1)
        trial[window] = choose(same, upper.lerp(lower, share), values)
        return trial

    def _along_sphere(self, state: State) -> Tensor:
        """Shrink the whole move a little, and spend what that frees on a bump in the window."""
        ball, (window, shape) = state.ball, self._window(state)
        move, signs = state.held - ball.centre, _signs(shape, state)
        if move.ndim > 2:
            signs = signs * _peak(*move[window].shape[-2:]).to(move)
        ahead, behind = (_room(ball, window, side) for side in (signs, -signs))
        bump = choose(length(ahead) < 0.3 * length(behind), behind, ahead)
        bump = unit(unit(move[window]).add_(unit(bump), alpha=1.001))
        move[window] = 0
        move *= 1 - 0.3 * (1 - state.index / self.steps) * torch.rand((), generator=state.random)
        spare = (ball.radius**2 - length(move) ** 2).clamp_min(0).sqrt()
        move[window] = bump * per_row(spare, bump)
        return move.add_(ball.centre)

    def _window(self, state: State) -> tuple[tuple[Any, ...], list[int]]:
        """An index into the batch, and the shape of the signs to put there."""
        shape = state.held.shape[1:]
        share = self.share / 2 ** bisect_left(_HALVINGS, state.index / self.steps)
        if len(shape) == 1:
            most = max(round(share * shape[0]), min(3, shape[0]))
            count = 1 + int(torch.randint(most, (), generator=state.random))
            return (..., torch.randperm(shape[0], generator=state.random)[:count]), [count]
        side = max(round(math.sqrt(share * shape[-2] * shape[-1])), 1)
        places = torch.rand(2, generator=state.random).tolist()
        starts = [int(p * max(n - side + 1, 1)) for p, n in zip(places, shape[-2:], strict=True)]
        return (..., *(slice(start, start + side) for start in starts)), [*shape[:-2], 1, 1]


def _signs(shape: list[int], state: State) -> Tensor:
    return (2 * torch.randint(2, shape, generator=state.random) - 1).to(state.ball.centre)


def _room(ball: Ball, window: tuple[Any, ...], bump: Tensor) -> Tensor:
    """A bump in the window, weighted by how far the bounds let each value move that way."""
    centre = ball.centre[window]
    low, high = (side.expand_as(ball.centre)[window] for side in (ball.low, ball.high))
    return (torch.where(bump > 0, high, low) - centre).abs_().clamp_max_(ball.radius).mul_(bump)


@cache
def _peak(height: int, width: int) -> Tensor:
    """Weights that fall from the middle of a window to its edge."""
    down, across = (torch.linspace(-1, 1, n + 2)[1:-1] for n in (height, width))
    return torch.exp(-15 * (down[:, None] ** 2 + across**2))
