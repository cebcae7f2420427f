"""trueup: find what is wrong with a classifier's data, and train through it.

The names here load on first use, so that importing the package, as the CLI does, is instant.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from trueup.errors import InputError, MissingExtraError, TrainingError
from trueup.lazy import on_first_use

if TYPE_CHECKING:
    from trueup import bias, labels, ood, robustness, shift, uncertainty, weak
    from trueup.labels.classifier import RelabelClassifier
    from trueup.report import Report
    from trueup.workflows.attack import attack
    from trueup.workflows.audit import audit
    from trueup.workflows.fit import fit
    from trueup.workflows.model import Model, load
    from trueup.workflows.rarity import rarity
    from trueup.workflows.zero_shot import zero_shot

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
    "rarity",
    "robustness",
    "shift",
    "uncertainty",
    "weak",
    "zero_shot",
]

_HOMES = {
    "attack": "workflows.attack",
    "audit": "workflows.audit",
    "fit": "workflows.fit",
    "load": "workflows.model",
    "rarity": "workflows.rarity",
    "zero_shot": "workflows.zero_shot",
    "Model": "workflows.model",
    "RelabelClassifier": "labels.classifier",
    "Report": "report",
}
_TOPICS = ["bias", "labels", "ood", "robustness", "shift", "uncertainty", "weak"]
__getattr__ = on_first_use(__name__, _HOMES | dict.fromkeys(_TOPICS, ""))


def __dir__() -> list[str]:
    return __all__
