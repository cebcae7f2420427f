"""The model folder: JSON, safetensors and a card. Reading it builds only trueup's own records."""

from __future__ import annotations

import json
import os
import types
import typing
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

from trueup.data.files import digest, staged
from trueup.errors import InputError

FORMAT_VERSION = 3
"""Each version only added kinds of record and optional fields, so earlier ones read as they are."""

Record = TypeVar("Record")

_INDEX, _ARRAYS, _CARD = "model.json", "arrays.safetensors", "model_card.md"


def require_model_folder(folder: Path) -> None:
    """Refuse a place that holds anything but an earlier model."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"Cannot write a model to {folder}: it is not a folder.")
    if not folder.exists() or not (names := {p.name for p in folder.iterdir()} - {".DS_Store"}):
        return
    try:
        card = json.loads((folder / _INDEX).read_bytes())["sha256"][_CARD]
        names -= {_INDEX, _ARRAYS}
        if _CARD in names and digest((folder / _CARD).read_bytes()) == card:
            names.remove(_CARD)
    except (OSError, ValueError, KeyError, TypeError):
        pass
    if names:
        raise InputError(
            f"{folder / min(names)} was not written by trueup, or has been edited since, so it is "
            "left alone. Move it, or choose another folder with --out."
        )


def write_model_folder(folder: Path, model: Any, card: str) -> None:
    """Write beside the folder, then swap it in. A failure leaves an earlier model whole."""
    require_model_folder(folder)
    arrays: dict[str, np.ndarray] = {}
    packed = json.dumps(_pack(model, arrays), default=str)
    files = {_ARRAYS: safetensors.numpy.save(arrays), _CARD: card.encode(errors="replace")}
    digests = {
        name: digest(content) for name, content in (files | {"model": packed.encode()}).items()
    }
    index = {"format_version": FORMAT_VERSION, "sha256": digests, "model": json.loads(packed)}
    files[_INDEX] = json.dumps(index, indent=1).encode() + b"\n"
    target = folder.resolve()
    with staged(target.parent, files, f"a model to {folder}") as new:
        old = new.with_name("old")
        try:
            if target.exists():
                target.rename(old)
            new.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)


def read_model_folder(folder: Path, root: type[Record]) -> Record:
    """Check the version and the hashes, and rebuild the model."""
    if not (folder / _INDEX).is_file():
        raise InputError(f"{folder} is not a trueup model: it has no {_INDEX}.")
    try:
        index = json.loads((folder / _INDEX).read_bytes())
        if index["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {index['format_version']}, from a newer trueup; this "
                f"one reads up to {FORMAT_VERSION}. Upgrade trueup."
            )
        arrays = (folder / _ARRAYS).read_bytes()
        for name, content in {
            _ARRAYS: arrays,
            "model": json.dumps(index["model"]).encode(),
        }.items():
            if digest(content) != index["sha256"][name]:
                raise ValueError(
                    f"{_INDEX if name == 'model' else name} has changed since it was written"
                )
        return _unpack(index["model"], safetensors.numpy.load(arrays), _records(root))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"The model in {folder} is damaged: {error}") from error


def _pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name := str(len(arrays))] = np.array(value, order="C")
        return {"array": name}
    if is_dataclass(value):
        members = {field.name: _pack(getattr(value, field.name), arrays) for field in fields(value)}
        return {"record": type(value).__name__, "fields": members}
    if isinstance(value, dict):
        return {"map": {key: _pack(member, arrays) for key, member in value.items()}}
    return [_pack(member, arrays) for member in value] if isinstance(value, list) else value


def _unpack(value: Any, arrays: dict[str, np.ndarray], records: dict[str, type]) -> Any:
    if isinstance(value, list):
        return [_unpack(member, arrays, records) for member in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    members = {
        key: _unpack(member, arrays, records)
        for key, member in value["fields" if "record" in value else "map"].items()
    }
    return records[value["record"]](**members) if "record" in value else members


def _records(annotation: Any) -> dict[str, type]:
    """The dataclasses that an annotation can hold: the only types that a folder may name."""
    if isinstance(annotation, type) and is_dataclass(annotation):
        found, inner = (
            {annotation.__name__: annotation},
            tuple(typing.get_type_hints(annotation).values()),
        )
    else:
        container = typing.get_origin(annotation) in (list, dict, types.UnionType, typing.Union)
        found, inner = {}, typing.get_args(annotation) if container else ()
    return found | {name: record for member in inner for name, record in _records(member).items()}
