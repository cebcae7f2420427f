"""Networks of affine layers and ReLUs only: quick to attack, and open to proof. Needs PyTorch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from trueup.models.differentiable import dense_layers
from trueup.models.linear import Dense
from trueup.numerics.arrays import Floats

_KERNEL = 4
_LAST_SIDE = 8


def strided_cnn(
    shape: Sequence[int], classes: int, *, width: int = 16, hidden: int = 256
) -> nn.Sequential:
    """Convolutions that each halve a (channels, height, width) image, then two dense layers.

    There are as many as bring its longer side down to 8 pixels.
    """
    channels, *sides = shape
    layers: list[nn.Module] = []
    while max(sides) > _LAST_SIDE and min(sides) > 1:
        layers += [_halving(channels, width), nn.ReLU()]
        channels, width, sides = width, 2 * width, [side // 2 for side in sides]
    inputs = channels * sides[0] * sides[1]
    return nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, classes)
    )


def restore_cnn(weights: Mapping[str, Floats]) -> nn.Sequential:
    """The :func:`strided_cnn` that has these weights, whatever its widths were."""
    names = sorted((name for name in weights if name.endswith("weight")), key=_position)
    layers: list[nn.Module] = []
    with torch.device("meta"):
        for outputs, inputs, *kernel in (weights[name].shape for name in names[:-2]):
            layers += [_halving(inputs, outputs, kernel[0]), nn.ReLU()]
        hidden, last = (nn.Linear(*weights[name].shape[::-1]) for name in names[-2:])
    network = nn.Sequential(*layers, nn.Flatten(), hidden, nn.ReLU(), last)
    network.load_state_dict({k: torch.tensor(v) for k, v in weights.items()}, assign=True)
    return network.eval()


class ScaledMLP(nn.Module):
    """Two hidden layers on standardised columns. Its input stays in the units of the attack."""

    scale: Tensor

    def __init__(self, sample: Floats, classes: int, radius: float, hidden: int = 128) -> None:
        super().__init__()
        # A column that varies less than the attack can move it is not worth magnifying.
        spread = np.maximum(sample.std(axis=0), max(radius, 1e-6))
        self.register_buffer("scale", torch.tensor(1 / spread, dtype=torch.float32))
        self.layers = nn.Sequential(
            nn.Linear(sample.shape[1], hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, classes),
        )

    def forward(self, points: Tensor) -> Tensor:
        """Logits."""
        return self.layers(points * self.scale)

    def dense(self) -> Dense:
        """The same function without PyTorch."""
        dense = dense_layers(self.layers)
        first = dense.weights[0] * self.scale.cpu().numpy()[:, None]
        return Dense([first, *dense.weights[1:]], dense.biases)


def _halving(inputs: int, outputs: int, kernel: int = _KERNEL) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride=2, padding=(kernel - 1) // 2)


def _position(name: str) -> int:
    return int(name.partition(".")[0])
