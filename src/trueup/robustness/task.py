"""The rows to attack and the threat to them, checked once and then served a batch at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trueup.errors import InputError, unknown_name
from trueup.numerics.ascent import BALLS, Ball, Bounds, checked_bounds
from trueup.robustness.losses import Goal

_CACHED_VALUES = 2**18  # in a batch; with more, the activations outgrow a CPU's cache


@dataclass(frozen=True, eq=False)
class Task:
    """Inputs, left where and as they are, with what an attack may do to them.

    Build it with :func:`checked_task`. ``eps`` is infinite for an attack without a budget.
    """

    x: Any
    labels: Tensor
    goal: Goal
    eps: float
    kind: type[Ball]
    low: Tensor
    high: Tensor
    batch_size: int

    def __len__(self) -> int:
        return len(self.x)

    def inputs(self, rows: Tensor | slice) -> Tensor:
        """Some rows, on the network's device and in the precision of the search."""
        if isinstance(self.x, Tensor):
            chosen = self.x[rows.to(self.x.device) if isinstance(rows, Tensor) else rows].detach()
        else:
            chosen = self.x[rows.cpu().numpy() if isinstance(rows, Tensor) else rows]
            chosen = torch.from_numpy(np.array(chosen, f"f{self.low.itemsize}"))
        return chosen.to(self.low).contiguous()

    def ball(self, rows: Tensor | slice) -> Ball:
        """Where some rows may go."""
        return self.kind(self.inputs(rows), self.eps, self.low, self.high)

    def batches(self, size: int | None = None) -> Iterator[slice]:
        """All rows, ``size`` or a batch at a time."""
        size = size or self.batch_size
        return (slice(start, start + size) for start in range(0, len(self), size))

    def blank(self) -> Tensor:
        """Room for one example per row, where the user keeps ``x``."""
        home = self.x.device if isinstance(self.x, Tensor) else "cpu"
        return torch.empty(self.x.shape, dtype=self.low.dtype, device=home)

    def export(self, values: Tensor) -> Any:
        """A per-row result as the kind of array that ``x`` is."""
        return values.to(self.x.device) if isinstance(self.x, Tensor) else values.cpu().numpy()


def checked_task(
    x: Any,
    y: Any,
    *,
    target: Any = None,
    eps: float | None,
    norm: str,
    bounds: Bounds,
    batch_size: int,
    device: torch.device,
) -> Task:
    """Check the user's arguments, and gather them.

    Raises:
        InputError: If any cannot be used.
    """
    x = _checked_inputs(x)
    if not isinstance(batch_size, Integral) or batch_size < 1:
        raise InputError(f"batch_size must be a whole number of at least 1, not {batch_size!r}.")
    if (kind := BALLS.get(str(norm).casefold())) is None:
        raise unknown_name("norm", norm, BALLS)
    dtype = torch.float64 if x.dtype in (torch.float64, np.float64) else torch.float32
    low, high = (bound.to(device, dtype) for bound in checked_bounds(bounds, x.shape[1:]))
    labels = _checked_classes(y, "y", len(x)).to(device)
    goal = Goal(labels)
    if target is not None:
        target = [target] * len(x) if isinstance(target, Integral) else target
        goal = Goal(_checked_classes(target, "target", len(x)).to(device), targeted=True)
    radius = math.inf if eps is None else checked_radius(eps, "eps")
    if device.type == "cpu":
        batch_size = min(batch_size, max(_CACHED_VALUES // math.prod(x.shape[1:]), 32))
    task = Task(x, labels, goal, radius, kind, low, high, int(batch_size))
    _require_inside_bounds(task)
    if eps is not None:
        _require_sensible_radius(task)
    return task


def checked_radius(radius: Any, name: str) -> float:
    """A radius as a float."""
    value = radius.item() if getattr(radius, "ndim", None) == 0 else radius
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a finite number of at least 0, not {radius!r}.")
    return float(value)


def _checked_inputs(x: Any) -> Any:
    try:
        x = x if isinstance(x, Tensor) else np.asarray(x)
    except ValueError as error:
        raise InputError("The rows of x differ in shape.") from error
    if x.is_complex() if isinstance(x, Tensor) else x.dtype.kind not in "biuf":
        raise InputError(f"x must hold real numbers, not {x.dtype}.")
    if x.ndim < 2 or 0 in x.shape:
        raise InputError(f"x must have shape (rows, ...) and not be empty, not {tuple(x.shape)}.")
    return x


def _checked_classes(values: Any, name: str, rows: int) -> Tensor:
    classes = np.asarray(values.detach().cpu() if isinstance(values, Tensor) else values)
    if classes.shape not in ((rows,), (rows, 1)):
        raise InputError(f"{name} needs one class for each of {rows:,} rows, not {classes.shape}.")
    numbers = classes.dtype.kind in "biuf" and np.isfinite(classes).all()
    if not numbers or (classes < 0).any() or (classes % 1).any():
        raise InputError(f"{name} must hold class numbers: whole numbers that count from 0.")
    return torch.from_numpy(classes.reshape(rows).astype(np.int64))


def _require_inside_bounds(task: Task) -> None:
    for rows in task.batches():
        x = task.inputs(rows)
        least, most = x.amin(dim=0), x.amax(dim=0)
        if not (least.isfinite() & most.isfinite()).all():
            row = rows.start + int(x.flatten(1).isfinite().all(dim=1).int().argmin())
            raise InputError(f"Row {row:,} of x holds NaN or an infinite value.")
        rounding = 1e-6 * torch.maximum(least.abs(), most.abs())
        if ((least < task.low - rounding) | (most > task.high + rounding)).any():
            raise InputError(
                f"x has values from {least.min():.4g} to {most.max():.4g}, outside the bounds "
                f"[{task.low.min():.4g}, {task.high.max():.4g}]. If it is normalised, move the "
                "normalisation into the model, or give bounds and eps in the units of x."
            )


def _require_sensible_radius(task: Task) -> None:
    span = float(task.ball(slice(1)).span)
    if task.eps > span * (1 + 1e-6) > 0:
        hint = f" Did you mean {task.eps:g}/255?" if task.eps / 255 < span else ""
        raise InputError(
            f"eps={task.eps:g} is more than the {span:.4g} between the bounds, so it lets any "
            f"input become any other.{hint}"
        )
