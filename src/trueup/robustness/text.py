"""Attack a text classifier with typos and word edits, by its scores alone.

One typo in each word shows which words the model leans on. Then, round by round, the edit of the
most telling words that lowers the margin most is kept (after Pruthi et al., 2019).
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trueup.errors import InputError
from trueup.numerics.arrays import Floats, Ints
from trueup.progress import progress_bar
from trueup.robustness.edits import Edit, apply_edits, edits_of, words_of
from trueup.robustness.queries import Target, falling_radii
from trueup.robustness.result import Evaluation

MOST_WORDS = 400
"""Only so many words at the start of a text are edited, or count towards its budget."""

_ROWS = 64
_WORDS_A_ROUND = 3
_TYPOS_A_WORD = 12
_LAST_LOOK = 200
_DECISIVE = 0.05  # a narrower win may be lost to rounding when the text is in another batch


def edit_budget(text: str, eps: float) -> int:
    """How many edits a radius allows: below 1 a share of the words, rounded up; else a count."""
    words = min(len(words_of(text)), MOST_WORDS)
    return min(math.ceil(eps * words - 1e-9) if eps < 1 else int(eps), words)


def attack_text(
    model: Any,
    texts: Sequence[str],
    y: Any,
    *,
    eps: float,
    synonyms: Mapping[str, Iterable[str]] | None = None,
    radii: Sequence[float] = (),
    seed: int = 0,
) -> Evaluation:
    """Search for a few edits of each text that make the model wrong.

    An edit is one typo in a word, or a word repeated, joined to the next, exchanged with it or
    replaced by a synonym, or a filler dropped. No word is edited twice, and numbers and English
    negations never are.

    Args:
        model: A scikit-learn pipeline, or a function from a list of texts to scores.
        texts: The rows.
        y: Their labels; for a function, the columns of its scores.
        eps: Below 1, the share of a text's words that may be edited, rounded up. From 1, the
            number of edits.
        synonyms: For a word in lower case, what may replace it.
        radii: Smaller radii for ``accuracy_at``. They cost nothing more.
        seed: Seeds the choice of typos.

    Returns:
        The verdicts. ``adversarial`` is a list of texts.

    Example:
        >>> def spam(texts):
        ...     return [[0.5, "prize" in text] for text in texts]
        >>> attack_text(spam, ["claim your prize", "see you at 8"], [1, 0], eps=1).robust.tolist()
        [False, True]
    """
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise InputError("attack_text takes a list of strings.")
    texts, radii = list(texts), falling_radii(eps, radii)
    if eps >= 1 and (eps % 1 or any(radius % 1 for radius in radii)):
        raise InputError(
            "For text, a radius is a share of the words, such as 0.1, or else a whole number of "
            "edits. Do not mix the two."
        )
    target, worst, radius = Target(model, texts, y), list(texts), np.full(len(texts), float(eps))
    rows = target.correct[: len(texts) * bool(eps)]
    with progress_bar("Attacking texts", len(rows)) as advance:
        for start in range(0, len(rows), _ROWS):
            drafts = [
                _Draft(row, texts[row], edit_budget(texts[row], eps), synonyms or {}, seed)
                for row in rows[start : start + _ROWS]
            ]
            _search(target, drafts)
            for draft in drafts:
                worst[draft.row] = draft.edited()
                enough = [r for r in radii if edit_budget(draft.text, r) >= len(draft.made)]
                radius[draft.row] = min(enough)
            advance(len(drafts))
    return target.verdict(worst, radius)


@dataclass
class _Draft:
    """A text as the search has edited it so far."""

    row: int
    text: str
    budget: int
    synonyms: Mapping[str, Iterable[str]]
    seed: int
    margin: float = np.inf
    made: list[Edit] = field(default_factory=list)

    def __post_init__(self) -> None:
        random, words = np.random.default_rng(self.seed), words_of(self.text)[:MOST_WORDS]
        self.choices: list[list[Edit]] = []  # for each word; the most telling first, once ranked
        for at in range(len(words)):
            slips, whole = edits_of(self.text, words, at, self.synonyms)
            slips = [slips[pick] for pick in random.permutation(len(slips))]
            if edits := slips[:1] + whole + slips[1:]:
                self.choices.append(edits)

    @property
    def open(self) -> bool:
        return self.margin > -_DECISIVE and len(self.made) < self.budget and bool(self.choices)

    def edited(self, *more: Edit) -> str:
        return apply_edits(self.text, [*self.made, *more])

    def keep(self, edit: Edit, margin: float) -> None:
        self.made.append(edit)
        self.margin = margin
        free = ([e for e in edits if not e.overlaps(edit)] for edits in self.choices)
        self.choices = [edits for edits in free if edits]


def _search(target: Target, drafts: list[_Draft]) -> None:
    rows: Ints = np.array([draft.row for draft in drafts])
    clean = target.leads([draft.text for draft in drafts], rows).min(axis=1)
    for draft, margin in zip(drafts, clean, strict=True):
        draft.margin = margin

    drafts = [draft for draft in drafts if draft.open]
    probes = [[edits[0] for edits in draft.choices] for draft in drafts]
    for draft, margins in zip(drafts, _margins(target, drafts, probes), strict=True):
        draft.choices = [draft.choices[at] for at in np.argsort(margins, kind="stable")]
        if margins.min() <= -_DECISIVE:
            draft.keep(draft.choices[0][0], margins.min())

    while drafts := [draft for draft in drafts if draft.open]:
        tried = [
            [edit for edits in draft.choices[:_WORDS_A_ROUND] for edit in edits[:_TYPOS_A_WORD]]
            for draft in drafts
        ]
        found = _margins(target, drafts, tried)
        # Before its last edit, a row that is nearly broken tries those that were passed over.
        more = [
            _passed_over(draft, edits) if _nearly_broken(draft, margins.min()) else []
            for draft, edits, margins in zip(drafts, tried, found, strict=True)
        ]
        for at, extra in enumerate(_margins(target, drafts, more)):
            draft, margins = drafts[at], np.concatenate([found[at], extra])
            if margins.min() < draft.margin:
                draft.keep((tried[at] + more[at])[margins.argmin()], margins.min())
            elif target.flat:  # labels show no progress, so press on: edits may add up
                draft.keep(tried[at][0], draft.margin)
            else:
                del draft.choices[:_WORDS_A_ROUND]


def _nearly_broken(draft: _Draft, margin: float) -> bool:
    return len(draft.made) + 1 == draft.budget and -_DECISIVE < margin < 0.6 * draft.margin


def _passed_over(draft: _Draft, tried: list[Edit]) -> list[Edit]:
    return [edit for edits in draft.choices for edit in edits if edit not in tried][:_LAST_LOOK]


def _margins(target: Target, drafts: list[_Draft], edits: list[list[Edit]]) -> list[Floats]:
    """The margin after each further edit of each draft, from one batch."""
    counts = [len(some) for some in edits]
    if not sum(counts):
        return [np.empty(0) for _ in drafts]
    texts = [draft.edited(edit) for draft, some in zip(drafts, edits, strict=True) for edit in some]
    margins = target.leads(texts, np.repeat([draft.row for draft in drafts], counts)).min(axis=1)
    return np.split(margins, np.cumsum(counts)[:-1])
