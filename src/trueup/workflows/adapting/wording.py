"""A diagnosis in words, for the audit and for ``fit``."""

from __future__ import annotations

import numpy as np

from trueup.data import Dataset
from trueup.errors import listed
from trueup.report.result import percent
from trueup.shift import Diagnosis, Shift
from trueup.workflows.examples import class_name

HARMFUL_FLOOR = 0.01
"""The forced error from which features that hide the domain are warned against."""


def describe(shift: Shift, found: Diagnosis | None, dataset: Dataset) -> str:
    """What has changed, in a sentence."""
    size = f"distance {shift.distance:.2f}"
    if not shift.matters:
        if shift.matters is None:
            return "No difference was found, but the rows are too few to rule one out."
        most = shift.separation.gap.interval[1]
        return f"The new rows show no shift that matters ({size}; at most {most:.2f})."
    if found is not None and found.kind == "label":
        at = int(np.argmax(found.target_priors - found.source_priors))
        return (
            f"Label shift ({size}): the classes look as before, but "
            f"'{class_name(dataset, found.classes[at])}' has gone from "
            f"{percent(found.source_priors[at])} to about {percent(found.target_priors[at])}."
        )
    columns = f", most in {listed(shift.drifted, 3)}" * bool(shift.drifted)
    if shift.separation.overlaps:
        return f"Covariate shift ({size}): the new rows differ from the data{columns}."
    return (
        f"The new rows are another domain ({size}): {percent(shift.separation.overlap)} of "
        f"them overlap the data{columns.replace(', most', ', and they differ most')}."
    )
