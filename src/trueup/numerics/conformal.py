"""Alarms with a guaranteed rate, from the scores of held-out ordinary rows."""

from __future__ import annotations

import math

import numpy as np

from trueup.errors import InputError
from trueup.numerics.arrays import Floats


def alarm_threshold(scores: Floats, false_alarms: float) -> float:
    """What a new score exceeds with at most that chance; infinite if scores are too few."""
    if not 0 < false_alarms < 1:
        raise InputError(f"false_alarms must be between 0 and 1, not {false_alarms}.")
    rank = int(np.ceil((len(scores) + 1) * (1 - false_alarms) - 1e-9))
    return float(np.sort(scores)[rank - 1]) if rank <= len(scores) else np.inf


def require_enough_rows(known: int, false_alarms: float) -> None:
    """Refuse a threshold that would be infinite, and so pass every row."""
    if alarm_threshold(np.zeros(known), false_alarms) == np.inf:
        least = math.ceil(1 / false_alarms - 1 - 1e-9)
        raise InputError(
            f"A threshold with {100 * false_alarms:g}% false alarms needs at least {least:,} "
            f"known rows to calibrate on, and there are {known:,}."
        )


def p_values(scores: Floats, ordinary: Floats) -> Floats:
    """The chance that an ordinary row scores at least as high as each of ``scores``."""
    below = np.searchsorted(np.sort(ordinary), scores)
    return (1 + len(ordinary) - below) / (1 + len(ordinary))
