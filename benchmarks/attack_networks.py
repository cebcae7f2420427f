"""The networks that the attack benchmarks use: two published ones, and others trained here.

    python benchmarks/attack_networks.py FOLDER [NAME...]

Training takes about 20 minutes on one core. It uses its own few lines of PGD, so that no network
has seen trueup's attacks.
"""

from __future__ import annotations

import io
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from common import data_path
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.functional import cross_entropy


class Case(NamedTuple):
    """A network, and the threat that it is trained for and attacked under."""

    data: str
    layers: str
    norm: str
    eps: float
    steps: int = 0  # of training; none for a published network
    defended: bool = True


CASES = {
    "mnist_fast_fgsm": Case("mnist", "published", "linf", 0.3),
    "mnist_pgd": Case("mnist", "published", "linf", 0.3),
    "mnist_mlp": Case("mnist", "mlp", "linf", 0.1, 2000),
    "mnist_deep": Case("mnist", "deep", "linf", 0.2, 600),
    "mnist_lenet": Case("mnist", "lenet", "linf", 0.3, 1500),
    "mnist_lenet_l2": Case("mnist", "lenet", "l2", 1.5, 700),
    "mnist_gelu": Case("mnist", "gelu", "linf", 0.3, 1200),
    "mnist_plain": Case("mnist", "lenet", "linf", 0.08, 1000, defended=False),
    "pairs_cnn": Case("pairs", "published", "linf", 0.15, 1200),
    "usps_cnn": Case("usps", "published", "linf", 0.15, 1000),
    "usps_mlp_l2": Case("usps", "mlp", "l2", 1.0, 1500),
    "cifar_cnn": Case("cifar", "deep", "linf", 4 / 255, 1000),
    "cifar_cnn_l2": Case("cifar", "deep", "l2", 0.5, 700),
    "cifar_resnet": Case("cifar", "resnet", "linf", 8 / 255, 600),
}


@cache
def rows(data, split="test"):
    """Images in [0, 1] and their labels. "pairs" are two digits side by side: 100 classes."""
    if data == "pairs":
        x, y = rows("mnist", split)
        return torch.cat([x, x.roll(1, 0)], dim=3), 10 * y + y.roll(1)
    if data == "cifar":
        frame = pd.read_parquet(data_path(f"cifar10n/{split}.parquet"))
        x = np.stack([Image.open(io.BytesIO(image)) for image in frame["image"]])
        x, y = x.transpose(0, 3, 1, 2), frame["label"].to_numpy()
    else:
        arrays = np.load(data_path(f"digits/{data}.npz"))
        x, y = arrays[f"x_{split}"][:, None], arrays[f"y_{split}"]
    return torch.tensor(x).contiguous() / 255, torch.tensor(y).long()


def convolution(inputs, outputs, stride=1):
    layer = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    """Two convolutions and a shortcut."""

    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.path = nn.Sequential(
            convolution(inputs, outputs, stride), nn.ReLU(), convolution(outputs, outputs)
        )
        self.skip = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return torch.relu(self.path(x) + self.skip(x))


def build(case):
    x, y = rows(case.data)
    channels, hidden = x.shape[1], 100
    if case.layers == "mlp":
        body = [nn.Flatten(), nn.Linear(x[0].numel(), 256), nn.ReLU()]
    elif case.layers == "published":
        body = [nn.Conv2d(channels, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()]
    elif case.layers == "gelu":
        body = [nn.Conv2d(channels, 16, 4, 2, 1), nn.GELU(), nn.Conv2d(16, 32, 4, 2, 1), nn.GELU()]
    elif case.layers == "lenet":
        body = [nn.Conv2d(channels, 16, 5), nn.ReLU(), nn.MaxPool2d(2)]
        body += [nn.Conv2d(16, 32, 5), nn.ReLU(), nn.MaxPool2d(2)]
    elif case.layers == "deep":
        shapes = (channels, 16, 1), (16, 32, 2), (32, 32, 1), (32, 64, 2), (64, 64, 2)
        body = [layer for shape in shapes for layer in (convolution(*shape), nn.ReLU())]
    else:
        blocks = [Residual(*shape) for shape in ((16, 16, 1), (16, 32, 2), (32, 64, 2))]
        body = [convolution(channels, 16), nn.ReLU(), *blocks, nn.AvgPool2d(4)]
    body = nn.Sequential(*body, nn.Flatten())
    head = nn.Linear(body(x[:2]).shape[1], hidden), nn.ReLU(), nn.Linear(hidden, int(y.max()) + 1)
    return nn.Sequential(*body, *head)


def load(name, folder):
    """A network in eval mode."""
    case = CASES[name]
    folder = Path(folder) if case.steps else data_path("robust_models")
    net = build(case)
    net.load_state_dict(load_file(folder / f"{name}.safetensors"))
    return net.eval()


def perturb(net, x, y, norm, eps, steps=5):
    move = torch.empty_like(x).uniform_(-eps, eps) * (norm == "linf")
    for _ in range(steps):
        loss = cross_entropy(net((x + move.requires_grad_()).clamp(0, 1)), y)
        (slope,), move = torch.autograd.grad(loss, move), move.detach()
        if norm == "linf":
            move = (move + 2.5 * eps / steps * slope.sign()).clamp(-eps, eps)
        else:
            unit = nn.functional.normalize(slope.flatten(1), eps=1e-20).view_as(x)
            move = (move + 2.5 * eps / steps * unit).renorm(2, 0, eps)
        move = (x + move).clamp(0, 1) - x
    return x + move


def train(name, folder, device):
    case = CASES[name]
    torch.manual_seed(0)
    net = build(case).to(device)
    x, y = (part.to(device) for part in rows(case.data, "train"))
    optimiser = torch.optim.AdamW(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=case.steps)
    for step in range(case.steps):
        batch = torch.randint(len(x), (128,), device=device)
        inputs, eps = x[batch], case.eps * min(1, 3 * (step + 1) / case.steps)
        if case.defended:
            inputs = perturb(net, inputs, y[batch], case.norm, eps)
        optimiser.zero_grad()
        cross_entropy(net(inputs), y[batch]).backward()
        optimiser.step()
        schedule.step()
    save_file(net.cpu().state_dict(), Path(folder) / f"{name}.safetensors")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    for name in sys.argv[2:] or [name for name, case in CASES.items() if case.steps]:
        train(name, sys.argv[1], "cuda" if torch.cuda.is_available() else "cpu")
