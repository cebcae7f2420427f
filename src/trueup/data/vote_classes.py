"""Give votes and labels one list of classes, and refuse votes for a class that does not exist."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, TypeAlias

import numpy as np

from trueup.data.cells import spelling_key
from trueup.data.labels import Labels, class_positions
from trueup.data.votes import Votes
from trueup.errors import InputError, listed

Classes: TypeAlias = int | str | Iterable[Any] | None
"""Their number, their names, or those names with commas between."""

_FEWEST_VOTES = 5
_NO_OPINION = frozenset({"unknown", "unsure", "none", "skip", "skipped", "not sure", "dont know"})


def parse_classes(classes: Classes) -> list[Any] | None:
    """The classes as a list.

    >>> parse_classes(2), parse_classes("0,1"), parse_classes("a, b")
    ([0, 1], [0, 1], ['a', 'b'])
    """
    if isinstance(classes, int | np.integer):
        return list(range(classes))
    if not isinstance(classes, str):
        return None if classes is None else list(classes)
    names = [name.strip() for name in classes.split(",") if name.strip()]
    return list(map(int, names)) if all(map(str.isdecimal, names)) else list(names)


def among_classes(votes: Votes, classes: list[Any]) -> Votes:
    """Number the votes among these classes, and refuse a vote for any other."""
    positions = class_positions(votes.classes, classes)
    for ballot in np.flatnonzero((positions[votes.choice] < 0) & (votes.counts > 0)):
        raise _unknown(votes, votes.choice[ballot], classes, "")
    return votes.among(classes, positions)


def share_classes(
    votes: Votes, labels: Labels, classes: Classes = None, *, complete: bool = False
) -> tuple[Votes, Labels]:
    """Number both among the same sorted classes, spelt as the labels spell them.

    A few labels may well miss a class, so one that only the votes have is accepted, unless it
    looks like a slip.

    Args:
        votes: The votes.
        labels: Labels of any rows; there may be none.
        classes: All the classes, if the user has listed them.
        complete: Whether the labels are sure to show every class.
    """
    known, more = list(labels.classes), parse_classes(classes)
    if "-1" in _keys(known):
        raise InputError(
            "The labels include -1, which among votes means to abstain. Leave unknown labels "
            "empty; if -1 is a class, rename it in the labels and the votes."
        )
    if more is None:
        cast = np.flatnonzero(np.bincount(votes.choice, votes.counts))
        more = [votes.classes[code] for code in cast]
        for code in cast[class_positions(more, known) < 0] if known else ():
            if why := "No row has that label." if complete else _slip(votes, code, labels, more):
                raise _unknown(votes, code, known, f" {why} If it is a class, use --classes.")
        _require_sound_labels(labels, more)
    else:
        for at in np.flatnonzero(class_positions(known, more) < 0):
            raise InputError(f"The label '{known[at]}' is not among --classes {listed(more)}.")
    known += [name for name, at in zip(more, class_positions(more, known), strict=True) if at < 0]
    labels = labels.with_classes(known)
    return among_classes(votes, labels.classes), labels


def _unknown(votes: Votes, code: int, classes: list[Any], more: str) -> InputError:
    source = votes.sources[votes.voter[votes.choice == code][0]]
    return InputError(
        f"Source '{source}' votes for an unknown class, '{votes.classes[code]}'. The classes are "
        f"{listed(classes, 20)}.{more}"
    )


def _slip(votes: Votes, code: int, labels: Labels, voted: list[Any]) -> str | None:
    """Why a class that no label has is likelier a mistake than a class, if it is."""
    name, ballots = votes.classes[code], votes.choice == code
    known, cast = set(_keys(labels.classes)), set(_keys(voted))
    if not known & cast:
        return "Write votes as the labels are written."
    if spelling_key(str(name)).replace("'", "") in _NO_OPINION:
        return "To abstain, leave the cell empty."
    if _barely_sampled(labels):
        return None
    if all(isinstance(label, int) for label in [*voted, *labels.classes]):
        if any({label + shift for label in voted} == set(labels.classes) for shift in (-1, 1)):
            return "The votes seem to count from another number than the labels."
        if not {str(name - 1), str(name + 1)} & (known | cast):
            return "It leaves a gap in the numbering."
    if twin := _misspelt(name, known):
        return f"It is nearly spelt as '{twin}'."
    if votes.counts[ballots].sum() < _FEWEST_VOTES:
        return f"It has under {_FEWEST_VOTES} votes."
    voters = votes.voter[ballots]
    if len(voters) == 1 and (votes.voter == voters[0]).sum() > 1 and len(votes.sources) > 1:
        return "No other source votes for it."
    return None


def _require_sound_labels(labels: Labels, voted: list[Any]) -> None:
    unvoted = (class_positions(labels.classes, voted) < 0) & (labels.counts < _FEWEST_VOTES)
    for code in () if _barely_sampled(labels) else np.flatnonzero(unvoted):
        if twin := _misspelt(labels.classes[code], _keys(voted)):
            raise InputError(
                f"The label '{labels.classes[code]}' has no votes, and is nearly spelt as "
                f"'{twin}'. Mend it, or, if it is a class, list them all with --classes."
            )


def _barely_sampled(labels: Labels) -> bool:
    """Where several classes were seen just once or twice, others will not have been seen."""
    return bool((labels.counts <= 2).sum() >= 3)


def _misspelt(name: Any, others: Iterable[str]) -> str | None:
    key = spelling_key(str(name))
    numbered = any(character.isdigit() for character in key)  # "grade 1" is no slip for "grade 2"
    return None if numbered else next(iter(get_close_matches(key, list(others), 1, 0.75)), None)


def _keys(classes: Iterable[Any]) -> list[str]:
    return [spelling_key(str(name)) for name in classes]
