"""Attack a model through a substitute that was trained on its predictions."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from trueup.models.networks import mlp
from trueup.numerics.ascent import Ball, LinfBall
from trueup.robustness.attacks.base import Attack, generator
from trueup.robustness.attacks.bounded import PGD
from trueup.robustness.losses import Goal, log_odds
from trueup.robustness.task import Task
from trueup.robustness.victim import Victim


@dataclass(frozen=True, kw_only=True)
class Transfer(Attack):
    """Train a substitute on the model's hard labels, and attack that (Papernot et al., 2017).

    Each round doubles the substitute's data by a step towards its own decision boundaries.
    ``forward_passes`` counts the queries to the model.

    Attributes:
        substitute: The network to train a copy of; by default a small perceptron.
        trained: Whether ``substitute`` is ready to be attacked as it is.
        attack: What to run on the substitute.
        starts: How many of the rows seed the substitute's data.
        rounds: Of labelling and training.
        epochs: Per round.
        step_size: Of the new points, as a share of the range of the inputs.
    """

    substitute: nn.Module | None = None
    trained: bool = False
    attack: Attack = field(default_factory=PGD)
    starts: int = 150
    rounds: int = 6
    epochs: int = 10
    step_size: float = 0.1

    def prepare(self, victim: Victim, task: Task, seed: int) -> Attack:
        """Train the substitute."""
        x = task.inputs(torch.randperm(len(task), generator=generator(seed))[: self.starts])
        net = self.substitute
        if net is None:
            net = nn.Sequential(nn.Flatten(), mlp(x[0].numel(), victim.classes))
        net = deepcopy(net).to(x)
        if not self.trained or self.substitute is None:
            self._imitate(net.requires_grad_(), victim, task, x, seed)
        return replace(self, substitute=net.eval().requires_grad_(False), trained=True)

    def search(self, victim: Victim, goal: Goal, ball: Ball, random: torch.Generator) -> Tensor:
        """Attack the substitute to the last step, since a bare success there seldom transfers."""
        assert self.substitute is not None
        slack = torch.inf if self.attack.core.budget == "required" else victim.slack
        stand_in = Victim(self.substitute, ball.centre.dtype, classes=victim.classes, slack=slack)
        return self.attack.search(stand_in, goal, ball, random)

    def _imitate(self, net: nn.Module, victim: Victim, task: Task, x: Tensor, seed: int) -> None:
        from trueup.training import train  # takes seconds to import

        stand_in = Victim(net, x.dtype)
        y = torch.cat([victim.predict(part) for part in x.split(task.batch_size)])
        for index in range(self.rounds):
            if index:
                net.eval()
                for part, labels in zip(*(v.split(task.batch_size) for v in (x, y)), strict=True):
                    ball = LinfBall(part, torch.inf, task.low, task.high)
                    gradient = stand_in.loss_gradient(part, log_odds, Goal(labels))
                    new = ball.ascend(part, gradient, self.step_size * ball.scale)
                    x, y = torch.cat([x, new]), torch.cat([y, victim.predict(new)])
            train(net, (x, y), epochs=self.epochs, batch_size=64, device=x.device.type, seed=seed)
