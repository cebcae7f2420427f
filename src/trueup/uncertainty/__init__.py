"""Calibration and conformal thresholds, also from noisy labels."""

from trueup.uncertainty.calibration import fit_sharpness
from trueup.uncertainty.conformal import alarm_threshold, set_thresholds

__all__ = ["alarm_threshold", "fit_sharpness", "set_thresholds"]
