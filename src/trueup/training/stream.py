"""A second set of inputs beside the training rows, such as outliers or rows from deployment."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from trueup.errors import InputError


class Stream:
    """Unlabelled inputs, drawn at random. It has no state, so a resumed run draws the same ones.

    Args:
        inputs: An array or tensor with one entry per row, or a map-style ``Dataset`` of inputs or
            of ``(input, label)`` pairs, whose labels are not read.
        name: What to call them in an error.
    """

    def __init__(self, inputs: Any, name: str) -> None:
        if not (hasattr(inputs, "__getitem__") and hasattr(inputs, "__len__") and len(inputs)):
            raise InputError(f"The {name} must be an array, a tensor or a Dataset, not empty.")
        if not isinstance(inputs, Tensor | Dataset):
            inputs = torch.tensor(np.asarray(inputs))
        self._inputs, self._name = inputs, name

    def __len__(self) -> int:
        return len(self._inputs)

    def draw(self, like: Tensor, rows: int | None = None) -> Tensor:
        """As many rows as the batch ``like`` has, or ``rows``, on its device and of its type."""
        picked = torch.randint(len(self), (len(like) if rows is None else rows,))
        if isinstance(self._inputs, Tensor):
            drawn = self._inputs[picked]
        else:
            items = (self._inputs[row] for row in picked.tolist())
            inputs = (item[0] if isinstance(item, tuple | list) else item for item in items)
            drawn = torch.stack([torch.as_tensor(one) for one in inputs])
        if drawn.shape[1:] != like.shape[1:]:
            raise InputError(
                f"Each of the {self._name} has shape {tuple(drawn.shape[1:])}, but a training row "
                f"has {tuple(like.shape[1:])}."
            )
        if like.is_floating_point() and drawn.dtype == torch.uint8:
            raise InputError(f"The {self._name} are 8-bit. Scale them as the training rows are.")
        return drawn.to(like)
