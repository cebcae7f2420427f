"""Gradients from scores alone, by changing one coordinate at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from trueup.robustness.task import Task
from trueup.robustness.victim import Victim

MOST_VALUES = 1024  # in a row; beyond that a gradient costs more queries than it saves


def with_secants(victim: Victim, task: Task) -> Victim:
    """A view whose gradients are differences over half the radius, which also cross stairs."""
    secants: Callable[..., Tensor] = _Secants.apply
    return replace(victim, stand_in=lambda x: secants(x, victim, task))


class _Secants(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, victim: Victim, task: Task) -> Tensor:
        ctx.x, ctx.victim, ctx.task = x.detach(), victim, task
        ctx.logits = victim.logits(ctx.x)
        return ctx.logits.clone()

    @staticmethod
    def backward(ctx: Any, *weights: Tensor) -> tuple[Tensor | None, ...]:
        x, task = ctx.x, ctx.task
        step = (2 * torch.randint(2, x.shape[1:]) - 1).to(x) * task.eps / 2
        valid = (x + step >= task.low) & (x + step <= task.high)
        moved = torch.where(valid, x + step, x - step).clamp(task.low, task.high).flatten()
        flat, width = x.flatten(1), x[0].numel()
        rises = []
        for cells in torch.arange(x.numel(), device=x.device).split(task.batch_size):
            rows = cells // width
            trials = flat[rows].scatter_(1, cells[:, None] % width, moved[cells, None])
            change = ctx.victim.logits(trials.view(-1, *x.shape[1:])) - ctx.logits[rows]
            rises.append((change * weights[0][rows]).sum(dim=1))
        slopes = torch.cat(rises).to(x) / (moved - x.flatten())
        return slopes.nan_to_num_(0, 0, 0).view_as(x), None, None
