"""Train a network through wrong labels, with :func:`trueup.training.train`. Needs ``deep``."""

import trueup.training  # noqa: F401 (first, to name the extra if PyTorch is missing)
from trueup.labels.methods.adaptation import AdaptationLayer, Masking
from trueup.labels.methods.correction import (
    BackwardCorrection,
    ForwardCorrection,
    LocalCorrection,
    Reweighting,
)
from trueup.labels.methods.divide import DivideMix
from trueup.labels.methods.margin import AreaUnderMargin
from trueup.labels.methods.pencil import Pencil
from trueup.labels.methods.regularisers import Bootstrap, EntropyPenalty, Mixup
from trueup.labels.methods.selection import CoTeaching, Sigua, SiguaBackward, SmallLoss
from trueup.training.sharpness import SAM

__all__ = [
    "SAM",
    "AdaptationLayer",
    "AreaUnderMargin",
    "BackwardCorrection",
    "Bootstrap",
    "CoTeaching",
    "DivideMix",
    "EntropyPenalty",
    "ForwardCorrection",
    "LocalCorrection",
    "Masking",
    "Mixup",
    "Pencil",
    "Reweighting",
    "Sigua",
    "SiguaBackward",
    "SmallLoss",
]
