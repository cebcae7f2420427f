"""Certified error on MNIST's test set: train for each certificate, then prove and attack.

The last epoch is scored. Times are processor seconds, so they mean most on one thread of a CPU.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from common import data_path, header, line
from torch import nn

from trueup.robustness import evaluate
from trueup.robustness.certificates import (
    CertifiedTraining,
    NoiseTraining,
    SemidefiniteTraining,
    SmoothedClassifier,
    Sparsity,
    certify,
    interval_init,
)
from trueup.training import train


def convolutional(channels=32, hidden=100):
    return nn.Sequential(
        *[nn.Conv2d(1, 16, 4, 2, 1), nn.BatchNorm2d(16), nn.ReLU()],
        *[nn.Conv2d(16, channels, 4, 2, 1), nn.BatchNorm2d(channels), nn.ReLU()],
        *[nn.Flatten(), nn.Linear(49 * channels, hidden), nn.BatchNorm1d(hidden), nn.ReLU()],
        nn.Linear(hidden, 10),
    )


def wide():
    interval_init(net := convolutional(64, 256))
    return net


def two_layer():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 500), nn.ReLU(), nn.Linear(500, 10))


# The network, the methods, the epochs, the batch size and the learning rate.
RECIPES = {
    "small": (convolutional, [CertifiedTraining(0.3)], 6, 128, 3e-3),
    "wide": (wide, [CertifiedTraining(0.33), Sparsity()], 14, 128, 2e-3),
    "two-layer": (two_layer, [SemidefiniteTraining(0.1)], 8, 256, 3e-3),
    "smoothed": (convolutional, [NoiseTraining(0.5)], 3, 128, 3e-3),
}


def mnist(split):
    data = np.load(data_path("digits/mnist.npz"))
    return torch.tensor(data[f"x_{split}"])[:, None] / 255, torch.tensor(data[f"y_{split}"]).long()


def timed(function, *args, **kwargs):
    start = time.process_time()
    return function(*args, **kwargs), round(time.process_time() - start)


def trained(name, options):
    build, methods, epochs, batch_size, rate = RECIPES[name]
    torch.manual_seed(0)
    net, folder, epochs = build(), options.checkpoints, options.epochs or epochs
    schedule = {"epochs": epochs, "batch_size": batch_size, "learning_rate": rate}
    schedule |= {"precision": "32-true", "checkpoint": folder and folder / f"{name}.safetensors"}
    return net, timed(train, net, mnist("train"), methods, **schedule)[1]


def error(flags):
    return f"{100 - 100 * flags.float().mean():.2f}"


def bracket(name, options):
    net, training = trained(name, options)
    bound, eps = ("semidefinite", 0.1) if name == "two-layer" else ("interval", 0.3)
    x, y = mnist("test")
    own = certify(net, x, y, eps=eps, methods=[bound])
    best, proving = timed(certify, net, x, y, eps=eps, budget=options.budget)
    sample = slice(options.attacked)
    robust = evaluate(net, x[sample], y[sample], eps=eps).robust
    proved = best.certified[sample]
    cells = {
        "Network": name,
        "Radius": str(eps),
        "Clean error": error(best.correct),
        "Certified error, own bound": error(own.certified),
        "All bounds": error(best.certified),
        "Sample: certified error": error(proved),
        "Sample: attacked error": error(robust),
        "Certified rows broken": int((proved & ~robust).sum()),
        "Training, s": training,
        "Certifying, s": proving,
    }
    header(*cells)
    line(*cells.values())


def smoothing(options):
    net, training = trained("smoothed", options)
    sigma = RECIPES["smoothed"][1][0].sigma
    x, y = (part[: options.smoothed] for part in mnist("test"))
    result, proving = timed(SmoothedClassifier(net, sigma).certify, x, draws=options.draws)
    radii = 0, 0.5, 1.0, 1.5
    header("Sigma", *(f"Certified accuracy at {r}" for r in radii), "Training, s", "Certifying, s")
    line(str(sigma), *(result.accuracy_at(y, radius) for radius in radii), training, proving)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RECIPES))
    parser.add_argument("--attacked", type=int, default=500, help="test rows to attack")
    parser.add_argument("--epochs", type=int, help="in place of the recipe's")
    parser.add_argument("--budget", type=float, default=2e11, help="for the costly bounds")
    parser.add_argument("--smoothed", type=int, default=200, help="test rows to smooth")
    parser.add_argument("--draws", type=int, default=10_000)
    parser.add_argument("--checkpoints", type=Path, help="a folder in which training can resume")
    options = parser.parse_args()
    for name in options.names:
        smoothing(options) if name == "smoothed" else bracket(name, options)
