"""Proofs of robustness, and training that makes them succeed. Needs the ``deep`` extra."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trueup.errors import require_deep

require_deep("Certifying a network")

from trueup.robustness.certificates.certification import Certificate, certify  # noqa: E402
from trueup.robustness.certificates.tracing import UnsupportedLayerError  # noqa: E402

if TYPE_CHECKING:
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
    "UnsupportedLayerError",
    "certify",
]


def __getattr__(name: str) -> Any:
    """Import the rest on first use: the training loop and SciPy's statistics load slowly."""
    if name in __all__:
        home = "training" if name.endswith("Training") else "smoothing"
        return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
