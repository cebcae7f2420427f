"""Give votes and labels one list of classes, and refuse votes for a class that does not exist."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from trueup.data.cells import spelling_key
from trueup.data.labels import Labels, class_positions
from trueup.data.votes import Votes
from trueup.errors import InputError, listed

_FEWEST_VOTES = 5


def share_classes(
    votes: Votes, labels: Labels, classes: Sequence[Any] | None = None, *, complete: bool = False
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
    if "-1" in (spelling_key(str(name)) for name in labels.classes):
        raise InputError(
            "The labels include -1, which among votes means to abstain. Leave unknown labels "
            "empty; if -1 is a class, rename it in the labels and the votes."
        )
    known = list(labels.classes)
    if classes is not None:
        for at in np.flatnonzero(class_positions(known, classes) < 0):
            raise InputError(f"The label '{known[at]}' is not among --classes {listed(classes)}.")
    cast = np.flatnonzero(np.bincount(votes.choice, votes.counts))
    voted = [votes.classes[code] for code in cast]
    strangers = cast[class_positions(voted, known if classes is None else classes) < 0]
    for code in strangers:
        if classes is not None or complete or _is_slip(votes, code, known, cast, strangers):
            source = votes.sources[votes.voter[votes.choice == code][0]]
            others = list(classes or known) or [v for v in voted if v != votes.classes[code]]
            raise InputError(
                f"Source '{source}' votes for an unknown class, '{votes.classes[code]}'. The "
                f"classes are {listed(others, 20)}. Write votes as the labels are written"
                + ("." if classes else ", or, if it is a class, list them all with --classes.")
            )
    for more in (voted, list(classes or [])):
        known += [n for n, at in zip(more, class_positions(more, known), strict=True) if at < 0]
    labels = labels.with_classes(known)
    return votes.among(labels.classes, class_positions(votes.classes, labels.classes)), labels


def _is_slip(votes: Votes, code: int, known: list[Any], cast: Any, strangers: Any) -> bool:
    """Whether a class that no label has is likelier a mistake than a class."""
    if not known:
        return False
    name, ballots = votes.classes[code], votes.choice == code
    voters = votes.voter[ballots]
    keys = [spelling_key(str(label)) for label in known]
    if isinstance(name, int):  # numbered classes leave no gap
        numbers = {*keys, *(str(votes.classes[other]) for other in cast)}
        out_of_place = not {str(name - 1), str(name + 1)} & numbers
    else:
        unnumbered = not any(character.isdigit() for character in str(name))
        out_of_place = unnumbered and bool(
            get_close_matches(spelling_key(str(name)), keys, 1, 0.75)
        )
    private = len(voters) == 1 and (votes.voter == voters[0]).sum() > 1 and len(votes.sources) > 1
    return bool(
        len(strangers) == len(cast)
        or out_of_place
        or private
        or votes.counts[ballots].sum() < _FEWEST_VOTES
    )
