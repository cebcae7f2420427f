"""Wrappers that let any attack see through broken or random gradients (Athalye et al., 2018)."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field, replace

import torch
from torch import Tensor, nn

from trueup.models.lending import class_logits
from trueup.numerics.ascent import Ball
from trueup.robustness.attacks.base import Attack
from trueup.robustness.bridges import Bridge
from trueup.robustness.diagnosis import best_bridge
from trueup.robustness.losses import Goal
from trueup.robustness.task import Task
from trueup.robustness.victim import Victim


@dataclass(frozen=True)
class Wrapper(Attack):
    """Runs an attack on another view of the model. Success is still judged on the real one."""

    attack: Attack

    @abstractmethod
    def view(self, victim: Victim) -> Victim:
        """The model as the attack should see it."""

    def prepare(self, victim: Victim, task: Task, seed: int) -> Attack:
        """Let the attack learn through the view."""
        return replace(self, attack=self.attack.prepare(self.view(victim), task, seed))

    def search(self, victim: Victim, goal: Goal, ball: Ball, random: torch.Generator) -> Tensor:
        """Let the attack search through the view."""
        return self.attack.search(self.view(victim), goal, ball, random)

    @property
    def core(self) -> Attack:
        """The attack inside."""
        return self.attack.core


@dataclass(frozen=True)
class EOT(Wrapper):
    """Expectation over transformation: average a random model's logits and gradients.

    Attributes:
        attack: Any attack.
        draws: Calls of the model per step.
    """

    _: KW_ONLY
    draws: int = 20

    def view(self, victim: Victim) -> Victim:
        """The model, averaged."""
        return replace(victim, draws=self.draws)


@dataclass(frozen=True)
class BPDA(Wrapper):
    """Run the real model forwards, and a differentiable approximation of it backwards.

    By default the steps in ``forward`` that cut the gradient are found and passed straight through.

    Attributes:
        attack: Any attack.
        stand_in: A network with the same classes, whose gradients are used instead.
        softness: Above 0, ReLUs have a sigmoid's slope in the backward pass; try 0.03.
        bridge: Which steps to pass through, if not the way that works best on a few rows.
    """

    _: KW_ONLY
    stand_in: nn.Module | None = None
    softness: float = 0.0
    bridge: Callable[[Tensor], Bridge] | None = field(default=None, repr=False)

    def prepare(self, victim: Victim, task: Task, seed: int) -> Attack:
        """Find the cuts."""
        if self.stand_in is not None or self.bridge:
            return super().prepare(victim, task, seed)
        bridge, _ = best_bridge(victim, task)
        return Wrapper.prepare(replace(self, bridge=bridge), victim, task, seed)

    def view(self, victim: Victim) -> Victim:
        """The model, with another backward pass."""
        if self.stand_in is not None:
            net = deepcopy(self.stand_in).eval()
            return replace(victim, stand_in=lambda x: class_logits(net(x.to(victim.dtype))))
        return replace(victim, bridge=self.bridge, softness=self.softness)
