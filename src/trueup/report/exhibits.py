"""The evidence that a check shows. Each kind has a bounded size, and a macro in the page."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from trueup.numerics.arrays import Flags, Floats


@dataclass(frozen=True)
class Example:
    """One row, as a person would want to see it.

    Attributes:
        row: Its position.
        label: Its label, or None.
        id: The user's name for it.
        thumbnail: A ``data:`` URL of its image.
        text: The start of its text.
        cells: Some of its cells, by column.
        suggested: The label that it should probably have.
        score: The check's score, formatted.
        odd: The cells that explain the finding, by column.
    """

    row: int
    label: str | None
    id: str | None = None
    thumbnail: str | None = None
    text: str | None = None
    cells: dict[str, str] = field(default_factory=dict)
    suggested: str | None = None
    score: str = ""
    odd: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Examples:
    """Rows, in groups that belong together; ``headings`` has one for each group, or none."""

    title: str
    groups: list[list[Example]]
    headings: list[str] = field(default_factory=list)
    score_name: str = ""


@dataclass(frozen=True)
class Listing:
    """A plain table."""

    title: str
    header: list[str]
    lines: list[list[str]]


@dataclass(frozen=True)
class Bars:
    """A named value a bar, with its caption; ``marked`` bars are drawn as a warning.

    A bar of the ``full`` value fills the width; by default, the longest does.
    """

    title: str
    bars: list[tuple[str, float, str]]
    marked: frozenset[str] = frozenset()
    full: float | None = None


@dataclass(frozen=True)
class Heatmap:
    """A transition matrix, with true classes down and given labels across."""

    title: str
    classes: list[str]
    shares: list[list[float]]


@dataclass(frozen=True)
class Histogram:
    """Counts of a score on a log scale, and how many in each bin were flagged."""

    title: str
    edges: list[float]
    counts: list[int]
    flagged: list[int]

    @classmethod
    def of(cls, title: str, scores: Floats, flagged: Flags, span: tuple[float, float]) -> Histogram:
        """Bin the scores that are not NaN; those outside ``span`` go in the end bins."""
        known = ~np.isnan(scores)
        scores = scores[known].clip(*span)
        counts, edges = np.histogram(scores, 40, span)
        return cls(
            title,
            edges.tolist(),
            counts.tolist(),
            np.histogram(scores[flagged[known]], edges)[0].tolist(),
        )


@dataclass(frozen=True)
class Curve:
    """A share at evenly spaced, named steps: (name, share, least, greatest of its interval)."""

    title: str
    points: list[tuple[str, float, float, float]]


@dataclass(frozen=True)
class Contrast:
    """A row beside the change to it that misleads a model. It has pictures, passages or cells.

    Attributes:
        row: Its position.
        label: Its label, which the model gave it.
        mistaken: What the model says after the change.
        pictures: ``data:`` URLs of the image, of the change magnified, and of the changed image.
        size: How large the change of an image is.
        passages: A text in pieces, each as (before, after).
        cells: The (column, before, after) of each changed cell.
    """

    row: int
    label: str
    mistaken: str
    pictures: list[str] = field(default_factory=list)
    size: str = ""
    passages: list[tuple[str, str]] = field(default_factory=list)
    cells: list[tuple[str, str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Contrasts:
    """Rows before and after an attack."""

    title: str
    rows: list[Contrast]


Exhibit: TypeAlias = Examples | Listing | Bars | Heatmap | Histogram | Curve | Contrasts
