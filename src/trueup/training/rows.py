"""Batches from arrays or from the user's own ``Dataset``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning_fabric.utilities import move_data_to_device
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from trueup.errors import InputError

_RESIDENT_BYTES = 1 << 30


class Rows:
    """Labelled rows, fetched by position.

    Args:
        data: ``(inputs, labels)`` as arrays or tensors, or a map-style dataset of such pairs.
        device: Where batches go.
        workers: Processes that load a dataset's rows.
    """

    def __init__(self, data: Any, device: torch.device, workers: int = 0) -> None:
        self._device, self._workers = device, workers
        self._dataset = data
        self._tensors: list[Tensor] | None = None
        if type(data) is TensorDataset:
            data = data.tensors
        if isinstance(data, tuple):
            self._tensors = _as_tensors(data, device)
        elif not (hasattr(data, "__getitem__") and hasattr(data, "__len__")):
            raise InputError("Pass (inputs, labels), or a Dataset with a length; not a DataLoader.")
        if not len(self):
            raise InputError("There are no rows to train on.")

    def __len__(self) -> int:
        return len(self._dataset if self._tensors is None else self._tensors[1])

    @cached_property
    def labels(self) -> Tensor:
        """Every row's label. For a dataset this costs one pass over it."""
        if self._tensors is not None:
            return self._tensors[1].to(self._device)
        return torch.cat([labels for _, labels, _ in self.in_order()])

    def in_order(self, size: int = 256) -> Iterator[tuple[Any, Tensor, Tensor]]:
        """All rows, as :meth:`batches`."""
        return self.batches(torch.arange(len(self)), size)

    def batches(self, order: Tensor, size: int) -> Iterator[tuple[Any, Tensor, Tensor]]:
        """Yield inputs, labels and positions. A last lone row joins the batch before it."""
        sizes = [size] * (len(order) // size) + [len(order) % size]
        if sizes[-1] <= 1 and len(sizes) > 1:  # batch normalisation cannot train on one row
            sizes[-2:] = [sum(sizes[-2:])]
        positions = order.to(self._device).split(sizes)
        pairs: Any
        if self._tensors is None:
            sampler = [rows.tolist() for rows in order.split(sizes)]
            pairs = DataLoader(self._dataset, batch_sampler=sampler, num_workers=self._workers)
        else:
            x, y = self._tensors
            order = order.to(x.device)
            gathered = (x.index_select(0, rows) for rows in order.split(sizes))
            pairs = zip(gathered, y[order].split(sizes), strict=True)
        for (inputs, labels), rows in zip(pairs, positions, strict=True):
            if not isinstance(labels, Tensor) or labels.is_floating_point() or labels.ndim != 1:
                raise InputError("Each label must be one whole class number, from 0.")
            inputs = (
                inputs.to(self._device)
                if isinstance(inputs, Tensor)
                else move_data_to_device(inputs, self._device)
            )
            yield inputs, labels.to(self._device, torch.long), rows


def _as_tensors(data: Sequence[Any], device: torch.device) -> list[Tensor]:
    if len(data) != 2 or len(data[0]) != len(data[1]):
        raise InputError("Pass (inputs, labels), with one label for each input.")
    if not isinstance(data[1], Tensor) and np.asarray(data[1]).dtype.kind not in "iubf":
        raise InputError("Each label must be one whole class number, from 0.")
    x, y = (part if isinstance(part, Tensor) else torch.tensor(np.asarray(part)) for part in data)
    if x.dtype == torch.float64 and not isinstance(data[0], Tensor):
        x = x.float()
    home = device if x.nbytes <= _RESIDENT_BYTES else x.device
    return [x.to(home), y.to(home, None if y.is_floating_point() else torch.long)]
