"""Interval bounds (Gowal et al., 2018) and CROWN (Zhang et al., 2018) on a chain of layers."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from trueup.numerics.ascent import Ball, L2Ball, LinfBall, length, per_row
from trueup.robustness.certificates.layers import ROUNDOFF, Affine, Box, Layer, dot
from trueup.robustness.certificates.relaxations import Activation

WORKING_VALUES = 2**20  # in one tensor of slopes; several are alive at once
_MEASURING_ERROR = 2e-6  # how far past the radius a float32 point may be and still measure inside


def outward(ball: Ball) -> Ball:
    """The ball in float64, grown to hold every point that float32 would round into it."""
    centre, low, high = ball.centre.double(), ball.low.double(), ball.high.double()
    slip = 2 * ROUNDOFF * length(centre, 2 if isinstance(ball, L2Ball) else math.inf)
    low = torch.minimum(low - ROUNDOFF * low.abs(), centre)
    high = torch.maximum(high + ROUNDOFF * high.abs(), centre)
    return type(ball)(centre, ball.radius * (1 + _MEASURING_ERROR) + slip, low, high)


class Enclosure:
    """Bounds on every layer's input, for all network inputs in a ball.

    Args:
        layers: The network.
        ball: Where its input lies.
        rounding: Allow for the rounding errors of a network that runs in float32. The ball should
            then come from :func:`outward`.
        tighten: Bound each nonlinear layer's input by CROWN as well as by intervals. This costs
            two backward passes for each unit whose bounds matter.

    Attributes:
        boxes: The input of each layer, and last the output.
        errors: The allowance for rounding at each layer's output.
    """

    def __init__(
        self, layers: Sequence[Layer], ball: Ball, *, rounding: bool = True, tighten: bool = False
    ) -> None:
        self._layers, self._ball = layers, ball
        self.boxes = [Box(*LinfBall(ball.centre, ball.radius, ball.low, ball.high).corners)]
        self.errors: list[Tensor | None] = []
        # An L2 ball stays an ellipsoid round `core` until a layer mixes its coordinates.
        core, axes = Box(ball.centre, ball.centre), None
        if isinstance(ball, L2Ball):
            axes = per_row(self._radii, ball.centre).expand_as(ball.centre)
        mixed = 0
        for layer in layers:
            if tighten and mixed > 1 and not isinstance(layer, Affine):
                self._tighten(layer)
            error = layer.rounding(self.boxes[-1]) if rounding else None
            box = layer.interval(self.boxes[-1]).widened(error)
            axes = layer.reach(axes) if isinstance(layer, Affine) and axes is not None else None
            if axes is not None:
                core = layer.interval(core).widened(error)
                box, axes = box.within(core.widened(axes)), axes if layer.elementwise else None
            mixed += not layer.elementwise
            self.boxes.append(box)
            self.errors.append(error)

    def margins(self, labels: Tensor, *, linear: bool) -> Tensor:
        """Lower bounds on ``logit[label] - logit[class]``, of shape ``(rows, classes)``.

        Args:
            labels: One class for each row.
            linear: Carry linear bounds back to the input. Otherwise they stop at the last nonlinear
                layer's intervals.
        """
        logits = self.boxes[-1].lower
        classes = torch.arange(logits.shape[1], device=logits.device)
        own, stop = functional.one_hot(labels, len(classes))[:, None], 0
        if not linear:
            bends = [at for at, layer in enumerate(self._layers) if not isinstance(layer, Affine)]
            stop = bends[-1] + 1 if bends else 0
        parts = [
            self._lowest((own - functional.one_hot(rivals, len(classes))).to(logits), stop)
            for rivals in classes.split(self._forms_at_once(stop))
        ]
        return torch.cat(parts, dim=1)

    @property
    def _radii(self) -> Tensor:
        centre = self._ball.centre
        return torch.as_tensor(self._ball.radius, dtype=centre.dtype).to(centre).expand(len(centre))

    def _forms_at_once(self, stop: int = 0) -> int:
        if self.boxes[-1].lower.requires_grad:  # autograd would keep every part anyway
            return WORKING_VALUES
        return max(WORKING_VALUES // max(box.lower.numel() for box in self.boxes[stop:]), 1)

    def _lowest(self, slopes: Tensor, stop: int = 0) -> Tensor:
        """Lower bounds on linear forms of the last box's values, found at the box ``stop``."""
        offsets: Tensor | float = 0.0
        for at in reversed(range(stop, len(self.errors))):
            if (error := self.errors[at]) is not None:
                offsets = offsets - dot(slopes.abs(), error)
            slopes, more = self._layers[at].backward(slopes, self.boxes[at])
            offsets = offsets + more
        lower, upper = self.boxes[stop]
        lowest = dot(slopes, lower) - dot(slopes.neg().relu(), upper - lower)
        if stop == 0 and isinstance(self._ball, L2Ball):
            fall = self._radii[:, None] * torch.linalg.vector_norm(slopes.flatten(2), dim=2)
            lowest = lowest.maximum(dot(slopes, self._ball.centre) - fall)
        return lowest + offsets

    def _tighten(self, layer: Layer) -> None:
        """Narrow the last box by CROWN, except at ReLUs that it already shows to be on or off."""
        shape = self.boxes[-1].lower.shape
        lower, upper = (side.flatten(1).clone() for side in self.boxes[-1])
        wanted = lower < upper
        if isinstance(layer, Activation) and layer.function is torch.relu:
            wanted = (lower < 0) & (upper > 0)
        if not (count := int(wanted.sum(dim=1).max())):
            return
        order = wanted.int().argsort(dim=1, descending=True)[:, :count]
        for units in order.split(max(self._forms_at_once() // 2, 1), dim=1):
            picks = lower.new_zeros(*units.shape, lower.shape[1]).scatter_(2, units[..., None], 1)
            found = self._lowest(torch.cat([picks, -picks], dim=1).unflatten(2, shape[1:]))
            # Units that only pad a row's list stay as they were, or rows would affect each other.
            found = found.where(wanted.gather(1, units).repeat(1, 2), -math.inf)
            least, most_negated = found.chunk(2, dim=1)
            lower.scatter_reduce_(1, units, least, "amax")
            upper.scatter_reduce_(1, units, -most_negated, "amin")
        self.boxes[-1] = Box(lower.view(shape), upper.view(shape))
