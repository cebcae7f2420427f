"""What EOE asks a language model, and how the answers are read."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from trueup.models.language import Message
from trueup.ood.zero_shot.space import Modality

NO_MORE = "none"

_ITEM = re.compile(r"^[ \t]*(?:[-*•]|\d+[.)])[ \t]+(.+)$", re.MULTILINE)
_GLOSS = re.compile(r"[:(]|\s[-\N{EN DASH}\N{EM DASH}]\s")
_MOST_WORDS = 6
_MOST_LETTERS = 60

_WORDING = {
    "images": {"inputs": "photos", "things": "things", "alike": "look like"},
    "text": {"inputs": "texts", "things": "topics", "alike": "use much the same words as"},
}


@dataclass(frozen=True)
class Prompt:
    """A question, and for each modality a worked example: its names, and its answer."""

    question: str
    examples: dict[Modality, tuple[list[str], list[str]]]

    def chat(
        self, modality: Modality, names: Sequence[str], count: int, taken: Sequence[str] = ()
    ) -> list[Message]:
        """The worked example, then the question about ``names``."""

        def ask(names: Sequence[str], count: int) -> str:
            question = self.question.format(names=_quoted(names), count=count, **_WORDING[modality])
            return f"{question} Answer with a bulleted list of short names, and nothing else."

        example, answer = self.examples[modality]
        exclusion = f" Leave out {_quoted(taken)}. If there are no others, list {NO_MORE}."
        return [
            {"role": "user", "content": ask(example, len(answer))},
            {"role": "assistant", "content": "\n".join(f"- {name}" for name in answer)},
            {"role": "user", "content": ask(names, count) + exclusion * bool(taken)},
        ]


FAMILIES = Prompt(
    "I sort {inputs} into these classes: {names}. Name up to {count} broad families that cover "
    "the classes.",
    {
        "images": (["tulip", "violin", "rose", "trumpet"], ["flowers", "musical instruments"]),
        "text": (["chess", "asthma", "poker", "migraine"], ["games", "illnesses"]),
    },
)
FAR = Prompt(
    "I have {inputs} of these families: {names}. Name {count} {things} that may {alike} them, but "
    "belong to none of them and come from unrelated fields.",
    {
        "images": (
            ["flowers", "musical instruments"],
            [
                "fireworks",
                "coral reef",
                "plumbing",
                "pinwheel",
                "stained glass",
                "wooden staircase",
            ],
        ),
        "text": (
            ["games", "illnesses"],
            ["military strategy", "computer viruses", "elections", "car repair", "stock trading"],
        ),
    },
)
NEAR = Prompt(
    "I have {inputs} of the class {names}. Name {count} {things} that {alike} it, but are not it "
    "or a kind of it, and come from other fields.",
    {
        "images": (["tennis ball"], ["lime", "pom-pom", "chick"]),
        "text": (["chess opening"], ["shop opening", "military tactics", "job opening"]),
    },
)
FINE_GRAINED = Prompt(
    "I sort {inputs} into these classes, which are all of one kind: {names}. Name {count} other "
    "classes of that same kind.",
    {
        "images": (["tulip", "rose", "daisy"], ["orchid", "lily", "poppy", "iris", "carnation"]),
        "text": (
            ["asthma", "migraine", "flu"],
            ["diabetes", "eczema", "anaemia", "gout", "measles"],
        ),
    },
)


def listed_names(answer: str) -> list[str]:
    r"""The short items of a bulleted or numbered list, without their glosses.

    Examples:
        >>> listed_names("Here you are:\n1. **Red fox**: a wild dog\n- wolf (grey)\n- ???")
        ['Red fox', 'wolf']
    """
    items = _ITEM.findall(answer.rpartition("</think>")[2])
    names = [_GLOSS.split(item)[0].strip(" \t\r*_`\"'.,") for item in items]
    return [
        name
        for name in names
        if any(map(str.isalpha, name))
        and name.isprintable()
        and len(name.split()) <= _MOST_WORDS
        and len(name) <= _MOST_LETTERS
    ]


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(json.dumps(name, ensure_ascii=False) for name in names)
