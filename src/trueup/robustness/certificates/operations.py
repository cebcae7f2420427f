"""The PyTorch operations that can be bounded, and the layers that each stands for."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from trueup.robustness.certificates.layers import (
    Convolution,
    Dense,
    Layer,
    Mixture,
    Reshape,
    Scale,
)
from trueup.robustness.certificates.relaxations import Activation, MaxPool

_ZERO, _ONE = torch.tensor(0.0), torch.tensor(1.0)


class RefusalError(Exception):
    """An operation cannot be bounded as it was called. The message says how that was."""


@dataclass(frozen=True)
class Call:
    """An operation that a network applied to its running value.

    Attributes:
        name: The function's, without underscores at its ends.
        function: What was called.
        x: The running value.
        args: The arguments after it.
        kwargs: The named arguments.
        result: What came out.
        training: Whether the bounds are for training, which allows dropout and batch statistics.
    """

    name: str
    function: Callable[..., Any]
    x: Tensor
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Tensor
    training: bool

    def read(self, **defaults: Any) -> list[Any]:
        """The arguments after the running value, given their names and defaults in order."""
        given = dict(zip(defaults, self.args, strict=False)) | self.kwargs
        _require(len(self.args) <= len(defaults) and given.keys() <= defaults.keys(), "as called")
        return list((defaults | given).values())

    def replay(self, x: Tensor) -> Tensor:
        """The same operation on another value."""
        return self.function(x, *self.args, **self.kwargs)


def _require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise RefusalError(otherwise)


def _reshape(call: Call) -> list[Layer]:
    _require(call.result.numel() == call.x.numel(), "to another type")
    return [Reshape(tuple(call.result.shape[1:]))]


def _dropout(call: Call) -> list[Layer]:
    share, active, _ = call.read(p=0.5, training=True, inplace=False)
    _require(call.training or not active or not share, "that stays random in eval mode")
    return []


def _mixture(call: Call) -> list[Layer]:
    _require("dtype" not in call.kwargs, "to another type")
    _require(call.function.__name__ != f"{call.name}_", "in place")
    if call.training:  # nothing is proved, and the network was checked before it began
        return [Mixture(call.replay)]
    probe = torch.arange(call.x.numel(), device=call.x.device).double().view(call.x.shape)
    try:
        alone = torch.cat([call.replay(row) for row in probe.split(1)])
        _require(alone.allclose(call.replay(probe), rtol=1e-12), "across rows")
    except (RuntimeError, IndexError) as error:
        raise RefusalError("across rows") from error
    if "pool" in call.name:
        _require(alone.min() >= 0, "with a negative divisor")
        return [Mixture(call.replay, math.prod(call.x.shape[-int(call.name[-2]) :]))]
    terms = call.x.numel() // call.result.numel() if call.name in ("mean", "sum") else 1
    return [Mixture(call.replay, terms)]


def _dense(call: Call) -> list[Layer]:
    weight, bias = call.read(weight=None, bias=None)
    _require(weight.ndim == 2 and call.x.ndim > 1, "without a matrix")
    return [Dense(weight, _ZERO if bias is None else _constant(bias, call))]


def _product(call: Call) -> list[Layer]:
    (matrix,) = call.read(other=None)
    _require(matrix.ndim == 2 and call.x.ndim > 1, "without a matrix")
    return [Dense(matrix.T, _ZERO)]


def _per_axis(setting: int | Sequence[int], axes: int) -> list[int]:
    values = list(setting) if isinstance(setting, Sequence) else [setting]
    return values * (axes // len(values))


def _convolution(call: Call) -> list[Layer]:
    weight, bias, stride, padding, dilation, groups = call.read(
        weight=None, bias=None, stride=1, padding=0, dilation=1, groups=1
    )
    _require(call.x.ndim == weight.ndim, "across rows")
    axes, layers = weight.ndim - 2, list[Layer]()
    stride, dilation = _per_axis(stride, axes), _per_axis(dilation, axes)
    if padding == "same":
        totals = [d * (k - 1) for d, k in zip(dilation, weight.shape[2:], strict=True)]
        sides = [side for total in reversed(totals) for side in (total // 2, total - total // 2)]
        layers.append(Mixture(partial(functional.pad, pad=sides)))
    padding = _per_axis(0 if isinstance(padding, str) else padding, axes)
    bias = _ZERO if bias is None else bias.view(-1, *[1] * axes)
    return [*layers, Convolution(weight, bias, stride, padding, dilation, groups)]


def _batch_norm(call: Call) -> list[Layer]:
    mean, variance, weight, bias, from_batch, _, eps = call.read(
        running_mean=None,
        running_var=None,
        weight=None,
        bias=None,
        training=False,
        momentum=0.1,
        eps=1e-5,
    )
    if from_batch:
        _require(call.training, "without running statistics")
        variance, mean = torch.var_mean(call.x, [0, *range(2, call.x.ndim)], correction=0)
    shape = -1, *[1] * (call.x.ndim - 2)
    factor = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = _ZERO if bias is None else bias.view(shape)
    if call.training:
        return [Scale(factor.view(shape), shift - (mean * factor).view(shape))]
    # In two steps, so that the allowance for rounding does not shrink where the shifts cancel.
    return [Scale(_ONE, -mean.view(shape)), Scale(factor.view(shape), shift)]


def _constant(value: Any, call: Call) -> Tensor:
    value = value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)
    _require(value.ndim < call.result.ndim or len(value) == 1, "with a value for each row")
    return value.double()


def _arithmetic(call: Call) -> list[Layer]:
    _require(call.result.shape == call.x.shape, "that broadcasts its input")
    other = _constant(call.read(other=1)[0], call)
    if call.name in ("div", "truediv"):
        return [Scale(1 / other, _ZERO)]
    weight, bias = {
        "add": (_ONE, other),
        "sub": (_ONE, -other),
        "rsub": (-_ONE, other),
        "mul": (other, _ZERO),
        "neg": (-_ONE, _ZERO),
    }[call.name]
    return [Scale(weight, bias)]


def _max_pool(call: Call) -> list[Layer]:
    axes = int(call.name[-2])
    _require(call.x.ndim == axes + 2, "across channels")
    if call.name.startswith("adaptive"):
        sizes = zip(call.x.shape[2:], call.result.shape[2:], strict=True)
        disjoint = all(before % after == 0 for before, after in sizes)
        settings: dict[str, Any] = {"output_size": call.result.shape[2:]}
    else:
        settings = {"kernel_size": 0, "stride": 0, "padding": 0, "dilation": 1, "ceil_mode": False}
        settings = dict(zip(settings, call.read(**settings, return_indices=False), strict=False))
        settings["stride"] = settings["stride"] or settings["kernel_size"]
        windows = (_per_axis(settings[key], axes) for key in ("kernel_size", "stride", "dilation"))
        disjoint = all(d * (k - 1) < s for k, s, d in zip(*windows, strict=True))
    pool = partial(getattr(functional, call.name), **settings, return_indices=True)
    return [MaxPool(pool, disjoint)]


def _clip(low: Any, high: Any) -> list[Layer]:
    _require(not isinstance(low, Tensor) and not isinstance(high, Tensor), "between tensors")
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    _require(low < high, "to one value")
    return [Activation(partial(torch.clamp, min=low, max=high), high, low)]


def _rectifier(call: Call) -> list[Layer]:
    """The identity above 0, and something flatter or steeper below."""
    if call.name == "elu":
        slope, _ = call.read(alpha=1.0, inplace=False)
    else:
        slope, _ = call.read(negative_slope=0.01, inplace=False)
    _require(slope >= 0, "with a negative slope")
    function = getattr(functional, call.name)
    convex_until = math.inf if slope <= 1 else 0
    return [Activation(lambda x: function(x, slope), convex_until, 0, max(slope, 1))]


def _softplus(call: Call) -> list[Layer]:
    beta, threshold = call.read(beta=1.0, threshold=20.0)
    _require(beta >= 1 and threshold >= 20, "with a beta below 1 or a threshold below 20")
    return [Activation(partial(functional.softplus, beta=beta, threshold=threshold))]


def _each(names: str, reader: Callable[[Call], list[Layer]]) -> dict[str, Any]:
    """``#`` in a name stands for 1, 2 and 3."""
    return {name.replace("#", axes): reader for name in names.split() for axes in "123"}


