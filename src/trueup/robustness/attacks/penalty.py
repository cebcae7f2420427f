"""Attacks that trade distance against a loss, and search for the exchange rate: L-BFGS and C&W."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from trueup.numerics.ascent import Ball, choose, length, per_row
from trueup.robustness.attacks.base import State
from trueup.robustness.attacks.minimal import Minimal
from trueup.robustness.losses import Goal, log_odds, margin
from trueup.robustness.victim import Victim


def adam(state: State, learning_rate: float) -> Tensor:
    """The next point of Adam's ascent, with its moments kept in the state."""
    gradient, count = state.gradient, state.index + 1
    if state.index == 0:
        state.mean, state.square = torch.zeros_like(gradient), torch.zeros_like(gradient)
    state.mean.lerp_(gradient, 0.1)
    state.square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
    spread = (state.square / (1 - 0.999**count)).sqrt_().add_(1e-8)
    return state.point.addcdiv(state.mean, spread, value=learning_rate / (1 - 0.9**count))


@dataclass(frozen=True, kw_only=True)
class _Penalty(Minimal):
    """Maximise ``weight * loss - distance**2`` for each row.

    The weight grows tenfold each round until the row succeeds, and is then bisected.
    """

    norms = ("l2",)
    rounds: int = 9
    weight: float = 0.1

    def search(self, victim: Victim, goal: Goal, ball: Ball, random: torch.Generator) -> Tensor:
        """Run the loop once per round."""
        best = ball.centre.clone()
        merit = best.new_full((len(best),), -math.inf)
        weight, low, high = torch.full_like(merit, self.weight), torch.zeros_like(merit), -merit
        for _ in range(self.rounds):
            rows = (~self.finished(State(merit=merit, ball=ball))).nonzero()[:, 0]
            if not len(rows):
                break
            won = torch.zeros_like(rows, dtype=torch.bool)
            state = State(goal=goal[rows], ball=ball[rows], weight=weight[rows])
            state.observer = partial(self._note_wins, won)
            found, reached = self.run(victim, state)
            best[rows] = choose(reached > merit[rows], found, best[rows])
            merit[rows] = reached.maximum(merit[rows])
            high[rows[won]], low[rows[~won]] = weight[rows[won]], weight[rows[~won]]
            weight = (low * high).sqrt().where(low > 0, high / 10).where(high < math.inf, 10 * low)
        return best

    def _note_wins(self, won: Tensor, state: State) -> None:
        """Only late successes vouch for a weight: the first long steps may succeed with any."""
        if 2 * state.index >= self.steps:
            won[state.rows] |= state.lead > state.slack


