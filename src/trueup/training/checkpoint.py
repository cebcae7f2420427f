"""Checkpoints: one safetensors file, replaced atomically after each epoch."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from trueup.errors import InputError

FORMAT_VERSION = 1

State = dict[str, Tensor]


def save_checkpoint(path: Path, parts: dict[str, State], facts: dict[str, Any]) -> None:
    """Write named groups of tensors, and JSON ``facts``."""
    tensors = {
        f"{part}/{name}": tensor.detach().to("cpu", copy=True).contiguous()
        for part, state in parts.items()
        for name, tensor in state.items()
    }
    metadata = {"trueup": json.dumps(facts | {"format_version": FORMAT_VERSION})}
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(save(tensors, metadata))
        os.fsync(file.fileno())
    partial.replace(path)


def load_checkpoint(
    path: Path, settings: dict[str, Any]
) -> tuple[dict[str, State], dict[str, Any]]:
    """Read what :func:`save_checkpoint` wrote, if its ``settings`` are those of this run."""
    parts: dict[str, State] = defaultdict(dict)
    try:
        with safe_open(path, "pt") as file:
            facts = json.loads((file.metadata() or {})["trueup"])
            for key in file.keys():  # noqa: SIM118 (not a dict)
                part, name = key.split("/", 1)
                parts[part][name] = file.get_tensor(key)
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise InputError(f"{path} is not a trueup checkpoint, or is damaged ({error}).") from error
    if facts["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer trueup. Upgrade to resume from it.")
    for _, options, _ in facts["settings"]["methods"]:
        for counter in ("_epoch_rows", "_rows_seen"):  # earlier files list these as options
            options.pop(counter, None)
    if changed := [
        name for name, value in settings.items() if facts["settings"].get(name) != value
    ]:
        raise InputError(
            f"{path} is from a run with other {', '.join(changed)}. Delete it, or choose another "
            "path."
        )
    return parts, facts


def optimiser_tensors(optimiser: torch.optim.Optimizer) -> State:
    """An optimiser's per-parameter state, flattened."""
    return {
        f"{position}/{name}": torch.as_tensor(value)
        for position, state in optimiser.state_dict()["state"].items()
        for name, value in state.items()
        if value is not None
    }


def restore_optimiser(optimiser: torch.optim.Optimizer, tensors: State) -> None:
    """Undo :func:`optimiser_tensors`."""
    state: dict[int, State] = defaultdict(dict)
    for key, tensor in tensors.items():
        position, name = key.split("/")
        state[int(position)][name] = tensor
    optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(state)})
