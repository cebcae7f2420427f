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


class Standardise(nn.Module):
    """Centres inputs as ``sample`` would be, and divides all by one spread, keeping distances."""

    mean: Tensor
    scale: Tensor

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", sample.mean(dim=0))
        spread = (sample - self.mean).std(correction=0)
        self.register_buffer("scale", spread.where(spread > 0, 1))

    def forward(self, inputs: Tensor) -> Tensor:
        """Inputs with a mean of 0 and a mean variance of 1."""
        return (inputs - self.mean) / self.scale

    def undo(self, scaled: Tensor) -> Tensor:
        """Back to the units of the inputs."""
        return scaled * self.scale + self.mean


class _Grid(nn.AdaptiveAvgPool2d):
    """Pools to a fixed grid, unless the input is that grid: CUDA's pooling is not repeatable."""

    def forward(self, input: Tensor) -> Tensor:
        return input if input.shape[2:] == (self.output_size,) * 2 else super().forward(input)
