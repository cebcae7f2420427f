"""Adversarial training on MNIST at radius 0.3, judged by ``evaluate`` on test rows.

Usage: python benchmarks/defences.py [full] [default] [art] [atcl] [causal]
"""

from __future__ import annotations

import sys
import time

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
    """ART's trainer with Madry's MNIST attack, and with a short one of our own length."""
    from art.defences.trainer import AdversarialTrainerMadryPGD
    from art.estimators.classification import PyTorchClassifier

    def theirs(rows, epochs, steps, size):
        network = small_network()
        np.random.seed(0)  # noqa: NPY002
        optimiser = torch.optim.Adam(network.parameters(), 1e-3)
        loss = torch.nn.CrossEntropyLoss()
        wrapped = PyTorchClassifier(network, loss, (1, 28, 28), 10, optimiser, clip_values=(0, 1))
        trainer = AdversarialTrainerMadryPGD(wrapped, epochs, 64, EPS, size, steps)
        trainer.fit(X[:rows].numpy(), np.eye(10, dtype=np.float32)[Y[:rows]])
        return network.eval()

    header("10,000 rows", "Epochs", "Clean", "Robust", "CPU seconds")
    runs = [("trueup", e, lambda e=e: trained(AdversarialTraining(EPS), 10_000, e)) for e in (3, 6)]
    runs += [("ART, 5 steps of 0.1", e, lambda e=e: theirs(10_000, e, 5, 0.1)) for e in (6, 12)]
    runs += [("ART, 40 steps of 0.01", 2, lambda: theirs(10_000, 2, 40, 0.01))]
    for name, epochs, job in runs:
        network, seconds = timed(job)
        line(name, epochs, *judge(network, 500), f"{seconds:.0f}")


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
