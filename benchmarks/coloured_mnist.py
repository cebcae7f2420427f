"""Worst-group accuracy on MNIST whose colour gives the label away in training."""

from __future__ import annotations

import argparse

import numpy as np
import torch
from common import data_path, header, line
from torch import nn

from trueup.bias.methods import BalancedBatches
from trueup.models.networks import mlp
from trueup.models.penultimate import penultimate_features
from trueup.shift.generalisation import DFR, IRM, JTT, GroupDRO, ReBias
from trueup.training import train

METHODS = {
    "plain": lambda data: [],
    "GroupDRO": lambda data: [GroupDRO(data["colour"])],
    "IRM": lambda data: [IRM(data["environment"])],
    "JTT": lambda data: [JTT()],
    "DFR": lambda data: [],
    "ReBias": lambda data: [ReBias()],
    "BalancedBatches": lambda data: [BalancedBatches(data["colour"])],
}
# The share of labels that are flipped; that of misleading colours in each environment.
VARIANTS = {"noisy": (0.25, (0.1, 0.2)), "rare": (0.0, (0.002, 0.018))}
KEPT_FOR_DFR = 10_000


def coloured(images, digits, flipped, misleading, random):
    """Two channels of 14 by 14 pixels. The label says whether the digit is under 5."""
    rows = len(digits)
    labels = ((digits < 5) ^ (random.random(rows) < flipped)).astype(int)
    environment = np.arange(rows) % len(misleading)
    colour = labels ^ (random.random(rows) < np.take(misleading, environment))
    x = np.zeros((rows, 2, 14, 14), np.float32)
    x[np.arange(rows), colour] = images[:, ::2, ::2] / 255
    return {"x": x, "y": labels, "colour": colour, "environment": environment}


def build(variant, seed, scored="test"):
    """The first 50,000 training images; and the test images, or the other 10,000."""
    mnist, random = np.load(data_path("digits/mnist.npz")), np.random.default_rng(seed)
    images, digits = mnist["x_train"], mnist["y_train"]
    other = (mnist["x_test"], mnist["y_test"])
    if scored == "validation":
        other = images[50_000:], digits[50_000:]
    flipped, misleading = VARIANTS[variant]
    return (
        coloured(images[:50_000], digits[:50_000], flipped, misleading, random),
        coloured(*other, flipped, [0.5], random),
    )


def predictions(name, data, x, seed):
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Flatten(), mlp(392, 2, hidden=128))
    seen = len(data["y"]) - KEPT_FOR_DFR * (name == "DFR")
    pairs = data["x"][:seen], data["y"][:seen]
    options = {"epochs": 15, "batch_size": 512, "learning_rate": 3e-3, "seed": seed}
    train(network, pairs, METHODS[name](data), **options)
    if name != "DFR":
        return network.eval()(torch.tensor(x)).argmax(dim=1).numpy()
    features = penultimate_features(network, data["x"][seen:])
    layer = DFR(seed=seed).fit(features, data["y"][seen:], data["colour"][seen:])
    return layer.predict(penultimate_features(network, x))


def group_accuracies(predicted, data):
    groups = 2 * data["y"] + data["colour"]
    return 100 * np.bincount(groups, predicted == data["y"]) / np.bincount(groups)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(METHODS))
    parser.add_argument("--variant", choices=VARIANTS, default="noisy")
    parser.add_argument("--scored", choices=["test", "validation"], default="test")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    sets = [build(options.variant, seed, options.scored) for seed in range(options.seeds)]
    header("Method", "Worst group", "Range over seeds", "Mean of groups")
    for name in options.names:
        scores = np.array(
            [
                group_accuracies(predictions(name, data, test["x"], seed), test)
                for seed, (data, test) in enumerate(sets)
            ]
        )
        worst = scores.min(axis=1)
        spread = f"{worst.min():.1f} to {worst.max():.1f}"
        line(name, f"{worst.mean():.1f}", spread, f"{scores.mean():.1f}")


if __name__ == "__main__":
    main()
