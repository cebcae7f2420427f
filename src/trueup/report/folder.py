"""Write a report's files without ever replacing one of the user's."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from trueup.data.files import digest, staged
from trueup.errors import InputError

_INDEX = "report.json"
_FILES = ("report.html", "rows.csv", "junit.xml")


def require_report_folder(folder: Path) -> None:
    """Refuse a folder in which a report cannot be written, or would replace other work.

    ``report.json`` lists a hash of each file written with it, which tells ours from the user's.
    """
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"Cannot write a report in {folder}: {nearest} is not a folder.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write a report in {folder}: no permission to write in {nearest}.")
    written = _written(folder / _INDEX)
    for path in (folder / name for name in (_INDEX, *_FILES) if os.path.lexists(folder / name)):
        ours = written is not None and path.is_file()
        if not ours or (
            path.name != _INDEX and digest(path.read_bytes()) != (written or {}).get(path.name)
        ):
            raise InputError(
                f"{path} was not written by trueup, or has been edited since, so it is left alone. "
                "Move it, or choose another folder with --out."
            )


def write_report_folder(folder: Path, index: dict[str, Any], files: dict[str, str]) -> None:
    """Write ``files``, and ``index`` as ``report.json``. A failed write changes nothing."""
    require_report_folder(folder)
    contents = {name: text.encode(errors="replace") for name, text in files.items()}
    index = index | {"files": {name: digest(content) for name, content in contents.items()}}
    contents[_INDEX] = json.dumps(index, indent=2, allow_nan=False).encode() + b"\n"
    with staged(folder, contents, f"a report in {folder}") as staging:
        for name in contents:
            (staging / name).replace(folder / name)


def _written(index: Path) -> dict[str, str] | None:
    """The hashes in an index of ours; None for any other file, or none."""
    try:
        report = json.loads(index.read_bytes())
        return dict(report["files"]) if {"schema_version", "checks"} <= report.keys() else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
