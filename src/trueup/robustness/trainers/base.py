"""What adversarial trainers share: the threat, its warm-up, and the attack on each batch."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from trueup.errors import InputError
from trueup.models.lending import held_still
from trueup.numerics.ascent import Ball, Bounds, LinfBall, cosine, unit
from trueup.robustness.attacks.base import Iterative, State
from trueup.robustness.losses import Goal, log_odds
from trueup.robustness.task import checked_radius, checked_task
from trueup.robustness.victim import Victim
from trueup.training import Batch, Method, Run

Objective = Callable[[Tensor], Tensor]
"""From a batch's logits to the loss that the attack climbs on each row."""

_STEP_SIZES = (1.0, 0.25)


@dataclass(frozen=True, kw_only=True)
class WorstCase(Iterative):
    """PGD that goes on after a row has broken, since training wants the highest loss.

    Attributes:
        climb: The objective.
        sizes: Of the first and the last step, as shares of the radius.
        softness: Lets early steps see the ReLUs that are about to switch on.
    """

    climb: Objective
    sizes: tuple[float, float]
    softness: float = 0.0

    def start(self, state: State) -> Tensor:
        """Unlike an attack's, a different random point for every row."""
        ball = state.ball
        if isinstance(ball, LinfBall):
            move = torch.empty_like(ball.centre).uniform_(-1, 1)
        else:
            move = unit(torch.randn_like(ball.centre))
        return ball.project(ball.centre + ball.radius * move)

    def measure(self, victim: Victim, state: State) -> None:
        """Take the gradient at this step's softness."""
        left = 1 - state.index / self.steps
        super().measure(replace(victim, softness=self.softness * left**2), state)

    def objective(self, state: State, logits: Tensor, point: Tensor) -> Tensor:
        """The given one."""
        return self.climb(logits)

    def step(self, state: State) -> Tensor:
        """Steepest ascent."""
        share = cosine(*self.sizes, state.index / max(self.steps - 1, 1))
        return state.ball.stride(state.point, state.gradient, share * state.ball.radius)

    def finished(self, state: State) -> Tensor:
        """All rows at once, when only the last step is left."""
        return torch.full_like(state.rows, state.index == self.steps - 1, dtype=torch.bool)

    def search(self, victim: Victim, goal: Goal, ball: Ball, random: torch.Generator) -> Tensor:
        """Leave the loop a step early, since the last point need not be judged."""
        state = State(goal=goal, ball=ball, random=random)
        self.run(victim, state)
        return self.project(state, self.step(state))


class _Networks(nn.Module):
    """The mean logits of a run's networks."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._logits = run.logits

    def forward(self, inputs: Tensor) -> Tensor:
        return self._logits(inputs).mean(dim=0)


class Attacker(Method):
    """A method that attacks the network as it trains.

    Args:
        eps: The radius, in the units of the inputs.
        norm: ``"linf"`` or ``"l2"``.
        bounds: The valid range of the inputs, as for :func:`trueup.robustness.evaluate`.
        steps: Of the attack on each batch.
        step_size: As a share of the radius. By default it falls from 1 to a quarter, so that a
            few steps both cross the ball and settle.
        warm_up: The share of training over which the radius grows from 0. A network that meets a
            large radius at once may never get past predicting one class.
    """

    def __init__(
        self,
        eps: float,
        *,
        norm: str = "linf",
        bounds: Bounds = (0, 1),
        steps: int = 5,
        step_size: float | None = None,
        warm_up: float = 0.2,
    ) -> None:
        super().__init__()
        if steps < 1 or not 0 <= warm_up <= 1:
            raise InputError("steps must be at least 1, and warm_up from 0 to 1.")
        self.eps, self.norm, self.bounds = checked_radius(eps, "eps"), norm, bounds
        self.steps, self.step_size, self.warm_up = steps, step_size, warm_up

    def setup(self, run: Run) -> None:
        """Check the threat against the first rows."""
        inputs, labels, _ = next(run.rows.in_order())
        if not (isinstance(inputs, Tensor) and inputs.is_floating_point()):
            raise InputError(
                "Adversarial training needs inputs that are one tensor of floats. Scale 8-bit "
                "images to [0, 1]; for text, train a head on its embeddings."
            )
        threat: dict[str, Any] = {"eps": self.eps, "norm": self.norm, "bounds": self.bounds}
        self._task = checked_task(inputs, labels, batch_size=256, device=inputs.device, **threat)

    def radius(self, run: Run) -> float:
        """The radius now, which rises along half a cosine."""
        grown = min(run.progress / self.warm_up, 1) if self.warm_up else 1
        return self.eps * (1 - math.cos(math.pi * grown)) / 2

    def attack(self, batch: Batch, run: Run, climb: Objective | None = None) -> Tensor:
        """Maximise an objective within the present radius; by default the labels' loss."""
        sizes = _STEP_SIZES if self.step_size is None else (self.step_size, self.step_size)
        attack = WorstCase(steps=self.steps, climb=climb or label_loss(batch), sizes=sizes)
        return self.launch(attack, batch, run, self.radius(run))

    def launch(self, attack: WorstCase, batch: Batch, run: Run, radius: float) -> Tensor:
        """Run an attack on a batch, with the networks in eval mode."""
        if not radius:
            return batch.inputs
        ball = self._task.kind(batch.inputs, radius, self._task.low, self._task.high)
        with held_still(run.networks):
            victim = Victim(_Networks(run), batch.inputs.dtype)
            return attack.search(victim, Goal(batch.labels), ball, torch.default_generator)


def label_loss(batch: Batch) -> Objective:
    """Cross-entropy's direction for the batch's labels, blended if its inputs were."""
    own = Goal(batch.labels)
    if batch.partner is None:
        return lambda logits: log_odds(logits, own)
    other = Goal(batch.labels[batch.partner])
    return lambda logits: log_odds(logits, other).lerp(log_odds(logits, own), batch.share)


def divergence(clean: Tensor, attacked: Tensor) -> Tensor:
    """``KL(softmax(clean) || softmax(attacked))`` of each row."""
    log_probs = clean.log_softmax(dim=-1)
    return (log_probs.exp() * (log_probs - attacked.log_softmax(dim=-1))).sum(dim=-1)