READERS: dict[str, Callable[[Call], list[Layer]]] = {
    **_each("clone contiguous detach to float double cpu cuda type_as", lambda call: []),
    **_each("view reshape flatten unflatten squeeze unsqueeze", _reshape),
    **_each("dropout dropout#d alpha_dropout feature_alpha_dropout", _dropout),
    **_each("getitem pad permute transpose swapaxes movedim", _mixture),
    **_each("mean sum avg_pool#d adaptive_avg_pool#d", _mixture),
    **_each("add sub rsub mul div truediv neg", _arithmetic),
    **_each("conv#d", _convolution),
    **_each("max_pool#d adaptive_max_pool#d", _max_pool),
    **_each("leaky_relu elu", _rectifier),
    "linear": _dense,
    "matmul": _product,
    "batch_norm": _batch_norm,
    "softplus": _softplus,
    "relu": lambda call: [Activation(torch.relu, concave_from=0, exact=True)],
    "relu6": lambda call: _clip(0, 6),
    "hardtanh": lambda call: _clip(*call.read(min_val=-1, max_val=1, inplace=False)[:2]),
    "clamp": lambda call: _clip(*call.read(min=None, max=None)),
    "clip": lambda call: _clip(*call.read(min=None, max=None)),
    "sigmoid": lambda call: [Activation(torch.sigmoid, 0, 0, 0.25)],
    "tanh": lambda call: [Activation(torch.tanh, 0, 0)],
    "softsign": lambda call: [Activation(functional.softsign, 0, 0)],
    "selu": lambda call: [Activation(functional.selu, 0, 0, 1.76)],
}
