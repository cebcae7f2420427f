"""What bound propagation needs of a layer, and the affine layers.

Every tensor has one entry per row along its first axis. A layer works in the precision of the
bounds that it is given, whatever that of its weights.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

ROUNDOFF = 1.01 * 2.0**-24  # float32's. The extra 1% covers our own arithmetic, in float64
_TF32_ERROR = 2.01 * 2.0**-10  # of a product whose factors were cut to 10 bits
_FLOAT32 = torch.finfo(torch.float32)


class Box(NamedTuple):
    """The least and the greatest value of each coordinate."""

    lower: Tensor
    upper: Tensor

    @property
    def magnitude(self) -> Tensor:
        """The greatest absolute value of each coordinate."""
        return torch.maximum(-self.lower, self.upper)

    def widened(self, by: Tensor | None) -> Box:
        """With more room on both sides."""
        return self if by is None else Box(self.lower - by, self.upper + by)

    def within(self, other: Box) -> Box:
        """The intersection."""
        return Box(self.lower.maximum(other.lower), self.upper.minimum(other.upper))


def dot(slopes: Tensor, values: Tensor) -> Tensor:
    """(rows, forms, ...) linear forms at (rows, ...) points. Shape ``(rows, forms)``."""
    values = values.expand(len(slopes), *slopes.shape[2:])
    return (values.flatten(1)[:, None] @ slopes.flatten(2).mT)[:, 0]


def rounding_error(size: Tensor, operations: int, cut: float = 0.0) -> Tensor:
    """The most that float32 loses on a sum, in any order, of terms whose sizes add up to ``size``.

    This is Higham's ``n u / (1 - n u)``. ``cut`` is a further relative error of each term.
    """
    loss = operations * ROUNDOFF + cut
    error = size * (loss / (1 - loss) if loss < 1 else math.inf) + operations * _FLOAT32.tiny
    return error.masked_fill(size > _FLOAT32.max / 2, math.inf)


class Layer(ABC):
    """One step of a network.

    Attributes:
        elementwise: Whether each output comes from an input of its own. Until a second layer that
            is not so, intervals are exact.
    """

    elementwise: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor:
        """Its output."""

    def interval(self, box: Box) -> Box:
        """Its outputs for inputs in ``box``. Unless overridden, the layer must not decrease."""
        return Box(self(box.lower), self(box.upper))

    @abstractmethod
    def backward(self, slopes: Tensor, box: Box) -> tuple[Tensor, Tensor | float]:
        """Bound linear forms of the output from below by affine forms of an input in ``box``.

        Args:
            slopes: Shape ``(rows, forms, *output shape)``.
            box: Where the input lies.

        Returns:
            The ``(rows, forms, *input shape)`` slopes and the ``(rows, forms)`` offsets.
        """

    def rounding(self, box: Box) -> Tensor | None:
        """How far the network's own arithmetic may put each output from the exact one."""
        return None


def values_along(layers: Sequence[Layer], x: Tensor) -> list[Tensor]:
    """The input, and each layer's output."""
    return list(accumulate(layers, lambda value, layer: layer(value), initial=x))


class Affine(Layer):
    """A layer that linear bounds pass through without loss."""

    def reach(self, axes: Tensor) -> Tensor | None:
        """How far each output moves as the input moves in an ellipsoid with these half-axes."""
        return None


@dataclass(eq=False)
class Reshape(Affine):
    """Gives each row another shape."""

    shape: tuple[int, ...]
    elementwise = True

    def __call__(self, x: Tensor) -> Tensor:
        """The same values."""
        return x.reshape(len(x), *self.shape)

    def backward(self, slopes: Tensor, box: Box) -> tuple[Tensor, float]:
        """The same slopes."""
        return slopes.reshape(*slopes.shape[:2], *box.lower.shape[1:]), 0.0

    def reach(self, axes: Tensor) -> Tensor:
        """The same half-axes."""
        return self(axes)


@dataclass(eq=False)
class Mixture(Affine):
    """An affine function with no negative weights, such as padding, indexing or average pooling.

    Attributes:
        function: Treats each row alone.
        terms: The most inputs that an output adds up.
    """

    function: Callable[[Tensor], Tensor]
    terms: int = 1

    def __call__(self, x: Tensor) -> Tensor:
        """Its output."""
        return self.function(x)

    def backward(self, slopes: Tensor, box: Box) -> tuple[Tensor, Tensor]:
        """Multiply by the transpose, which autograd knows."""
        forms, shape = slopes.shape[:2], box.lower.shape[1:]
        zeros = slopes.new_zeros(forms.numel(), *shape)
        at_zero, transpose, *_ = torch.func.vjp(self.function, zeros)
        return transpose(slopes.flatten(0, 1))[0].unflatten(0, forms), dot(slopes, at_zero[:1])

    def rounding(self, box: Box) -> Tensor:
        """That of a sum and a division."""
        return rounding_error(self(box.magnitude).abs(), self.terms + 1)


