"""Adversarial robustness: attacks, and a verdict drawn from them.

The names here load on first use. Those that attack a PyTorch network need ``deep``.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from trueup.lazy import on_first_use

if TYPE_CHECKING:
    from trueup.robustness.attacks.base import Attack, Iterative
    from trueup.robustness.attacks.bounded import APGD, FGSM, PGD
    from trueup.robustness.attacks.flow import Flow
    from trueup.robustness.attacks.minimal import FMN, DeepFool
    from trueup.robustness.attacks.patch import Patch
    from trueup.robustness.attacks.penalty import LBFGS, CarliniWagner
    from trueup.robustness.attacks.square import Square
    from trueup.robustness.attacks.transfer import Transfer
    from trueup.robustness.attacks.wrappers import BPDA, EOT
    from trueup.robustness.bridges import straight_through
    from trueup.robustness.corruptions import corrupt_images, corrupt_texts
    from trueup.robustness.evaluation import evaluate
    from trueup.robustness.result import Evaluation, Examples, Obstacle
    from trueup.robustness.table_space import TableSpace
    from trueup.robustness.tables import attack_array, attack_table
    from trueup.robustness.text import attack_text

__all__ = [
    "APGD",
    "BPDA",
    "EOT",
    "FGSM",
    "FMN",
    "LBFGS",
    "PGD",
    "Attack",
    "CarliniWagner",
    "DeepFool",
    "Evaluation",
    "Examples",
    "Flow",
    "Iterative",
    "Obstacle",
    "Patch",
    "Square",
    "TableSpace",
    "Transfer",
    "attack_array",
    "attack_table",
    "attack_text",
    "corrupt_images",
    "corrupt_texts",
    "evaluate",
    "straight_through",
]

_HOMES = {
    "Examples": "result",
    "Evaluation": "result",
    "Obstacle": "result",
    "TableSpace": "table_space",
    "attack_array": "tables",
    "attack_table": "tables",
    "attack_text": "text",
    "corrupt_images": "corruptions",
    "corrupt_texts": "corruptions",
}
_DEEP_HOMES = {
    "Attack": "attacks.base",
    "Iterative": "attacks.base",
    "APGD": "attacks.bounded",
    "FGSM": "attacks.bounded",
    "PGD": "attacks.bounded",
    "Flow": "attacks.flow",
    "FMN": "attacks.minimal",
    "DeepFool": "attacks.minimal",
    "Patch": "attacks.patch",
    "LBFGS": "attacks.penalty",
    "CarliniWagner": "attacks.penalty",
    "Square": "attacks.square",
    "Transfer": "attacks.transfer",
    "BPDA": "attacks.wrappers",
    "EOT": "attacks.wrappers",
    "straight_through": "bridges",
    "evaluate": "evaluation",
}
__getattr__ = on_first_use(__name__, _HOMES, _DEEP_HOMES)


def __dir__() -> list[str]:
    return __all__
