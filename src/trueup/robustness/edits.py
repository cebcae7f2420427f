"""Small edits of a text that leave its meaning to a reader."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # kana and Han: each character counts as a word
_LETTER = rf"[^\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0980-\u0e4e]"  # with vowel marks
_WORD = re.compile(rf"[{_UNSPACED}]|(?:{_LETTER})+(?:['\u2019](?:{_LETTER})+)*")
_NEGATION = re.compile(r"(?i)no|not|nor|none|never|neither|nothing|cannot|without|.*n['\u2019]t")
_FILLERS = frozenset({"a", "an", "the", "please", "just"})
_SHORTEST_TO_MISSPELL = 3
_LONGEST_TO_MISSPELL = 30
_KEYS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_BESIDE = {
    key: row[max(at - 1, 0) : at] + row[at + 1 : at + 2]
    for row in _KEYS
    for at, key in enumerate(row)
}
_BESIDE |= {key.upper(): others.upper() for key, others in _BESIDE.items()}


class Edit(NamedTuple):
    """``text[start:end]`` becomes ``new``."""

    start: int
    end: int
    new: str

    def overlaps(self, other: Edit) -> bool:
        """Whether both change the same characters."""
        return self.start < other.end and other.start < self.end


def words_of(text: str) -> list[tuple[int, int]]:
    """Where each word starts and ends."""
    return [match.span() for match in _WORD.finditer(text)]


def may_edit(word: str) -> bool:
    """Numbers and negations may not change: a slip in them changes what is meant."""
    return not any(map(str.isdigit, word)) and not _NEGATION.fullmatch(word)


def typos(word: str) -> list[str]:
    """The word with one letter after the first dropped, doubled, transposed or mistyped."""
    if not _SHORTEST_TO_MISSPELL <= len(word) <= _LONGEST_TO_MISSPELL:
        return []
    slips = []
    for at in range(1, len(word)):
        head, letter, tail = word[:at], word[at], word[at + 1 :]
        slips += [head + tail, head + 2 * letter + tail, head + tail[:1] + letter + tail[1:]]
        slips += [head + key + tail for key in _BESIDE.get(letter, "")]
    return [slip for slip in dict.fromkeys(slips) if slip != word and may_edit(slip)]


def edits_of(
    text: str,
    words: Sequence[tuple[int, int]],
    at: int,
    synonyms: Mapping[str, Iterable[str]],
) -> tuple[list[Edit], list[Edit]]:
    """The character edits and the word edits of the word numbered ``at``.

    A word may be repeated, replaced by a synonym, dropped if it is a filler such as "the", or
    joined to the next or exchanged with it.
    """
    start, end = words[at]
    word = text[start:end]
    if not may_edit(word):
        return [], []
    gap = "" if re.match(f"[{_UNSPACED}]", word) else " "
    whole = [Edit(start, end, new) for new in (word + gap + word, *synonyms.get(word.lower(), ()))]
    if at + 1 < len(words) and text[end : words[at + 1][0]] == gap:
        next_start, next_end = words[at + 1]
        if word.lower() in _FILLERS:
            whole.append(Edit(start, next_start, ""))
        if may_edit(following := text[next_start:next_end]):
            pairs = word + following, following + gap + word
            whole += [Edit(start, next_end, new) for new in pairs if new != text[start:next_end]]
    return [Edit(start, end, slip) for slip in typos(word)], whole


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """The text after edits that do not overlap."""
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text
