"""Class names and other words: from a list, a file or WordNet."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from trueup.data.cells import name_key
from trueup.data.files import reading
from trueup.errors import InputError, listed

Names: TypeAlias = str | os.PathLike[str] | Iterable[Any]

_PATH = re.compile(r"[^,]*(/[^,]*|\.csv|\.tsv)|.*\.txt")  # so that a missing file is not a name
_WORDNET_FOLDERS = (
    "/usr/share/wordnet",
    "/usr/share/wordnet-3.0/dict",
    "/usr/local/WordNet-3.0/dict",
    "~/nltk_data/corpora/wordnet",
)


def spoken(name: object) -> str:
    """A name as it goes into a prompt. SigLIP 2 was trained on lower case alone."""
    return name_key(str(name).replace("_", " "))


def read_names(source: Names) -> list[Any]:
    """The lines of a file, the parts of a string between its commas, or the items of a list."""
    if not isinstance(source, str | os.PathLike):
        return list(source)
    if isinstance(source, str) and not (os.path.isfile(source) or _PATH.fullmatch(source)):
        parts = source.split(",")
    else:
        with reading(path := Path(source)):
            parts = path.read_text("utf-8-sig").splitlines()
    return [part.strip() for part in parts if part.strip()]


def checked_classes(source: Names) -> list[Any]:
    """The classes, each with a name of its own that means something to an encoder."""
    classes = read_names(source)
    if not classes:
        raise InputError("There are no class names. Give them as in --classes cat,dog.")
    if unnamed := [name for name in classes if not any(map(str.isalpha, str(name)))]:
        raise InputError(
            "Zero-shot detection goes by what the names of the classes mean, and "
            f"{listed(unnamed)} are not words. Name the classes, as in 'cat' or 'the digit 7'."
        )
    names = [spoken(name) for name in classes]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"The class '{repeated}' is named twice.")
    return classes


def others(words: Iterable[Any], classes: Iterable[Any]) -> list[str]:
    """The distinct words, in order, that are not a class in the singular or the plural."""
    taken = {
        form
        for name in map(spoken, classes)
        for form in (name, f"{name}s", f"{name}es", name.removesuffix("s"))
    }
    return [word for word in dict.fromkeys(map(spoken, words)) if word and word not in taken]


def find_wordnet() -> Path:
    """WordNet's dictionary folder: ``$WNSEARCHDIR``, or where its usual packages put it."""
    for folder in filter(None, (os.environ.get("WNSEARCHDIR"), *_WORDNET_FOLDERS)):
        if (path := Path(folder).expanduser() / "data.noun").is_file():
            return path.parent
    raise InputError(
        "NegLabel draws its words from WordNet, which is not installed. Install it (Debian and "
        "Ubuntu: apt install wordnet-base), or give --words a WordNet folder or a list of your own."
    )


def read_wordnet(folder: Path, part: str) -> list[str]:
    """The first word of every sense of a part of speech, ``noun`` or ``adj``."""
    with reading(path := folder / f"data.{part}"):
        senses = [line for line in path.read_text("utf-8").splitlines() if line[:1].isdigit()]
        return [re.sub(r"\(\w+\)$", "", line.split(" ", 5)[4]) for line in senses]
