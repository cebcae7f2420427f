"""An attack that moves pixels and does not change their values."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from trueup.errors import InputError
from trueup.robustness.attacks.base import Iterative, State
from trueup.robustness.attacks.penalty import adam
from trueup.robustness.losses import margin


def require_images(x: Tensor, attack: str) -> None:
    """Raise unless ``x`` is a batch of images."""
    if x.ndim != 4 or min(x.shape[2:]) < 2:
        raise InputError(
            f"{attack} needs images of shape (rows, channels, height, width), not {tuple(x.shape)}."
        )


def warp(images: Tensor, flow: Tensor) -> Tensor:
    """Sample each image at ``p + flow[p]``, bilinearly.

    Args:
        images: Shape ``(rows, channels, height, width)``.
        flow: Shape ``(rows, height, width, 2)``, in pixels: first across, then down.
    """
    height, width = images.shape[2:]
    axes = torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy")
    places = torch.stack(axes, dim=2).to(flow) + flow
    grid = places * flow.new_tensor([2 / (width - 1), 2 / (height - 1)]) - 1
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=True)


def roughness(flow: Tensor) -> Tensor:
    """The summed difference between each pixel's flow and that of its four neighbours."""
    steps = ((flow.diff(dim=axis).square().sum(dim=3) + 1e-8).sqrt() for axis in (1, 2))
    return 2 * torch.stack([step.sum(dim=(1, 2)) for step in steps]).sum(dim=0)


@dataclass(frozen=True, kw_only=True)
class Flow(Iterative):
    """Find a smooth optical flow that changes the class (stAdv; Xiao et al., 2018).

    No norm bounds the change, so it takes no ``eps``. The smoothest success is returned.

    Attributes:
        steps: Of Adam.
        smoothness: The weight of the flow's :func:`roughness` against the margin.
        reach: The most pixels that anything moves, across or down.
        learning_rate: In pixels.
    """

    budget = "none"
    norms = ("l2", "linf")
    steps: int = 200
    smoothness: float = 0.005
    reach: float = 2.0
    learning_rate: float = 0.05

    def start(self, state: State) -> Tensor:
        """No flow."""
        images = state.ball.centre
        require_images(images, "Flow")
        return images.new_zeros(len(images), *images.shape[2:], 2)

    def render(self, state: State, point: Tensor) -> Tensor:
        """The warped image."""
        return state.ball.clip(warp(state.ball.centre, point))

    def objective(self, state: State, logits: Tensor, point: Tensor) -> Tensor:
        """The hinge of the margin, less the roughness."""
        hinge = margin(logits, state.goal).clamp_max(2 * state.slack)
        return hinge - self.smoothness * roughness(point)

    def step(self, state: State) -> Tensor:
        """Adam."""
        return adam(state, self.learning_rate)

    def project(self, state: State, point: Tensor) -> Tensor:
        """Limit the flow."""
        return point.clamp(-self.reach, self.reach)

    def merit(self, state: State, x: Tensor) -> Tensor:
        """Any success beats any failure, and a smoother success a rougher one."""
        won = state.lead > state.slack
        return torch.where(won, 1 / (1 + roughness(state.point)), state.lead - state.slack)

    def finished(self, state: State) -> Tensor:
        """Rows that needed no flow."""
        return (state.merit > 0) & (state.index == 0)
