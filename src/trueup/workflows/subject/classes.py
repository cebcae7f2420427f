"""Match a model's outputs to the data's classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trueup.data import Labels
from trueup.data.cells import spelling_key
from trueup.errors import InputError, listed
from trueup.numerics.arrays import Ints

_MOST_UNKNOWN_ROWS = 0.2
_ADVICE = "Give the label of each output, in order, with --classes A,B."


def match_classes(labels: Labels, named: Sequence[Any] | None, outputs: int) -> tuple[Ints, bool]:
    """The output for each of the data's classes, and whether that rests on their order alone.

    Names bind first. Failing that, whole numbers from 0 are positions, and other labels are taken
    in sorted order if the outputs have no names. A few rare classes may have no output: -1.
    """
    given = [spelling_key(str(label)) for label in labels.classes]
    positions = [str(position) for position in range(outputs)]
    if named is not None:
        # "tabby, tabby cat" answers to either name; a whole name, then an exact one, comes first.
        known = {spelling_key(part): at for at, n in enumerate(named) for part in str(n).split(",")}
        known |= {spelling_key(str(name)): at for at, name in enumerate(named)}
        exact = {str(name): at for at, name in enumerate(named)}
        pairs = zip(labels.classes, given, strict=True)
        found = np.array([exact.get(str(label), known.get(key, -1)) for label, key in pairs])
        if (found >= 0).any():
            _require_most(labels, found, named)
            return found, False
    spelt = None if named is None else [spelling_key(str(name)) for name in named]
    if set(given) <= set(positions):
        return np.array(given, int), spelt not in (None, positions)
    if outputs == len(given) and spelt in (None, positions):
        return np.arange(outputs), True
    has = f"the classes {listed(named)}" if named else f"{outputs:,} outputs"
    raise InputError(
        f"The model has {has}, which do not fit the data's {len(given):,} classes "
        f"{listed(labels.classes)}. {_ADVICE}"
    )


def misfit(order: Sequence[Any]) -> InputError:
    """The error for outputs that plainly come in another order than was supposed."""
    return InputError(
        f"The model's outputs are not in the order of the data's classes; they fit "
        f"{listed(order, 20)}. {_ADVICE}"
    )


def _require_most(labels: Labels, found: Ints, named: Sequence[Any]) -> None:
    unknown = found < 0
    if labels.counts[unknown].sum() > _MOST_UNKNOWN_ROWS * labels.counts.sum() or (
        2 * unknown.sum() >= len(found)
    ):
        strange = [labels.classes[code] for code in np.flatnonzero(unknown)]
        raise InputError(
            f"The data has the classes {listed(strange)}, which the model lacks; it has "
            f"{listed(named)}. {_ADVICE}"
        )
