"""Check what ``fit --eps`` is asked to do, before any work is done."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from trueup.data import Dataset, Kind
from trueup.errors import InputError, listed, require_deep
from trueup.workflows.fitting.catalogue import DEFENCES, METHODS
from trueup.workflows.fitting.remedies import parse_methods

_DEFAULT = "pgd"
_TO_MEASURE = "To measure another kind of model, fit without --eps and run trueup attack."


def parse_defences(
    given: str | Iterable[str] | None, mask: Any, metric: str
) -> list[tuple[str, ...]]:
    """Each stack as its one defence, followed by any methods for wrong labels."""
    require_deep("Training against an attack")
    if metric == "macro-f1":
        raise InputError(
            "With --eps, use accuracy or balanced-accuracy: a proof bounds only those."
        )
    plans = []
    for stack in [given] if isinstance(given, str) else given or [_DEFAULT]:
        names = [name.strip().lower() for name in stack.split("+")]
        if unknown := [name for name in names if name not in DEFENCES | METHODS]:
            raise InputError(
                f"--eps trains a network, and has no method named '{unknown[0]}'. Choose from "
                f"{listed(DEFENCES, 9)}; plain training is always tried. {_TO_MEASURE}"
            )
        defences = [name for name in names if name in DEFENCES] or [_DEFAULT]
        others = [name for name in names if name not in DEFENCES]
        if len(defences) > 1:
            raise InputError(f"{listed(defences)} cannot be stacked. Repeat --method to compare.")
        if others:
            parse_methods("+".join(others), mask)
            # 'balanced' would move the decision after the network had been hardened around it.
            if "atcl" in defences or "balanced" in others:
                raise InputError(f"'{defences[0]}' cannot be stacked with {listed(others)}.")
        plans.append((defences[0], *others))
    if len({plan[0] == "atcl" for plan in plans}) > 1:
        raise InputError("'atcl' reads each label as a class that the row is not. Use it alone.")
    return list(dict.fromkeys(plans))


def require_attackable(dataset: Dataset, encoder: str | None) -> None:
    """Refuse data that no network here can be trained on under attack, and say what can be done."""
    if dataset.modality == "text":
        raise InputError(
            "--eps trains on images or numbers, and an edit to a text has no gradient. "
            f"{_TO_MEASURE} Or give --embeddings, to withstand small changes of those."
        )
    if encoder not in (None, "pixels"):
        raise InputError("--eps trains a small network on the pixels, so it takes no --encoder.")
    if others := [column.name for column in dataset.feature_columns if column.kind != Kind.NUMBER]:
        raise InputError(
            f"--eps trains a network on numbers; it cannot train trees, nor use {listed(others)}. "
            f"Leave those out with --ignore, or write them as numbers. {_TO_MEASURE}"
        )
