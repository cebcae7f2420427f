"""A better backward pass through common layers. The forward pass is left as it is.

A ReLU's gradient says nothing of a unit that is about to switch on, and training against weak
attacks hides a network's flaws behind such units. A sigmoid in place of that step sees them coming.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from trueup.numerics.ascent import per_row

_THIN = 3  # input channels up to which a convolution's own backward pass is slow on a CPU
_RELUS = {functional.relu, torch.relu, Tensor.relu}
_RELUS_IN_PLACE = {torch.relu_, Tensor.relu_}


class BetterBackward(TorchFunctionMode):
    """Swap in the backward passes below for the calls that a network makes.

    Args:
        softness: The width of the sigmoid, as a share of the row's largest activation in that
            layer. With 0, gradients are exact.
    """

    def __init__(self, softness: float) -> None:
        super().__init__()
        self.softness = softness

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.conv2d and not kwargs and _is_thin(*args):
            return _ThinConvolution.apply(*args)
        softened = self.softness and args and (func in _RELUS or func in _RELUS_IN_PLACE)
        if softened and args[0].requires_grad and args[0].ndim > 1:
            in_place = func in _RELUS_IN_PLACE or kwargs.get("inplace", False)
            return _SoftRelu.apply(args[0], self.softness, in_place)
        return func(*args, **kwargs)


def _is_thin(x: Tensor, weight: Tensor, *settings: Any) -> bool:
    if len(settings) != 5 or isinstance(settings[2], str) or settings[4] != 1:
        return False
    fixed = not weight.requires_grad and not getattr(settings[0], "requires_grad", False)
    return fixed and x.requires_grad and x.is_cpu and x.ndim == 4 and x.shape[1] <= _THIN


class _ThinConvolution(torch.autograd.Function):
    """An image's first convolution, whose exact gradient a matrix product gives in less time."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, *settings: Any) -> Tensor:
        _, stride, padding, dilation, _ = settings
        ctx.kernels = weight.flatten(1).T
        ctx.geometry = x.shape[2:], weight.shape[2:], dilation, padding, stride
        return torch.conv2d(x, weight, *settings)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        columns = ctx.kernels.to(gradients[0].dtype) @ gradients[0].flatten(2)
        return functional.fold(columns, *ctx.geometry), *[None] * 6


class _SoftRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, softness: float, in_place: bool) -> Tensor:
        width = x.amax(dim=tuple(range(1, x.ndim))).abs_().mul_(softness).add_(1e-20)
        ctx.gate = (x / per_row(width, x)).sigmoid_()
        if in_place:
            ctx.mark_dirty(x)
        return x.relu_() if in_place else x.relu()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return gradients[0] * ctx.gate, None, None