@dataclass(eq=False)
class Weighted(Affine):
    """A product with weights of any sign, plus a bias that broadcasts to one row's output."""

    weight: Tensor
    bias: Tensor

    @abstractmethod
    def multiply(self, x: Tensor, weight: Tensor) -> Tensor:
        """The product."""

    @abstractmethod
    def transposed(self, slopes: Tensor, weight: Tensor, shape: torch.Size) -> Tensor:
        """The product with the transpose, which gives rows of this shape."""

    def __call__(self, x: Tensor) -> Tensor:
        """Its output."""
        return self.multiply(x, self.weight.to(x)) + self.bias.to(x)

    def interval(self, box: Box) -> Box:
        """The centre goes through the weights, the radius through their absolute values."""
        radius = (box.upper - box.lower) / 2
        centre = self(box.lower + radius)
        return Box(centre, centre).widened(self.multiply(radius, self.weight.to(radius).abs()))

    def backward(self, slopes: Tensor, box: Box) -> tuple[Tensor, Tensor]:
        """Multiply by the transpose."""
        back = self.transposed(slopes.flatten(0, 1), self.weight.to(slopes), box.lower.shape[1:])
        bias = self.bias.to(slopes).expand(1, *slopes.shape[2:]).flatten()
        return back.unflatten(0, slopes.shape[:2]), slopes.flatten(2) @ bias

    def reach(self, axes: Tensor) -> Tensor:
        """By Cauchy-Schwarz."""
        return self.multiply(axes.square(), self.weight.to(axes).square()).sqrt()

    def rounding(self, box: Box) -> Tensor:
        """That of a dot product."""
        size = box.magnitude
        size = self.multiply(size, self.weight.to(size).abs()) + self.bias.to(size).abs()
        return rounding_error(size, self.terms + 2, _TF32_ERROR * self._cuts_factors)

    @property
    def terms(self) -> int:
        """How many products an output adds up."""
        return self.weight[0].numel()

    @property
    def _cuts_factors(self) -> bool:
        return False


class Scale(Weighted):
    """A factor and a shift for each coordinate."""

    elementwise = True

    def multiply(self, x: Tensor, weight: Tensor) -> Tensor:
        """Coordinate by coordinate."""
        return x * weight

    def transposed(self, slopes: Tensor, weight: Tensor, shape: torch.Size) -> Tensor:
        """The same."""
        return slopes * weight

    @property
    def terms(self) -> int:
        """More than one, since batch normalisation takes several steps to find its factor."""
        return 8


class Dense(Weighted):
    """``nn.Linear``."""

    def multiply(self, x: Tensor, weight: Tensor) -> Tensor:
        """Along the last axis."""
        return functional.linear(x, weight)

    def transposed(self, slopes: Tensor, weight: Tensor, shape: torch.Size) -> Tensor:
        """Along the last axis."""
        return slopes @ weight

    @property
    def _cuts_factors(self) -> bool:
        return self.weight.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32"


@dataclass(eq=False)
class Convolution(Weighted):
    """``nn.Conv1d``, ``nn.Conv2d`` or ``nn.Conv3d``, with one setting for each spatial axis."""

    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int

    def multiply(self, x: Tensor, weight: Tensor) -> Tensor:
        """Convolve."""
        return self._convolve(x, weight, transposed=False, extra=[0] * len(self.stride))

    def transposed(self, slopes: Tensor, weight: Tensor, shape: torch.Size) -> Tensor:
        """The transposed convolution, with zeros for the inputs that the stride skips."""
        axes = shape[1:], weight.shape[2:], self.stride, self.padding, self.dilation
        skipped = [(n + 2 * p - d * (k - 1) - 1) % s for n, k, s, p, d in zip(*axes, strict=True)]
        return self._convolve(slopes, weight, transposed=True, extra=skipped)

    def _convolve(self, x: Tensor, weight: Tensor, transposed: bool, extra: list[int]) -> Tensor:
        settings = self.stride, self.padding, self.dilation
        return torch.convolution(x, weight, None, *settings, transposed, extra, self.groups)

    @property
    def _cuts_factors(self) -> bool:
        return self.weight.is_cuda  # cuDNN uses TF32 unless told otherwise
