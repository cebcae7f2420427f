"""MNIST to USPS with a small CNN: source only, DANN and RUDA, with and without label shift.

No run sees a USPS label, and each is scored after its last epoch.
"""

from __future__ import annotations

import argparse

import numpy as np
import torch
from common import data_path, header, line
from torch.nn.functional import interpolate

from trueup.models.networks import small_cnn
from trueup.shift.adversarial import DANN, RUDA
from trueup.training import train

METHODS = {"source only": None, "DANN": DANN, "RUDA": RUDA}


def digits(name, split, most=None):
    """Images at USPS's 16 pixels a side, and their labels."""
    arrays = np.load(data_path(f"digits/{name}.npz"))
    images = torch.tensor(arrays[f"x_{split}"][:most])[:, None] / 255
    labels = torch.tensor(arrays[f"y_{split}"][:most]).long()
    return interpolate(images, 16, mode="bilinear", antialias=True), labels


def source_rows(labels, rows, skewed):
    """Under label shift, the digits from 5 are five times as common as the others."""
    chances = torch.where((labels >= 5) & skewed, 5.0, 1.0)
    return torch.multinomial(chances, rows)


def accuracy(method, skewed, seed, options):
    torch.manual_seed(seed)
    (images, labels), (test, truth) = digits("mnist", "train"), digits("usps", "test")
    rows = source_rows(labels, options.rows, skewed)
    network = small_cnn(1, 10, width=16)
    methods = [method(digits("usps", "train")[0])] if method else []
    data = images[rows], labels[rows]
    train(network, data, methods, epochs=options.epochs, batch_size=64, seed=seed)
    with torch.no_grad():
        return (network.eval()(test).argmax(dim=1) == truth).float().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    header("MNIST's classes", "Method", "USPS test accuracy", "By seed")
    for skewed in False, True:
        for name, method in METHODS.items():
            scores = [accuracy(method, skewed, seed, options) for seed in range(options.seeds)]
            each = ", ".join(f"{score:.3f}" for score in scores)
            line("5 to 1" if skewed else "even", name, float(np.mean(scores)), each)


if __name__ == "__main__":
    main()
