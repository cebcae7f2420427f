"""What the attacker may do."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from trueup.errors import InputError, unknown_name

Bounds = tuple[float, float]


@dataclass(frozen=True)
class Threat:
    """The options of :func:`trueup.attack` that describe the attack, checked."""

    eps: float
    norm: str = "linf"
    swaps: int = 1
    frozen: tuple[str, ...] = ()
    bounds: Bounds | None = None
    column_bounds: dict[str, Bounds] = field(default_factory=dict)
    rows: int | None = None
    seed: int = 0
    percentage: bool = False

    @classmethod
    def of(
        cls,
        eps: float | str,
        *,
        norm: str = "linf",
        swaps: int = 1,
        frozen: str | Iterable[str] = (),
        bounds: Bounds | Mapping[str, Bounds] | None = None,
        rows: int | None = None,
        seed: int = 0,
    ) -> Threat:
        """Read the options as a user gives them."""
        if (norm := str(norm).lower()) not in ("linf", "l2"):
            raise unknown_name("norm", norm, ("linf", "l2"))
        for name, given, least in (("swaps", swaps, 0), ("seed", seed, 0), ("rows", rows, 1)):
            if given is not None and given < least:
                raise InputError(f"--{name} must be {least} or more, not {given}.")
        by_column = bounds if isinstance(bounds, Mapping) else {}
        return cls(
            read_radius(eps),
            norm,
            swaps,
            (frozen,) if isinstance(frozen, str) else tuple(frozen),
            None if bounds is None or isinstance(bounds, Mapping) else _ordered(bounds),
            {name: _ordered(pair) for name, pair in by_column.items()},
            rows,
            seed,
            "%" in str(eps),
        )


def read_radius(eps: float | str) -> float:
    """A number, a fraction or a percentage.

    >>> read_radius("1/4"), read_radius("5%")
    (0.25, 0.05)
    """
    top, slash, bottom = str(eps).strip().replace("%", "/100").partition("/")
    try:
        radius = float(top) / float(bottom if slash else 1)
    except (ValueError, ZeroDivisionError):
        radius = math.nan
    if not 0 <= radius < math.inf:
        raise InputError(f"--eps takes a number from 0 up, such as 0.1 or 8/255, not '{eps}'.")
    return radius


def _ordered(pair: Any) -> Bounds:
    try:
        low, high = map(float, pair)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise InputError(f"Bounds are two numbers with the lower one first, not {pair}.")
    return low, high
