"""Sort the user's methods by the option that each serves. It imports nothing heavy."""

from __future__ import annotations

from collections.abc import Container, Iterable

from trueup.errors import InputError, require_deep, unknown_name
from trueup.workflows.adapting.catalogue import ADAPTATIONS
from trueup.workflows.exposing.catalogue import EXPOSURES
from trueup.workflows.fairness.catalogue import GROUP_METHODS
from trueup.workflows.fitting.catalogue import DEFENCES, METHODS, VOTE_METHODS

STAGES = {"--new": ADAPTATIONS, "--group": GROUP_METHODS, "--outliers": EXPOSURES}
"""The options that add a stage after training, and the methods of each."""

Stacks = list[tuple[str, ...]]


def sort_methods(
    method: str | Iterable[str] | None, given: Container[str]
) -> tuple[list[str] | None, dict[str, Stacks | None]]:
    """Take the stages' methods out of the stacks.

    Args:
        method: As for :func:`trueup.fit`.
        given: The options that the user gave.

    Returns:
        The stacks that are left for training itself, and those of each stage. Each is None if the
        user named nothing for it, so that its default holds. ``plain`` alone turns defaults off.
    """
    typed = [method] if isinstance(method, str) else list(method or ())
    stacks = [[name.strip().lower() for name in stack.split("+")] for stack in typed]
    owners = {name: option for option, entries in STAGES.items() for name in entries}
    known = ["plain", *METHODS, *VOTE_METHODS, *DEFENCES, *owners]
    for name in (name for stack in stacks for name in stack):
        if name not in known and "--eps" not in given:  # which has advice of its own
            raise unknown_name("method", name, known)
        if name in owners and owners[name] not in given:
            raise InputError(f"The method '{name}' needs {owners[name]}.")
        if name in owners and not STAGES[owners[name]][name].base:
            require_deep(f"The method '{name}'")

    def share(option: str | None) -> Stacks:
        parts = (tuple(name for name in stack if owners.get(name) == option) for stack in stacks)
        return list(filter(None, parts))

    unnamed: Stacks | None = [] if stacks == [["plain"]] else None
    left = ["+".join(stack) for stack in share(None)]
    return left or None, {option: share(option) or unnamed for option in STAGES}
