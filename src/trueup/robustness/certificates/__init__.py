"""Proofs of robustness, and training that makes them succeed. Needs the ``deep`` extra."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trueup.errors import require_deep
from trueup.lazy import on_first_use

require_deep("Certifying a network")

from trueup.robustness.certificates.certification import Certificate, certify  # noqa: E402
from trueup.robustness.certificates.tracing import UnsupportedLayerError  # noqa: E402

if TYPE_CHECKING:
    from trueup.robustness.certificates.narrowing import Sparsity, interval_init
    from trueup.robustness.certificates.smoothing import SmoothedCertificate, SmoothedClassifier
    from trueup.robustness.certificates.training import (
        CertifiedTraining,
        NoiseTraining,
        SemidefiniteTraining,
    )

__all__ = [
    "Certificate",
    "CertifiedTraining",
    "NoiseTraining",
    "SemidefiniteTraining",
    "SmoothedCertificate",
    "SmoothedClassifier",
    "Sparsity",
    "UnsupportedLayerError",
    "certify",
    "interval_init",
]
# The training loop and SciPy's statistics load slowly.
__getattr__ = on_first_use(
    __name__,
    dict.fromkeys(["SmoothedCertificate", "SmoothedClassifier"], "smoothing")
    | dict.fromkeys(["CertifiedTraining", "NoiseTraining", "SemidefiniteTraining"], "training")
    | dict.fromkeys(["Sparsity", "interval_init"], "narrowing"),
)
