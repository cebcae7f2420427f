"""Small networks to train from scratch. Needs the ``deep`` extra."""

from __future__ import annotations

from torch import Tensor, nn


def mlp(inputs: int, classes: int, *, hidden: int = 256, dropout: float = 0.2) -> nn.Sequential:
    """A head with one hidden layer, for embeddings or encoded rows."""
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, classes)
    )


def small_cnn(
    channels: int, classes: int, *, width: int = 32, dropout: float = 0.25
) -> nn.Sequential:
    """Three convolutions and two dense layers, for images of about 28 to 64 pixels."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((channels, width), (width, 2 * width), (2 * width, 2 * width)):
        layers += [
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            nn.MaxPool2d(2),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        ]
    return nn.Sequential(
        *layers,
        _Grid(3),
        nn.Flatten(),
        nn.Dropout(dropout),
        *mlp(18 * width, classes, hidden=4 * width, dropout=dropout),
    )


class _Grid(nn.AdaptiveAvgPool2d):
    """Pools to a fixed grid, unless the input is that grid: CUDA's pooling is not repeatable."""

    def forward(self, input: Tensor) -> Tensor:
        return input if input.shape[2:] == (self.output_size,) * 2 else super().forward(input)
