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
from trueup.robustness.bridges import straight_through

_THIN = 3  # input channels up to which a convolution's own backward pass is slow on a CPU
_RELUS = {functional.relu, torch.relu, Tensor.relu, torch.relu_, Tensor.relu_}
_CURVES = {functional.silu, functional.gelu, functional.elu, functional.softplus, functional.mish}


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
            return _thin_convolution(*args)
        x = args[0] if self.softness and args else None
        if not (isinstance(x, Tensor) and x.requires_grad and x.ndim > 1):
            return func(*args, **kwargs)
        in_place = kwargs.get("inplace") or func in (torch.relu_, Tensor.relu_)
        if func in _RELUS or func is functional.leaky_relu:
            return _soft_relu(x, self.softness, kwargs.get("negative_slope", 0), in_place)
        if func in _CURVES:  # these bend over a width of about 1, so stretch that
            stretch = 1 + _width(x, self.softness)
            kwargs = {k: v for k, v in kwargs.items() if k != "inplace"}
            stand_in = func(x / stretch, *args[1:], **kwargs) * stretch
            result = straight_through(func(x.detach(), *args[1:], **kwargs), stand_in)
            return x.copy_(result) if in_place else result
        if func is functional.max_pool2d and _halves(*args, **kwargs):
            return _soft_max_pool(x, 0.4 * self.softness)
        return func(*args, **kwargs)


def _is_thin(x: Tensor, weight: Tensor, *settings: Any) -> bool:
    if len(settings) != 5 or isinstance(settings[2], str) or settings[4] != 1:
        return False
    fixed = not weight.requires_grad and not getattr(settings[0], "requires_grad", False)
    return fixed and x.requires_grad and x.is_cpu and x.ndim == 4 and x.shape[1] <= _THIN


def _halves(x: Tensor, kernel_size: Any, stride: Any = None, *others: Any, **named: Any) -> bool:
    """Whether a pooling is the usual one: over 2 by 2 tiles that cover an image exactly."""
    plain = not others and not named.get("padding") and named.get("dilation", 1) == 1
    tiles = all(size in (2, (2, 2)) for size in (kernel_size, stride or kernel_size))
    whole = x.ndim == 4 and x.shape[2] % 2 == x.shape[3] % 2 == 0
    return plain and tiles and whole


def _width(x: Tensor, softness: float) -> Tensor:
    largest = x.detach().amax(dim=tuple(range(1, x.ndim)))
    return per_row(largest.abs_().mul_(softness).add_(1e-20), x)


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
    def forward(ctx: Any, x: Tensor, softness: float, leak: float, in_place: bool) -> Tensor:
        ctx.gate = (x / _width(x, softness)).sigmoid_()
        if in_place:
            ctx.mark_dirty(x)
        if not leak:
            return functional.relu(x, in_place)
        ctx.gate.mul_(1 - leak).add_(leak)
        return functional.leaky_relu(x, leak, in_place)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return gradients[0] * ctx.gate, None, None, None


class _SoftMaxPool(torch.autograd.Function):
    """Shares each tile's gradient out by a softmax, so that the runners-up get some."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, softness: float) -> Tensor:
        pooled = functional.max_pool2d(x, 2)
        behind = x - functional.interpolate(pooled, scale_factor=2)
        ctx.weights = behind.div_(_width(pooled, softness)).clamp_min_(-30).exp_()
        return pooled

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        shares = gradients[0] / functional.avg_pool2d(ctx.weights, 2, divisor_override=1)
        return functional.interpolate(shares, scale_factor=2).mul_(ctx.weights), None


_thin_convolution: Callable[..., Tensor] = _ThinConvolution.apply
_soft_relu: Callable[..., Tensor] = _SoftRelu.apply
_soft_max_pool: Callable[..., Tensor] = _SoftMaxPool.apply
