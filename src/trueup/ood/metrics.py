"""How well a score tells foreign rows from known ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trueup.errors import InputError
from trueup.numerics.arrays import Floats


@dataclass(frozen=True)
class Separation:
    """Three summaries of two sets of scores.

    Attributes:
        auroc: The chance that a foreign row outscores a known one; ties count as half.
        aupr: Average precision, with the foreign rows as the positives.
        fpr95: The share of foreign rows accepted while 95% of the known ones are kept.
        rejected95: The other convention, OpenOOD's: the share of known rows rejected while 95% of
            the foreign ones are caught.
    """

    auroc: float
    aupr: float
    fpr95: float
    rejected95: float


def separation(known: Any, foreign: Any) -> Separation:
    """Compare the scores of known and foreign rows. Higher scores mean more foreign.

    Example:
        >>> separation([0.1, 0.2, 0.6], [0.5, 0.9]).fpr95
        0.5
    """
    known, foreign = _sorted_scores(known, "known"), _sorted_scores(foreign, "foreign")
    foreign_above, known_above = (len(s) - np.searchsorted(s, foreign) for s in (foreign, known))
    return Separation(
        auroc=float(placements(foreign, known).mean()),
        aupr=float((foreign_above / (foreign_above + known_above)).mean()),
        fpr95=float((foreign <= known[-1 - len(known) // 20]).mean()),
        rejected95=float((known >= foreign[len(foreign) // 20]).mean()),
    )


def placements(scores: Floats, others: Floats) -> Floats:
    """The share of ``others`` below each score, with ties counted as half (DeLong et al., 1988)."""
    others = np.sort(others)
    below, up_to = np.searchsorted(others, scores), np.searchsorted(others, scores, "right")
    return (below + up_to) / (2 * len(others))


def auroc_gain(known: Floats, foreign: Floats) -> tuple[float, float]:
    """The second score's AUROC less the first's, and its standard error, by DeLong's method.

    Args:
        known: (2, rows): both scores of the known rows.
        foreign: (2, rows).
    """
    caught, passed = (
        placements(one[1], other[1]) - placements(one[0], other[0])
        for one, other in ((foreign, known), (known, foreign))
    )
    variance = caught.var(ddof=1) / len(caught) + passed.var(ddof=1) / len(passed)
    return float(caught.mean()), float(variance**0.5)


def _sorted_scores(scores: Any, name: str) -> Floats:
    scores = np.asarray(scores, np.float64)
    if scores.ndim != 1 or not len(scores) or np.isnan(scores).any():
        raise InputError(f"The {name} scores must be one number for each row, and none NaN.")
    return np.sort(scores)
