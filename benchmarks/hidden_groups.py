"""The spread of accuracy over groups that DB-VAE is not told of, one of them 2% of its class."""

from __future__ import annotations

import argparse

import numpy as np
import torch
from common import data_path, header, line
from torch import nn

from trueup.bias.methods import DBVAE, SampleReweighting
from trueup.models.networks import mlp
from trueup.shift.generalisation import JTT
from trueup.training import train

RARE = 0.02
METHODS = {
    "plain": lambda groups: [],
    "DB-VAE": lambda groups: [DBVAE()],
    "DB-VAE, max rule": lambda groups: [DBVAE(0.001, rule="max")],
    "DB-VAE, product rule": lambda groups: [DBVAE(0.01, rule="product")],
    "JTT": lambda groups: [JTT()],
    "told the groups": lambda groups: [SampleReweighting(groups)],
}


def colour(images, digits, share, random):
    """Digits under 5 are green and the others red, except for a share of those under 5."""
    labels = (digits < 5).astype(int)
    rare = (random.random(len(digits)) < share) & (labels == 1)
    x = np.zeros((len(digits), 2, *images.shape[1:]), np.float32)
    x[np.arange(len(digits)), labels ^ rare] = images
    return x, labels, labels + rare


def faint(images, digits, share, random):
    """A share of the digits under 5 have a quarter of the contrast."""
    labels = (digits < 5).astype(int)
    rare = (random.random(len(digits)) < share) & (labels == 1)
    return (images * np.where(rare, 0.25, 1)[:, None, None])[:, None], labels, labels + rare


def digit(images, digits, share, random):
    """Odd against even, with so few fours that they are that share of the even digits."""
    kept = (digits != 4) | (random.random(len(digits)) < 4 * share / (1 - share))
    return images[kept, None], digits[kept] % 2, digits[kept]


TASKS = {"colour": colour, "faint": faint, "digit": digit}


def build(task, seed, scored="test"):
    """From the first 50,000 training images; and from the test images, or the other 10,000."""
    mnist, random = np.load(data_path("digits/mnist.npz")), np.random.default_rng(seed)
    seen = mnist["x_train"][:50_000], mnist["y_train"][:50_000]
    unseen = mnist["x_test"], mnist["y_test"]
    if scored == "validation":
        unseen = mnist["x_train"][50_000:], mnist["y_train"][50_000:]
    for (images, digits), share in ((seen, RARE), (unseen, 0.5)):
        small = images.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4), dtype=np.float32) / 255
        x, labels, groups = TASKS[task](small, digits.astype(int), share, random)
        yield torch.tensor(x).float().flatten(1), labels, groups


def group_accuracies(methods, seen, unseen, epochs, seed):
    torch.manual_seed(seed)
    network = nn.Sequential(mlp(seen[0].shape[1], 2, hidden=128))
    train(network, seen[:2], methods, epochs=epochs, batch_size=256, seed=seed)
    x, labels, groups = unseen
    right = network.eval()(x).argmax(dim=1).numpy() == labels
    return 100 * np.bincount(groups, right) / np.bincount(groups)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(METHODS))
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS))
    parser.add_argument("--scored", choices=["test", "validation"], default="test")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    header("Task", "Method", "Variance", "By seed", "Worst group", "Mean of groups")
    for task in options.tasks:
        sets = [list(build(task, seed, options.scored)) for seed in range(options.seeds)]
        for name in options.names:
            scores = np.array(
                [
                    group_accuracies(METHODS[name](seen[2]), seen, unseen, options.epochs, seed)
                    for seed, (seen, unseen) in enumerate(sets)
                ]
            )
            variances = scores.var(axis=1)
            by_seed = ", ".join(f"{variance:.0f}" for variance in variances)
            worst, mean = f"{scores.min(axis=1).mean():.1f}", f"{scores.mean():.1f}"
            line(task, name, f"{variances.mean():.1f}", by_seed, worst, mean)


if __name__ == "__main__":
    main()
