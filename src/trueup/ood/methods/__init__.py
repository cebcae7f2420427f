"""Train a network to know foreign inputs, with :func:`trueup.training.train`. Needs ``deep``."""

import trueup.training  # noqa: F401 (first, to name the extra if PyTorch is missing)
from trueup.ood.methods.exposure import DivOE, EnergyExposure, OutlierExposure
from trueup.ood.methods.virtual import VOS

__all__ = ["VOS", "DivOE", "EnergyExposure", "OutlierExposure"]
