"""Load a package's names on first use, so that importing it is quick and needs no PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from trueup.errors import require_deep


def on_first_use(
    package: str, homes: Mapping[str, str], deep_homes: Mapping[str, str] | None = None
) -> Callable[[str], Any]:
    """A package's ``__getattr__``.

    Args:
        package: Its name.
        homes: For each name, the module within it that defines the name; empty for a subpackage.
        deep_homes: The same, for names that need the ``deep`` extra.
    """
    every = {**homes, **(deep_homes or {})}

    def load(name: str) -> Any:
        if name not in every:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        if name not in homes:
            require_deep(f"{package}.{name}")
        module = import_module(f"{package}.{every[name] or name}")
        return getattr(module, name) if every[name] else module

    return load
