"""Sharpness-aware minimisation."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from trueup.training.method import Method, Run


class SAM(Method):
    """Step with the gradient at the worst weights within ``radius`` (Foret et al., 2021)."""

    def __init__(self, radius: float = 0.05) -> None:
        super().__init__()
        self.radius = radius

    def after_backward(self, backward: Callable[[], Tensor], run: Run) -> None:
        """Climb, take the gradient there, and go back, with the running statistics as they were."""
        weights = [(p, p.grad) for p in run.networks.parameters() if p.grad is not None]
        saved = [
            (tensor, tensor.detach().clone())
            for tensor in (*(p for p, _ in weights), *run.networks.buffers())
        ]
        with torch.no_grad():
            scale = self.radius / (
                torch.nn.utils.get_total_norm([grad for _, grad in weights]) + 1e-12
            )
            for parameter, grad in weights:
                parameter.add_(grad * scale)
        backward()
        with torch.no_grad():
            for tensor, before in saved:
                tensor.copy_(before)
