"""The gradient attack that :func:`trueup.robustness.evaluate` spends its budget on."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from trueup.robustness.attacks.base import Iterative, State
from trueup.robustness.victim import Victim


@dataclass(frozen=True, kw_only=True)
class Climb(Iterative):
    """Steepest ascent of the margin on a model that starts blurred and comes into focus.

    The step, the softness of the ReLUs and the blur between rival classes all fall together. If
    the state has ``rival``, each row climbs against that class alone.

    Attributes:
        step_size: The first, as a share of the radius.
        softness: The first; see :class:`trueup.robustness.backward.BetterBackward`.
        blur: The first temperature of the maximum over rivals, as a share of the logits' spread.
    """

    aims = False
    step_size: float = 1.5
    softness: float = 0.1
    blur: float = 0.2

    def start(self, state: State) -> Tensor:
        """The state's point, or the centre."""
        return getattr(state, "point", state.ball.centre)

    def measure(self, victim: Victim, state: State) -> None:
        """Take the gradient at this step's softness."""
        left = 1 - state.index / max(self.steps - 1, 1)
        super().measure(replace(victim, softness=self.softness * left**4), state)

    def objective(self, state: State, logits: Tensor, point: Tensor) -> Tensor:
        """The lead of the rival, or of a weighted mean of all of them."""
        own, scores = state.goal.classes[:, None], logits.detach()
        if hasattr(state, "rival"):
            weights = torch.zeros_like(scores).scatter_(1, state.rival[:, None], 1)
        else:
            blur = self.blur * (1 - state.index / max(self.steps - 1, 1)) + 1e-3
            spread = scores.std(dim=1, keepdim=True).mul_(blur).add_(1e-20)
            weights = (scores / spread).scatter_(1, own, -torch.inf).softmax(dim=1)
        return (logits * weights.scatter_(1, own, -1)).sum(dim=1)

    def step(self, state: State) -> Tensor:
        """Steepest ascent."""
        share = self.step_size * (0.03 + 0.97 * (1 - state.index / self.steps) ** 2)
        return state.ball.stride(state.point, state.gradient, share * state.ball.radius)
