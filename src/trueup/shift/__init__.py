"""Distribution shift: measure it, estimate what it costs, and adapt to it.

``source`` is always the old, labelled rows and ``target`` the new. Nothing here reads a new row's
label. ``DANN`` and ``RUDA`` need the ``deep`` extra.
"""

from typing import TYPE_CHECKING

from trueup.lazy import on_first_use
from trueup.shift.accuracy import atc_accuracy, confidence_accuracy
from trueup.shift.alignment import Alignment, coral, match_moments
from trueup.shift.columns import ColumnDrift
from trueup.shift.detection import Shift, detect_shift
from trueup.shift.diagnosis import Diagnosis, diagnose_shift
from trueup.shift.domains import effective_rows
from trueup.shift.priors import adjust_probs, bbse_priors, em_priors, invariance_floor
from trueup.shift.self_training import Transfer, self_train
from trueup.shift.timeline import Period, drift_over_time
from trueup.shift.weights import NoOverlapError, classifier_weights, kliep_weights, ulsif_weights

if TYPE_CHECKING:
    from trueup.shift.adversarial import DANN, RUDA  # noqa: F401

__all__ = [
    "Alignment",
    "ColumnDrift",
    "Diagnosis",
    "NoOverlapError",
    "Period",
    "Shift",
    "Transfer",
    "adjust_probs",
    "atc_accuracy",
    "bbse_priors",
    "classifier_weights",
    "confidence_accuracy",
    "coral",
    "detect_shift",
    "diagnose_shift",
    "drift_over_time",
    "effective_rows",
    "em_priors",
    "invariance_floor",
    "kliep_weights",
    "match_moments",
    "self_train",
    "ulsif_weights",
]

__getattr__ = on_first_use(
    __name__, {"generalisation": ""}, {"DANN": "adversarial", "RUDA": "adversarial"}
)
