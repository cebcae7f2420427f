"""Check what ``fit`` is asked to do, before any data is read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from trueup.errors import InputError, listed, require_deep, unknown_name
from trueup.numerics.metrics import METRICS
from trueup.workflows.attacking.threat import Threat
from trueup.workflows.fairness.catalogue import group_methods
from trueup.workflows.fitting.catalogue import METHODS, VOTE_METHODS
from trueup.workflows.fitting.remedies import parse_methods
from trueup.workflows.hardening.plans import parse_defences
from trueup.workflows.purposes import STAGES, Stacks, sort_methods

_FOR_LABELS = (*STAGES, "--probs", "--fine-tune")
_CLASHES = {
    "--votes": (*_FOR_LABELS, "--eps", "--mask", "--epochs"),
    "--eps": _FOR_LABELS,
    "--group": ("--new",),
    "--embeddings": ("--clean", "--new", "--outliers"),
}
_ADVICE = {
    "--group": " Adapting would undo the balance between the groups.",
    "--embeddings": " Give both sets as .npz files of x and y.",
}


@dataclass(frozen=True)
class Plan:
    """The user's methods, by where they act. None leaves the choice to the defaults.

    Attributes:
        stacks: For training on labels, or against an attack.
        vote_methods: For training on votes.
        stages: For each of ``--new``, ``--group`` and ``--outliers``.
        threat: What ``--eps`` allows.
    """

    stacks: Stacks | None
    vote_methods: list[str] | None
    stages: dict[str, Stacks | None]
    threat: Threat | None


def make_plan(
    method: str | Iterable[str] | None, options: Mapping[str, Any], metric: str, norm: str
) -> Plan:
    """``options`` has each option's value by its name in the CLI, or None where it is not given."""
    if metric not in METRICS:
        raise unknown_name("metric", metric, METRICS)
    given = {name for name, value in options.items() if value is not None}
    for option, others in _CLASHES.items():
        if option in given and (clash := next((o for o in others if o in given), None)):
            raise InputError(f"{clash} cannot be used with {option}.{_ADVICE.get(option, '')}")
    if "--eps" not in given and norm != "linf":
        raise InputError("--norm says how --eps is measured. Give --eps too.")
    if "--outliers" in given:
        require_deep("Learning from --outliers")

    left, stages = sort_methods(method, given)
    group_methods(stages["--group"] or (), fine_tune="--fine-tune" in given)
    if "--votes" in given:
        return Plan(None, left and _for_votes(left), stages, None)
    if "--eps" in given:
        stacks = parse_defences(left, options["--mask"], metric)
        return Plan(stacks, None, stages, Threat.of(options["--eps"], norm=norm))
    stacks = parse_methods(left or (), options["--mask"])
    return Plan(None if left is None else stacks, None, stages, None)


def _for_votes(names: list[str]) -> list[str]:
    for name in names:
        if name.split("+")[0] in METHODS:
            raise InputError(
                f"'{name}' is for labels. With --votes, use {listed(VOTE_METHODS, 9)}."
            )
        if name not in VOTE_METHODS:
            raise unknown_name("method", name, VOTE_METHODS)
    return names
