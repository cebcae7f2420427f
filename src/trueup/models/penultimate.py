"""Find a network's last features: what its output layer reads. Needs PyTorch."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from trueup.errors import InputError, unknown_name
from trueup.models.lending import frozen, seed_all
from trueup.models.outputs import scores_of
from trueup.numerics.arrays import Floats, row_chunks

_LAYERS = {functional.linear, torch.conv1d, torch.conv2d, torch.conv3d}


class _LayerWatch(TorchFunctionMode):
    """Keeps the input of the latest dense layer or convolution of each width."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.rows = rows
        self.inputs: dict[int, Tensor] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _LAYERS and args and args[0].ndim > 1 and len(args[0]) == self.rows:
            self.inputs[result.shape[-1 if func is functional.linear else 1]] = args[0]
        return result


def scores_and_features(
    net: Callable[[Tensor], Any], x: Tensor, layer: nn.Module | None = None
) -> tuple[Tensor, Tensor]:
    """One differentiable pass: the network's scores, and its features with one line per row.

    The features are the output of ``layer``, or else the input of the last dense layer or
    convolution that has one output per class. Where there is none, they are the scores.
    """
    if layer is None:
        with _LayerWatch(len(x)) as watch:
            output = net(x)
        scores = scores_of(output, x)
        binary = watch.inputs.get(1, scores) if scores.shape[1] == 2 else scores
        return scores, watch.inputs.get(scores.shape[1], binary).flatten(1)
    seen: list[Tensor] = []
    with layer.register_forward_hook(lambda _, __, output: seen.append(output.clone())):
        scores = scores_of(net(x), x)
    if not seen:
        raise InputError("The network does not use the layer that was named for its features.")
    return scores, seen[-1].reshape(len(x), -1)


def penultimate_features(net: nn.Module, x: Any, *, layer: str | None = None) -> Floats:
    """The (rows, features) that a network's output layer reads. The network is left as it was.

    Args:
        net: A classifier. It runs in eval mode on its own device.
        x: Shape ``(rows, ...)``, a tensor or a NumPy array.
        layer: The name of a module whose output to take instead, as in ``net.named_modules()``.

    Examples:
        >>> net = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3), nn.Softmax(1))
        >>> penultimate_features(net, torch.rand(5, 4)).shape
        (5, 16)
    """
    if not isinstance(net, nn.Module):
        raise InputError(f"The network must be a torch.nn.Module, not a {type(net).__name__}.")
    modules = dict(net.named_modules())
    if layer is not None and layer not in modules:
        raise unknown_name("layer", layer, filter(None, modules))
    weights = (w for w in chain(net.parameters(), net.buffers()) if w.is_floating_point())
    like, parts = next(weights, torch.empty(0)), []
    with frozen(net, like.device), torch.no_grad():
        seed_all(0)
        for rows in row_chunks(len(x), 8 * math.prod(x.shape[1:])):
            batch = x[rows] if isinstance(x, Tensor) else torch.from_numpy(np.array(x[rows]))
            chosen = None if layer is None else modules[layer]
            try:
                _, features = scores_and_features(net, batch.to(like, copy=True), chosen)
            except (RuntimeError, TypeError, IndexError, AttributeError) as error:
                shape = tuple(batch.shape)
                raise InputError(f"The model fails on inputs of shape {shape}: {error}") from error
            parts.append(features.float().cpu().numpy())
    return np.concatenate(parts)
