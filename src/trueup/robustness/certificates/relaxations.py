"""The layers that are not affine, each held between two affine functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from trueup.robustness.certificates.layers import Box, Layer, dot, rounding_error

_LIBRARY_ERROR = 16  # roundoffs; exp, log and tanh are good to a few


class Line(NamedTuple):
    """``slope * x + offset``, for each coordinate."""

    slope: Tensor
    offset: Tensor

    @classmethod
    def through(cls, x: Tensor, y: Tensor, slope: Tensor) -> Line:
        """The line of this slope through a point."""
        return cls(slope, y - slope * x)

    def where(self, chosen: Tensor, otherwise: Line) -> Line:
        """This line at the chosen coordinates, and the other elsewhere."""
        return Line(*(a.where(chosen, b) for a, b in zip(self, otherwise, strict=True)))


def substitute(slopes: Tensor, below: Line, above: Line) -> tuple[Tensor, Tensor]:
    """Bound linear forms from below: positive slopes take the lower line, the rest the upper."""
    rising = slopes.relu()
    combined = torch.addcmul(
        slopes * above.slope[:, None], rising, (below.slope - above.slope)[:, None]
    )
    return combined, dot(slopes, above.offset) + dot(rising, below.offset - above.offset)


@dataclass(eq=False)
class Activation(Layer):
    """A function of each coordinate whose slope is never negative, and first rises, then falls.

    Attributes:
        function: The function.
        convex_until: It is convex to the left of this.
        concave_from: It is concave to the right of this.
        steepest: Its greatest slope.
        exact: Whether floating point computes it without error.
    """

    function: Callable[[Tensor], Tensor]
    convex_until: float = math.inf
    concave_from: float = math.inf
    steepest: float = 1.0
    exact: bool = False
    elementwise = True

    def __call__(self, x: Tensor) -> Tensor:
        """Its output."""
        return self.function(x)

    def backward(self, slopes: Tensor, box: Box) -> tuple[Tensor, Tensor]:
        """Put lines in the function's place."""
        return substitute(slopes, *self.lines(box))

    def lines(self, box: Box) -> tuple[Line, Line]:
        """A line below the function and one above it, between the ends of ``box``.

        A convex stretch lies between its chord and the tangent at its middle, which for a ReLU is
        the choice of CROWN (Zhang et al., 2018). A stretch that bends both ways is nowhere flatter
        than at its flatter end.
        """
        (lower, upper), (least, most) = box, self.interval(box)
        middle = (lower + upper) / 2
        rise = (most - least) / (upper - lower).clamp_min(torch.finfo(lower.dtype).eps ** 2)
        chord = Line.through(lower, least, rise)
        tangent = Line.through(middle, self(middle), self._slope(middle))
        if self.convex_until == math.inf:
            return tangent, chord
        convex, concave = upper <= self.convex_until, lower >= self.concave_from
        flattest = torch.minimum(self._slope(lower), self._slope(upper))
        below = chord.where(concave, Line.through(lower, least, flattest))
        above = tangent.where(concave, Line.through(upper, most, flattest))
        return tangent.where(convex, below), chord.where(convex, above)

    def rounding(self, box: Box) -> Tensor | None:
        """Relative to the output, or to 1 where a difference such as ``exp(x) - 1`` cancels."""
        if self.exact:
            return None
        return rounding_error(self.interval(box).magnitude + 1, _LIBRARY_ERROR)

    def _slope(self, x: Tensor) -> Tensor:
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            return torch.autograd.grad(self(x).sum(), x)[0]


@dataclass(eq=False)
class MaxPool(Layer):
    """The greatest value in each window.

    Attributes:
        pool: Gives those values, and their positions in the flattened channel.
        disjoint: Whether no two windows overlap.
    """

    pool: Callable[[Tensor], tuple[Tensor, Tensor]]
    disjoint: bool

    def __call__(self, x: Tensor) -> Tensor:
        """Its output."""
        return self.pool(x)[0]

    def backward(self, slopes: Tensor, box: Box) -> tuple[Tensor, Tensor]:
        """Follow each window's leader, the input with the highest lower bound.

        The output is at least the leader. It is at most the leader plus what a rival can add, and
        at most a constant; of those two, the one that is lower on average serves.
        """
        least, leaders = self.pool(box.lower)
        leaders, most = leaders.flatten(2), self(box.upper)
        above = Line(torch.zeros_like(most), most)
        if self.disjoint:
            tops = box.upper.flatten(2)
            rivals = self(tops.scatter(2, leaders, -math.inf).view_as(box.upper))
            gain = (rivals - least).relu()
            middle = (least + tops.gather(2, leaders).view_as(least)) / 2
            above = Line(torch.ones_like(most), gain).where(middle + gain <= most, above)
        below = Line(torch.ones_like(most), torch.zeros_like(most))
        slopes, offsets = substitute(slopes, below, above)
        spread = slopes.new_zeros(*slopes.shape[:2], *box.lower.shape[1:]).flatten(3)
        places = leaders[:, None].expand(-1, slopes.shape[1], -1, -1)
        spread = spread.scatter_add(3, places, slopes.flatten(3))
        return spread.unflatten(3, box.lower.shape[2:]), offsets
