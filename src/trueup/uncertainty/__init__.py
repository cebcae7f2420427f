"""Calibration, conformal sets, deferral, and the parts of a network's uncertainty.

The wrappers of networks need the ``deep`` extra.
"""

from typing import TYPE_CHECKING

from trueup.lazy import on_first_use
from trueup.numerics.conformal import alarm_threshold
from trueup.uncertainty.calibration import fit_sharpness
from trueup.uncertainty.conformal import at_coverage, class_thresholds, set_thresholds
from trueup.uncertainty.deferral import Deferral, deferral_curve
from trueup.uncertainty.measures import Calibration, Reliability, measure_calibration
from trueup.uncertainty.sets import ConformalIntervals, ConformalSets
from trueup.uncertainty.surprise import Density, Reconstruction

if TYPE_CHECKING:
    from trueup.uncertainty.wrappers import Dropout, Ensemble, MeanVariance, Uncertainty

__all__ = [
    "Calibration",
    "ConformalIntervals",
    "ConformalSets",
    "Deferral",
    "Density",
    "Dropout",
    "Ensemble",
    "MeanVariance",
    "Reconstruction",
    "Reliability",
    "Uncertainty",
    "alarm_threshold",
    "at_coverage",
    "class_thresholds",
    "deferral_curve",
    "fit_sharpness",
    "measure_calibration",
    "set_thresholds",
]

__getattr__ = on_first_use(
    __name__, {}, dict.fromkeys(["Dropout", "Ensemble", "MeanVariance", "Uncertainty"], "wrappers")
)
