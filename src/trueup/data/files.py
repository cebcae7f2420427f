"""Read and write the user's files, turning what libraries raise into errors that name them."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from trueup.errors import InputError


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report any failure to parse ``path`` as bad input."""
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path} is empty.")
    try:
        yield
    except (InputError, MemoryError):
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path} is not in the expected text encoding ({error}). "
            "Save it as UTF-8, or name its encoding, as in --encoding cp1252."
        ) from error
    except Exception as error:  # each parser has exception types of its own
        raise InputError(f"Cannot read {path}: {error}") from error


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file whole, or leave an earlier one as it was."""
    with staged(path.parent, {path.name: content}, str(path)) as staging:
        (staging / path.name).replace(path)


@contextmanager
def staged(folder: Path, contents: Mapping[str, bytes], what: str) -> Iterator[Path]:
    """Write files in a temporary folder inside ``folder``, from where they can be moved at once."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".trueup-") as temporary:
            staging = Path(temporary, "new")
            staging.mkdir()
            for name, content in contents.items():
                (staging / name).write_bytes(content)
            yield staging
    except OSError as error:
        raise InputError(f"Cannot write {what}: {error.strerror}.") from error


def digest(content: bytes) -> str:
    """The hash by which a file is known to be as trueup wrote it."""
    return hashlib.sha256(content).hexdigest()
