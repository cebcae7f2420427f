"""The methods of ``fit --group``. It imports nothing heavy, so listing them is instant."""

from __future__ import annotations

from collections.abc import Sequence

from trueup.errors import InputError, listed
from trueup.workflows.fitting.catalogue import Entry

CONSTRAINTS = {
    "equalized-odds": Entry("Give all groups the same error rates in each class", base=True),
    "demographic-parity": Entry("Predict each class equally often in all groups", base=True),
}

GROUP_METHODS = CONSTRAINTS | {
    "dfr": Entry("A linear head on samples with groups of equal size", base=True),
    "group-dro": Entry("Train for the group that fares worst", "GroupDRO"),
    "irm": Entry("Rely only on what holds in every group", "IRM"),
}
"""Those that act in the loop have their classes in :mod:`trueup.shift.generalisation`."""


def group_methods(stacks: Sequence[Sequence[str]], *, fine_tune: bool = False) -> list[str]:
    """The names that the user gave: one constraint, or any of the other methods."""
    names = list(dict.fromkeys(name for stack in stacks for name in stack))
    if stacked := [stack for stack in stacks if len(stack) > 1]:
        raise InputError(f"The methods {listed(stacked[0])} cannot be stacked. Give one at a time.")
    if len(names) > 1 and CONSTRAINTS.keys() & names:
        raise InputError(
            f"The methods {listed(names)} have different aims, so they cannot be compared. "
            "Choose one."
        )
    if names and fine_tune:
        raise InputError(f"--fine-tune cannot be used with the method '{names[0]}'.")
    return names
