"""Outlier names from a language model, kept in a file that the user can edit."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from trueup.data.files import digest, reading, write_atomically
from trueup.errors import InputError, unknown_name
from trueup.models.cache import cache_folder
from trueup.models.language import HubLanguageModel, LanguageModel, Message, excerpt
from trueup.ood.zero_shot.names import others, spoken
from trueup.ood.zero_shot.prompts import FAMILIES, FAR, FINE_GRAINED, NEAR, NO_MORE, listed_names
from trueup.ood.zero_shot.space import Modality
from trueup.progress import progress_bar

KINDS = ("far", "near", "fine-grained")

_FORMAT_VERSION = 1
_PER_CLASS = 3
_IN_ALL = 500
_PER_ROUND = 50
_MOST_FAMILIES = 10


@dataclass(frozen=True)
class Proposals:
    """How to ask a language model for outliers. It is sent the class names, and no data.

    Each answer is saved as it comes, and no question is asked twice. So a failed run resumes,
    edits to the file hold, and a complete file needs no language model.

    Attributes:
        kind: ``far`` for things unrelated to the classes' families, ``near`` for look-alikes of
            each class, or ``fine-grained`` for other classes of the same kind.
        language_model: Who is asked.
        count: How many names: for each class if ``near`` (3), else in all (500, or as many as
            come before the model only repeats itself).
        file: Where the answers are kept; by default in the cache folder.
    """

    kind: str = "far"
    language_model: LanguageModel = field(default_factory=HubLanguageModel)
    _: KW_ONLY
    count: int | None = None
    file: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise unknown_name("kind of outlier", self.kind, KINDS)
        if self.count is not None and self.count < 1:
            raise InputError("The count of proposals must be at least 1.")

    def path(self, classes: Sequence[Any], modality: Modality) -> Path:
        """The file of answers."""
        if self.file is not None:
            return Path(self.file)
        key = json.dumps([self._subject(classes, modality), self.language_model.name, self.count])
        return cache_folder() / "proposals" / f"{self.kind}-{digest(key.encode())[:16]}.json"

    def names(self, classes: Sequence[Any], modality: Modality) -> list[str]:
        """The proposed names, without repeats or classes.

        Raises:
            InputError: If the language model fails or gives no list. Earlier answers are kept.
        """
        subject, path = self._subject(classes, modality), self.path(classes, modality)
        answers = _Answers(path, subject, self.language_model)
        ask = self._look_alikes if self.kind == "near" else self._in_rounds
        with progress_bar("Asking for outliers", None):
            ask(answers, subject["classes"], modality)
        lists = (names for key, names in answers.lists.items() if key != "families")
        if names := others(chain.from_iterable(lists), classes):
            return names
        raise InputError(
            f"No proposal in {path} names anything but a class. Add some, or delete the file and "
            "ask a larger language model."
        )

    def _look_alikes(self, answers: _Answers, classes: list[str], modality: Modality) -> None:
        count = self.count or _PER_CLASS
        for name in classes:
            answers.get(f"like {name}", NEAR.chat(modality, [name], count), count, classes)

    def _in_rounds(self, answers: _Answers, classes: list[str], modality: Modality) -> None:
        prompt, about, count = FINE_GRAINED, classes, self.count or _IN_ALL
        if self.kind == "far":
            most = min(_MOST_FAMILIES, math.ceil(len(classes) / 2))
            families = answers.get("families", FAMILIES.chat(modality, classes, most), most, [])
            prompt, about = FAR, families or classes
        found: list[str] = []
        for number, done in enumerate(range(0, count, _PER_ROUND), start=1):
            wanted = min(_PER_ROUND, count - done)
            chat = prompt.chat(modality, about, wanted, found)
            if not (new := answers.get(f"round {number}", chat, wanted, classes + about + found)):
                break
            found += new

    def _subject(self, classes: Sequence[Any], modality: Modality) -> dict[str, Any]:
        return {"kind": self.kind, "modality": modality, "classes": sorted(map(spoken, classes))}


class _Answers:
    """The lists that a language model has given, by question, in step with their file."""

    def __init__(self, path: Path, subject: dict[str, Any], model: LanguageModel) -> None:
        self._path, self._subject, self._model = path, subject, model
        self.lists = self._read() if path.exists() else {}

    def get(self, key: str, chat: list[Message], count: int, taken: list[str]) -> list[str]:
        """The saved answer; or else up to ``count`` new names from the model, which are saved."""
        if key in self.lists:
            return self.lists[key]
        try:
            answer = self._model.reply(chat, 32 + 8 * count, listing=True)
            if not (names := listed_names(answer)):
                raise InputError(
                    f"The language model gave no list of names, but: '{excerpt(answer)}'"
                )
        except InputError as error:
            kept = f"\nThe answers so far are kept in {self._path}; '{key}' is the next to add."
            raise InputError(f"{error}{kept * bool(self.lists)}") from None
        self.lists[key] = others(names, [*taken, NO_MORE])[:count]
        content = {"format_version": _FORMAT_VERSION, **self._subject, "answers": self.lists}
        write_atomically(self._path, json.dumps(content, indent=2, ensure_ascii=False).encode())
        return self.lists[key]

    def _read(self) -> dict[str, list[str]]:
        with reading(self._path):
            content = json.loads(self._path.read_bytes())
        lists = content.get("answers") if isinstance(content, dict) else None
        if not isinstance(lists, dict) or not all(
            isinstance(names, list) and all(isinstance(name, str) for name in names)
            for names in lists.values()
        ):
            raise InputError(
                f"{self._path} is not a file of proposals, whose 'answers' are lists of names in "
                "quotes. Mend it, or choose another --proposals."
            )
        if content.get("format_version") != _FORMAT_VERSION:
            raise InputError(f"{self._path} was written by another version of trueup.")
        if changed := [key for key, value in self._subject.items() if content.get(key) != value]:
            raise InputError(
                f"The proposals in {self._path} differ from this run in their {changed[0]}. Delete "
                "the file, or choose another --proposals."
            )
        return lists
