"""Adversarial robustness: attacks, and a verdict drawn from them.

The names here load on first use. Those that attack a PyTorch network need ``deep``.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trueup.errors import require_deep

if TYPE_CHECKING:
    from trueup.robustness.evaluation import evaluate
    from trueup.robustness.result import Evaluation, Obstacle

__all__ = ["Evaluation", "Obstacle", "evaluate"]

_HOMES = {"Evaluation": "result", "Obstacle": "result"}
_DEEP_HOMES = {"evaluate": "evaluation"}


def __getattr__(name: str) -> Any:
    if name in _DEEP_HOMES:
        require_deep("Attacking a network")
    if home := (_HOMES | _DEEP_HOMES).get(name):
        return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
