"""A verdict on a network's robustness."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from trueup.robustness.result import Evaluation


def evaluate(
    net: nn.Module,
    x: Any,
    y: Any,
    *,
    eps: float,
    norm: str = "linf",
    bounds: tuple[Any, Any] | None = (0, 1),
    radii: Sequence[float] = (),
    batch_size: int = 256,
    seed: int = 0,
) -> Evaluation:
    """Search for a misclassified input within ``eps`` of each row."""
    inputs, labels = torch.as_tensor(x).float(), torch.as_tensor(y).long()
    worst, radius = inputs.clone(), torch.full((len(inputs),), torch.inf, dtype=torch.float64)
    low, high = map(torch.as_tensor, bounds or (-torch.inf, torch.inf))
    shape = (-1, *[1] * (inputs.ndim - 1))
    before = net(inputs).argmax(1)
    radius[before != labels] = 0
    steps = 10
    for size in sorted({eps, *radii}):
        point = inputs.clone()
        for _ in range(steps):
            loss = nn.functional.cross_entropy(net(point.requires_grad_()), labels)
            slope = torch.autograd.grad(loss, point)[0] if loss.requires_grad else 0 * inputs
            if norm == "linf":
                move = (point.detach() - inputs + size / 4 * slope.sign()).clamp(-size, size)
            else:
                slope = slope / slope.flatten(1).norm(dim=1).clamp_min(1e-30).view(shape)
                move = (point.detach() - inputs + size / 4 * slope).renorm(2, 0, size)
            point = (inputs + move).clamp(low, high)
        standing = radius.isinf()
        worst[standing] = point[standing]
        radius[standing & (net(point).argmax(1) != labels)] = size
    fields = radius.isinf(), worst, before == labels, before, net(worst).argmax(1), radius
    a, b, c, d, e, f = fields if torch.is_tensor(x) else [field.numpy() for field in fields]
    passes = len(inputs) * steps * len({eps, *radii})
    return Evaluation(a, b, c, d, e, f, passes, passes)
