"""Open the user's files, turning what libraries raise into errors that name the file."""

from __future__ import annotations

from collections.abc import Iterator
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