@dataclass(frozen=True, kw_only=True)
class CarliniWagner(_Penalty):
    """Adam on a hinge of the margin plus the squared distance (Carlini and Wagner, 2017).

    The bounds are kept by projection. The paper's change of variables cannot move a pixel that
    lies on a bound, and needs both bounds to be finite.

    Attributes:
        steps: Per round. A round ends early for a row that has stopped improving.
        rounds: Of the search for the weight.
        weight: The first weight of the hinge.
        learning_rate: Adam's, as a share of the range of the inputs. It falls towards 0.
        confidence: The lead in logits that counts as a success.
    """

    steps: int = 200
    learning_rate: float = 0.02
    confidence: float = 0.0

    def start(self, state: State) -> Tensor:
        """The centre."""
        state.slack += self.confidence
        state.peak = state.judged = state.merit.clone()
        return state.ball.centre

    def objective(self, state: State, logits: Tensor, point: Tensor) -> Tensor:
        """The weighted hinge, less the squared distance."""
        hinge = margin(logits, state.goal).clamp_max(2 * state.slack)
        return state.weight * hinge - (point - state.ball.centre).flatten(1).square().sum(dim=1)

    def step(self, state: State) -> Tensor:
        """Adam."""
        ahead = adam(state, self.learning_rate * (1 - state.index / self.steps))
        return state.point.lerp(ahead, state.ball.scale)

    def finished(self, state: State) -> Tensor:
        """Also rows that have not succeeded and have gained nothing in a tenth of the steps."""
        finished = super().finished(state)
        if not hasattr(state, "loss"):
            return finished
        state.peak = state.loss.maximum(state.peak)
        if state.index % max(self.steps // 10, 10):
            return finished
        stalled, state.judged = state.peak <= state.judged + 1e-4 * state.peak.abs(), state.peak
        return finished | (stalled & (state.merit == -math.inf))


@dataclass(frozen=True, kw_only=True)
class LBFGS(_Penalty):
    """Box-constrained L-BFGS on cross-entropy plus the squared distance (Szegedy et al., 2014).

    Each row has its own curvature and line search. Every trial of the line search is a step.

    Attributes:
        steps: Per round.
        rounds: Of the search for the weight.
        weight: The first weight of the cross-entropy.
        memory: Pairs of moves and gradient changes to keep.
    """

    steps: int = 30
    rounds: int = 12
    memory: int = 5

    def start(self, state: State) -> Tensor:
        """The centre, with no curvature known but that of the distance."""
        flat = state.base = state.ball.centre.flatten(1)
        state.base_loss, state.base_gradient = state.merit.clone(), torch.zeros_like(flat)
        state.moves = flat.new_zeros(len(flat), self.memory, flat.shape[1])
        state.changes, state.size = state.moves.clone(), torch.ones_like(state.merit)
        return state.ball.centre

    def objective(self, state: State, logits: Tensor, point: Tensor) -> Tensor:
        """The weighted log-probability of success, less the squared distance."""
        success = torch.nn.functional.logsigmoid(log_odds(logits, state.goal) - 1)
        return state.weight * success - (point - state.ball.centre).flatten(1).square().sum(dim=1)

    def step(self, state: State) -> Tensor:
        """Accept the trial if it gained, else shorten the step from the last accepted point."""
        point, gained = state.point.flatten(1), state.loss > state.base_loss
        gradient = state.ball.unblocked(state.point, state.gradient).flatten(1)
        move, change = point - state.base, state.base_gradient - gradient
        curved = (move * change).sum(dim=1) > 1e-10
        for name, latest in ("moves", move), ("changes", change):
            kept = getattr(state, name)
            shifted = torch.cat([latest[:, None], kept[:, :-1]], dim=1)
            setattr(state, name, choose(gained & curved, shifted, kept))
        state.base = choose(gained, point, state.base)
        state.base_gradient = choose(gained, gradient, state.base_gradient)
        state.base_loss = state.loss.maximum(state.base_loss)
        state.size = torch.where(gained, (2 * state.size).clamp_max(1), state.size / 4)
        direction = _two_loops(state.base_gradient, state.moves, state.changes)
        direction *= state.base_gradient != 0  # coordinates held at a bound stay there
        return state.base.addcmul(state.size[:, None], direction).view_as(state.point)


def _two_loops(gradient: Tensor, moves: Tensor, changes: Tensor) -> Tensor:
    """The gradient times the inverse curvature, from pairs that are newest first or zero."""
    curvatures = (moves * changes).sum(dim=2)
    inverses = torch.where(curvatures > 0, 1 / curvatures, 0)
    pairs = list(zip(moves.unbind(1), changes.unbind(1), inverses.unbind(1), strict=True))
    direction, shares = gradient.clone(), []
    for move, change, inverse in pairs:
        shares.append(inverse * (move * direction).sum(dim=1))
        direction -= shares[-1][:, None] * change
    known = curvatures[:, 0] > 0
    direction *= per_row(
        (curvatures[:, 0] / length(changes[:, 0]) ** 2).where(known, 0.5), gradient
    )
    for (move, change, inverse), share in zip(pairs[::-1], shares[::-1], strict=True):
        direction += (share - inverse * (change * direction).sum(dim=1))[:, None] * move
    return direction
