"""Defences that are known to give false security, to study and to test evaluations with.

They hide a network's gradients and leave its adversarial examples in place (Athalye et al., 2018;
Sitawarin et al., 2022). :func:`trueup.robustness.evaluate` attacks them adaptively, and ``fit``
never chooses them. They need the ``deep`` extra.
"""

from trueup.errors import require_deep

require_deep("An input transformation")

from trueup.robustness.transforms.barrage import BaRT  # noqa: E402
from trueup.robustness.transforms.base import Averaged, Transform  # noqa: E402
from trueup.robustness.transforms.distillation import Distillation, Tempered, distil  # noqa: E402
from trueup.robustness.transforms.quilting import Quilting  # noqa: E402
from trueup.robustness.transforms.simple import JPEG, BitDepth, CropRescale  # noqa: E402
from trueup.robustness.transforms.variation import TotalVariation  # noqa: E402

__all__ = [
    "JPEG",
    "Averaged",
    "BaRT",
    "BitDepth",
    "CropRescale",
    "Distillation",
    "Quilting",
    "Tempered",
    "TotalVariation",
    "Transform",
    "distil",
]
