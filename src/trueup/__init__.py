"""trueup: find what is wrong with a classifier's data, and train through it.

The names here load on first use, so that importing the package, as the CLI does, is instant.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trueup.errors import InputError, MissingExtraError, TrainingError

if TYPE_CHECKING:
    from trueup import bias, labels, ood, robustness, shift, uncertainty, weak
    from trueup.labels.classifier import RelabelClassifier
    from trueup.report import Report
    from trueup.workflows.attack import attack
    from trueup.workflows.audit import audit
    from trueup.workflows.fit import fit
    from trueup.workflows.model import Model, load

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "MissingExtraError",
    "Model",
    "RelabelClassifier",
    "Report",
    "TrainingError",
    "attack",
    "audit",
    "bias",
    "fit",
    "labels",
    "load",
    "ood",
    "robustness",
    "shift",
    "uncertainty",
    "weak",
]

_HOMES = {
    "attack": "trueup.workflows.attack",
    "audit": "trueup.workflows.audit",
    "fit": "trueup.workflows.fit",
    "load": "trueup.workflows.model",
    "Model": "trueup.workflows.model",
    "RelabelClassifier": "trueup.labels.classifier",
    "Report": "trueup.report",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in __all__:
        return import_module(f"trueup.{name}")
    raise AttributeError(f"module 'trueup' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
