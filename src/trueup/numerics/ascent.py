"""The projected gradient step that attacks and training methods share. Needs PyTorch.

Every tensor here has one entry per row along its first axis.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from trueup.errors import InputError

Bounds = tuple[Any, Any] | None


def checked_bounds(bounds: Bounds, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The least and greatest valid input in float64, as tensors that broadcast to a row."""
    try:
        sides = zip((None, None) if bounds is None else bounds, (-math.inf, math.inf), strict=True)
        low, high = (
            torch.as_tensor(default if side is None else side, dtype=torch.float64).detach()
            for side, default in sides
        )
        low.expand(1, *shape), high.expand(1, *shape)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            "bounds must be None or (low, high): two numbers, or arrays that broadcast to a "
            f"row's shape {tuple(shape)}."
        ) from error
    if not (low <= high.to(low.device)).all():
        raise InputError("In bounds=(low, high), low must not exceed high.")
    return low, high


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """Shape one value per row so that it broadcasts against ``like``."""
    return values.view(-1, *[1] * (like.ndim - 1))


def choose(rows: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """Take the flagged rows from ``chosen`` and the rest from ``otherwise``; both are finite."""
    return otherwise.lerp(chosen, per_row(rows.to(chosen.dtype), chosen))  # faster than where()


def length(move: Tensor, order: float = 2) -> Tensor:
    """The norm of each row."""
    flat = move.flatten(1)
    if order == math.inf:
        return flat.abs().amax(dim=1)
    return flat.abs().sum(dim=1) if order == 1 else torch.linalg.vector_norm(flat, order, dim=1)


def unit(move: Tensor) -> Tensor:
    """Each row scaled to length 1. A row of zeros stays so."""
    tiny = torch.finfo(move.dtype).tiny
    move = move / per_row(length(move, math.inf).clamp_min(tiny), move)  # squares could underflow
    return move.div_(per_row(length(move).clamp_min(tiny), move))


def cosine(first: float, last: float, progress: float) -> float:
    """Fall from ``first`` to ``last`` along half a cosine, as ``progress`` goes from 0 to 1."""
    return last + (first - last) * (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True, eq=False)
class Ball(ABC):
    """The points within ``radius`` of each row of ``centre``, and between ``low`` and ``high``.

    Attributes:
        centre: Shape ``(rows, ...)``, inside the bounds.
        radius: One for all rows or one for each; it may be infinite.
        low: Broadcasts to one row; it may be infinite.
        high: Likewise.
    """

    centre: Tensor
    radius: float | Tensor
    low: Tensor
    high: Tensor

    @abstractmethod
    def distance(self, point: Tensor) -> Tensor:
        """How far each row is from its centre."""

    @abstractmethod
    def steepest(self, point: Tensor, gradient: Tensor) -> Tensor:
        """The move of length 1 from ``point`` that gains most along ``gradient``."""

    @abstractmethod
    def project(self, point: Tensor) -> Tensor:
        """Bring each row into the ball. Rows inside it stay where they are."""

    @abstractmethod
    def sample(self, random: torch.Generator) -> Tensor:
        """A random point. All rows make the same move, so that none depends on its batch."""

    def ascend(self, point: Tensor, gradient: Tensor, size: float | Tensor) -> Tensor:
        """Take one step of steepest ascent, and project."""
        return self.project(self.stride(point, gradient, size))

    def stride(self, point: Tensor, gradient: Tensor, size: float | Tensor) -> Tensor:
        """Take one step of steepest ascent, of one size for all rows or one for each."""
        direction = self.steepest(point, gradient)
        if isinstance(size, Tensor):
            return point.addcmul(per_row(size, point), direction)
        return point.add(direction, alpha=size)

    def clip(self, point: Tensor) -> Tensor:
        """Bring each row between the bounds."""
        return point.clamp_min(self.low).clamp_max_(self.high)

    def unblocked(self, point: Tensor, gradient: Tensor) -> Tensor:
        """The gradient without the parts that push against a bound."""
        upwards = (self.high - point).sign_().mul_(gradient).clamp_min_(0)
        return upwards.add_((point - self.low).sign_().mul_(gradient).clamp_max_(0))

    def slope(self, point: Tensor, gradient: Tensor) -> Tensor:
        """What the steepest move of length 1 gains, if it does not push against a bound."""
        gradient = self.unblocked(point, gradient)
        return (gradient * self.steepest(point, gradient)).flatten(1).sum(dim=1)

    @cached_property
    def span(self) -> Tensor:
        """The distance from the lower bounds to the upper ones."""
        width = (self.high - self.low).expand_as(self.centre[:1])
        return replace(self, centre=torch.zeros_like(width)).distance(width)[0]

    @cached_property
    def scale(self) -> float:
        """The range of a typical coordinate: between the bounds, or failing that in the rows."""
        width = float((self.high - self.low).median())
        return width if 0 < width < math.inf else float(self.centre.max() - self.centre.min()) or 1

    def __getitem__(self, rows: Tensor | slice) -> Ball:
        radius = self.radius[rows] if isinstance(self.radius, Tensor) else self.radius
        return replace(self, centre=self.centre[rows], radius=radius)

    @property
    def _reach(self) -> float | Tensor:
        return per_row(self.radius, self.centre) if isinstance(self.radius, Tensor) else self.radius


class LinfBall(Ball):
    """No coordinate moves by more than the radius."""

    @cached_property
    def corners(self) -> tuple[Tensor, Tensor]:
        """The least and the greatest value of each coordinate."""
        lower, upper = self.centre - self._reach, self.centre + self._reach
        return lower.clamp_min_(self.low), upper.clamp_max_(self.high)

    def distance(self, point: Tensor) -> Tensor:
        """The largest change of a coordinate."""
        return length(point - self.centre, math.inf)

    def steepest(self, point: Tensor, gradient: Tensor) -> Tensor:
        """The gradient's sign."""
        return gradient.sign()

    def project(self, point: Tensor) -> Tensor:
        """Clip each coordinate."""
        lower, upper = self.corners
        return point.clamp_min(lower).clamp_max_(upper)

    def sample(self, random: torch.Generator) -> Tensor:
        """Uniform in the cube."""
        move = 2 * torch.rand(self.centre.shape[1:], generator=random) - 1
        return self.project(self.centre + self._reach * move.to(self.centre))


class L2Ball(Ball):
    """The Euclidean length of the move is at most the radius."""

    def distance(self, point: Tensor) -> Tensor:
        """The Euclidean distance."""
        return length(point - self.centre)

    def steepest(self, point: Tensor, gradient: Tensor) -> Tensor:
        """The unit gradient. None of its length is spent on pushing against a bound."""
        return unit(self.unblocked(point, gradient))

    def project(self, point: Tensor) -> Tensor:
        """Clip, then shrink towards the centre, which keeps the point between the bounds."""
        point = self.clip(point)
        share = (self.radius / self.distance(point)).nan_to_num_(1).clamp_max_(1)
        return torch.lerp(self.centre, point, per_row(share, point))

    def sample(self, random: torch.Generator) -> Tensor:
        """Uniform on the sphere, then clipped."""
        move = unit(torch.randn(1, *self.centre.shape[1:], generator=random))
        return self.project(self.centre + self._reach * move.to(self.centre))


BALLS: dict[str, type[Ball]] = {"linf": LinfBall, "l2": L2Ball}
