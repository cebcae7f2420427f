"""Adversarial training on MNIST at radius 0.3, judged by ``evaluate`` on test rows.

Usage: python benchmarks/defences.py [full] [default] [art] [atcl] [causal]
"""

from __future__ import annotations

import sys
import time
from functools import partial

import numpy as np
import torch
from common import data_path, header, line

import trueup
from trueup.models.plain_networks import strided_cnn
from trueup.robustness import evaluate
from trueup.robustness.trainers import ATCL, AdversarialTraining, CausalAdv, Trades
from trueup.training import train

EPS = 0.3
MNIST = np.load(data_path("digits/mnist.npz"))
X, TEST_X = (torch.tensor(MNIST[name])[:, None] / 255 for name in ("x_train", "x_test"))
Y, TEST_Y = (torch.tensor(MNIST[name]).long() for name in ("y_train", "y_test"))


def small_network(seed=0):
    """The 166,406-parameter network of Wong, Rice and Kolter (2020)."""
    torch.manual_seed(seed)
    return strided_cnn((1, 28, 28), 10, hidden=100)


def trained(method, rows, epochs, labels=Y, seed=0, batch_size=64):
    network = small_network(seed)
    data = X[:rows], labels[:rows]
    train(network, data, [method], epochs=epochs, batch_size=batch_size, seed=seed, device="cpu")
    return network.eval()


def sample(rows):
    """Spread over the test set, whose first half is the harder."""
    every = len(TEST_X) // rows
    return TEST_X[::every], TEST_Y[::every]


def judge(network, rows=1_000):
    """Clean accuracy on all test rows, and robust accuracy on some."""
    with torch.no_grad():
        clean = (network(TEST_X).argmax(dim=1) == TEST_Y).float().mean().item()
    return clean, evaluate(network, *sample(rows), eps=EPS).robust_accuracy


def timed(job):
    """The result, and the processor time of all threads."""
    start = time.process_time()
    return job(), time.process_time() - start


def full():
    from pyautoattack import AutoAttack

    header("Clean", "Robust, 5,000 rows", "Of 200 rows: evaluate", "AutoAttack", "CPU minutes")
    model, seconds = timed(lambda: trueup.fit(MNIST["x_train"], MNIST["y_train"], eps=EPS))
    network, (x, y) = model.classifier.network, sample(200)
    ours = int(evaluate(network, x, y, eps=EPS).robust.sum())
    attacked = AutoAttack(network, norm="Linf", eps=EPS, device="cpu", seed=0)
    examples = attacked.run_standard_evaluation(x, y, batch_size=200)[0]
    theirs = int((network(examples).argmax(dim=1) == y).sum())
    line(*judge(network, 5_000), ours, theirs, f"{seconds / 60:.1f}")


def default():
    header("20,000 rows", "Clean", "Robust", "CPU minutes")
    reference = AdversarialTraining(EPS, steps=4, step_size=0.4)
    network, seconds = timed(lambda: trained(reference, 20_000, 10))
    line("10 epochs of 4-step PGD", *judge(network), f"{seconds / 60:.1f}")
    x, y = MNIST["x_train"][:20_000], MNIST["y_train"][:20_000]
    for seed in range(5):
        model, seconds = timed(lambda seed=seed: trueup.fit(x, y, eps=EPS, seed=seed))
        line(f"fit, seed {seed}", *judge(model.classifier.network), f"{seconds / 60:.1f}")


def art():
    """Time against robustness. ART learns only with a warm-up, so it gets ours, and our rates."""
    from art.defences.trainer import AdversarialTrainerMadryPGD
    from art.estimators.classification import PyTorchClassifier

    rows, slices = 10_000, 5

    def theirs(epochs, steps, share):
        network = small_network()
        np.random.seed(0)  # noqa: NPY002
        optimiser = torch.optim.Adam(network.parameters())
        loss = torch.nn.CrossEntropyLoss()
        wrapped = PyTorchClassifier(network, loss, (1, 28, 28), 10, optimiser, clip_values=(0, 1))
        x, y = X[:rows].numpy(), np.eye(10, dtype=np.float32)[Y[:rows]]
        for epoch in range(epochs):
            optimiser.param_groups[0]["lr"] = 1e-3 * min(1, (1 - epoch / epochs) / 0.6)
            for at, part in enumerate(np.split(torch.randperm(rows).numpy(), slices)):
                grown = min((epoch + (at + 0.5) / slices) / epochs / 0.2, 1)
                eps = EPS * (1 - float(np.cos(np.pi * grown))) / 2
                trainer = AdversarialTrainerMadryPGD(wrapped, 1, 64, eps, share * eps, steps)
                trainer.fit(x[part], y[part])
        return network.eval()

    def ours(epochs):
        return trained(AdversarialTraining(EPS), rows, epochs)

    header("10,000 rows", "Epochs", "Clean", "Robust", "CPU seconds")
    runs = [("trueup", epochs, ours, ()) for epochs in (4, 6, 9, 12)]
    runs += [("ART, 5 steps of 0.1", epochs, theirs, (5, 1 / 3)) for epochs in (6, 12)]
    runs += [("ART, 3 steps of 0.15", 12, theirs, (3, 1 / 2))]
    for name, epochs, job, attack in runs:
        network, seconds = timed(partial(job, epochs, *attack))
        line(name, epochs, *judge(network), f"{seconds:.0f}")


def atcl():
    excluded = (Y + torch.randint(1, 10, Y.shape, generator=torch.Generator().manual_seed(0))) % 10
    header("60,000 rows, 10 epochs", "Clean", "Robust")
    for name, method, labels in [
        ("ATCL", ATCL(EPS, steps=4), excluded),
        ("True labels", AdversarialTraining(EPS, steps=4, warm_up=0.7), Y),
        (
            "Complementary loss",
            ATCL(EPS, steps=4, wait=0, warm_up=0, pseudo_labels=False),
            excluded,
        ),
    ]:
        line(name, *judge(trained(method, len(X), 10, labels, batch_size=128)))


def causal():
    header("10,000 rows, 6 epochs, 3 seeds", "Clean", "Robust", "Least", "Most")
    for name, make in {
        "PGD": lambda: AdversarialTraining(EPS, steps=4),
        "CausalAdv on PGD": lambda: CausalAdv(EPS, steps=4),
        "TRADES": lambda: Trades(EPS, steps=4),
        "CausalAdv on TRADES": lambda: CausalAdv(EPS, variant="trades", steps=4),
    }.items():
        runs = [judge(trained(make(), 10_000, 6, seed=seed), 500) for seed in range(3)]
        clean, robust = np.array(runs).T
        line(name, clean.mean(), robust.mean(), robust.min(), robust.max())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (full, default, art, atcl, causal)}
    for name in sys.argv[1:] or parts:
        parts[name]()
