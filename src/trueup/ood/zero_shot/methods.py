"""The zero-shot methods: which names compete with the classes, and the score of the contest."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from trueup.errors import InputError
from trueup.numerics.arrays import Floats
from trueup.ood.zero_shot.names import Names, find_wordnet, others, read_names, read_wordnet
from trueup.ood.zero_shot.proposals import Proposals
from trueup.ood.zero_shot.scores import eoe, mcm, mine_negatives, neglabel
from trueup.ood.zero_shot.space import Space

Rivals = dict[str, Floats]
"""Names that are no class, with their vectors."""


class ZeroShotMethod(Protocol):
    """What :class:`ZeroShot` needs of a method."""

    def rivals(self, classes: Sequence[Any], space: Space) -> Rivals:
        """The names that compete with the classes."""

    def score(self, known: Floats, rivals: Floats, space: Space) -> Floats:
        """Each row's score, from its cosines with the classes and with the rivals."""


@dataclass(frozen=True)
class MCM:
    """Maximum concept matching: a row is foreign if no class stands out. See :func:`mcm`."""

    def rivals(self, classes: Sequence[Any], space: Space) -> Rivals:
        """None."""
        if len(classes) < 2:
            raise InputError(
                f"MCM compares classes, and '{classes[0]}' is the only one. Name more, or use "
                "--method neglabel."
            )
        return {}

    def score(self, known: Floats, rivals: Floats, space: Space) -> Floats:
        """The paper's, on raw cosines."""
        return mcm(known)


@dataclass(frozen=True)
class NegLabel:
    """Sets the classes against many words that are far from all of them. See :func:`neglabel`.

    Attributes:
        words: The candidates: a list, a file with one on each line, or a WordNet folder, whose
            nouns and adjectives are mined apart. By default the installed WordNet.
        most_words: A longer list is sampled down to this, since each word is embedded once.
        share: Of the candidates, the part that is kept.
        group_size: About how many words compete at a time.
        seed: Seeds the sample and the groups.
    """

    words: Names | None = None
    _: KW_ONLY
    most_words: int = 10_000
    share: float = 0.15
    group_size: int = 100
    seed: int = 0

    def __post_init__(self) -> None:
        if not (0 < self.share <= 1 and min(self.most_words, self.group_size) >= 1):
            raise InputError("share must be in (0, 1], and most_words and group_size at least 1.")

    def rivals(self, classes: Sequence[Any], space: Space) -> Rivals:
        """The mined words, shuffled."""
        nouns, adjectives = self._candidates()
        words, nouns_end = others(nouns + adjectives, classes), len(others(nouns, classes))
        if not words:
            raise InputError("The word list has no word that is not a class.")
        random = np.random.default_rng(self.seed)
        sample = random.permutation(len(words))[: self.most_words]
        targets, mined = space.embed_names(classes), []
        for are_adjectives in False, True:
            if part := [words[at] for at in sample if (at >= nouns_end) == are_adjectives]:
                vectors = space.embed_names(part, adjectives=are_adjectives)
                mined += [
                    (part[at], vectors[at]) for at in mine_negatives(vectors, targets, self.share)
                ]
        return dict(mined[at] for at in random.permutation(len(mined)))

    def score(self, known: Floats, rivals: Floats, space: Space) -> Floats:
        """The paper's, at the encoder's own temperature."""
        groups = max(rivals.shape[1] // self.group_size, 1)
        return neglabel(known, rivals, temperature=space.temperature, groups=groups)

    def _candidates(self) -> tuple[list[str], list[str]]:
        source = find_wordnet() if self.words is None else self.words
        if isinstance(source, str | os.PathLike) and os.path.isdir(source):  # noqa: PTH112
            return read_wordnet(Path(source), "noun"), read_wordnet(Path(source), "adj")
        return read_names(source), []


@dataclass(frozen=True)
class EOE:
    """Sets the classes against outliers that a language model envisions. See :func:`eoe`.

    Attributes:
        outliers: How to ask for their names; or the names, as a list or a file.
        weight: Of the likeliest outlier against the likeliest class.
    """

    outliers: Proposals | Names = field(default_factory=Proposals)
    _: KW_ONLY
    weight: float = 0.25

    def rivals(self, classes: Sequence[Any], space: Space) -> Rivals:
        """The outliers' names, without repeats or classes."""
        if isinstance(self.outliers, Proposals):
            names = self.outliers.names(classes, space.modality)
        else:
            names = others(read_names(self.outliers), classes)
        if not names:
            raise InputError("EOE has no outlier name that is not a class.")
        return dict(zip(names, space.embed_names(names), strict=True))

    def score(self, known: Floats, rivals: Floats, space: Space) -> Floats:
        """The paper's, on raw cosines."""
        return eoe(known, rivals, weight=self.weight)
