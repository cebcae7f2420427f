"""One patch that changes the class of any image that it is stuck on."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from trueup.errors import InputError
from trueup.numerics.ascent import Ball, LinfBall, cosine, per_row
from trueup.robustness.attacks.base import Attack, Network, generator
from trueup.robustness.attacks.flow import require_images
from trueup.robustness.losses import Goal, log_odds
from trueup.robustness.task import Task
from trueup.robustness.victim import Victim


@dataclass(frozen=True, kw_only=True)
class Patch(Attack):
    """A square patch trained over random places, turns, sizes and lighting (Brown et al., 2017).

    Calling it trains on the rows given and then sticks the patch on each, at a fresh place. To
    score it on other images, ``fit`` it first. It takes no ``eps``.

    Attributes:
        area: The share of the image that it covers.
        steps: Batches to train on.
        rotation: The most degrees that it turns, either way.
        scaling: The most that its side grows or shrinks, as a share.
        lighting: The most that it brightens or darkens, as a share of the range.
        place: Where it goes, across and down from 0 to 1; by default anywhere.
        pattern: The trained patch, in [0, 1] with shape ``(channels, side, side)``.
    """

    budget = "none"
    norms = ("l2", "linf")
    area: float = 0.1
    steps: int = 300
    rotation: float = 20.0
    scaling: float = 0.1
    lighting: float = 0.1
    place: tuple[float, float] | None = None
    pattern: Tensor | None = field(default=None, repr=False, compare=False)

    def prepare(self, victim: Victim, task: Task, seed: int) -> Attack:
        """Train the pattern, unless there is one."""
        sample, random = task.ball(slice(1)), generator(seed)
        require_images(sample.centre, "Patch")
        if not (sample.span.isfinite() and 0 < self.area <= 1 and self.scaling < 1):
            raise InputError("Patch needs finite bounds, an area in (0, 1] and scaling below 1.")
        if self.pattern is not None:
            return self
        _, channels, height, width = sample.centre.shape
        side = min(max(round(math.sqrt(self.area * height * width)), 1), height, width)
        pattern = sample.centre.new_full((1, channels, side, side), 0.5)
        colours = LinfBall(pattern, 0.5, pattern.new_zeros(()), pattern.new_ones(()))
        velocity = torch.zeros_like(pattern)
        for index in range(self.steps):
            rows = torch.randint(len(task), (min(task.batch_size, 64),), generator=random)
            objective = partial(self._objective, task.ball(rows), task.goal[rows], random)
            velocity.lerp_(victim.gradient(pattern, objective)[2], 0.2)
            pattern = colours.ascend(pattern, velocity, cosine(0.2, 0.005, index / self.steps))
        return replace(self, pattern=pattern[0])

    def search(self, victim: Victim, goal: Goal, ball: Ball, random: torch.Generator) -> Tensor:
        """Stick the pattern on."""
        assert self.pattern is not None
        fresh = torch.default_generator  # ``random`` starts anew for every batch
        return self._stick(self.pattern[None].to(ball.centre), ball, fresh)

    def _objective(
        self, ball: Ball, goal: Goal, random: torch.Generator, pattern: Tensor, model: Network
    ) -> tuple[Tensor, Tensor]:
        logits = model(self._stick(pattern, ball, random))
        return logits, functional.logsigmoid(log_odds(logits, goal))

    def _stick(self, pattern: Tensor, ball: Ball, random: torch.Generator) -> Tensor:
        images, side = ball.centre, pattern.shape[-1]
        rows, _, height, width = images.shape
        draws = 2 * torch.rand(5, rows, generator=random).to(images) - 1
        angle, half = (
            draws[0] * math.radians(self.rotation),
            side / 2 * (1 + self.scaling * draws[1]),
        )
        place = draws[3:].T if self.place is None else 2 * images.new_tensor([self.place]) - 1
        extent = images.new_tensor([width / 2, height / 2])
        middle = place * (extent - half[:, None]).clamp_min(0)
        # From the image's coordinates, which run from -1 to 1, to the patch's.
        turn = torch.stack([angle.cos(), angle.sin(), -angle.sin(), angle.cos()], dim=1)
        turn = (turn / half[:, None]).view(rows, 2, 2)
        mapping = torch.cat([turn * extent, -turn @ middle[:, :, None]], dim=2)
        grid = functional.affine_grid(mapping, list(images.shape), align_corners=False)
        lit = (pattern + per_row(self.lighting * draws[2], images)).clamp(0, 1)
        colours = functional.grid_sample(lit, grid, padding_mode="border", align_corners=False)
        covered = (grid.abs() < 1).all(dim=3)[:, None]
        return torch.where(covered, ball.low + colours * (ball.high - ball.low), images)
