"""Seeded data whose truth is known."""

import numpy as np


def blobs(rows, classes=3, dimensions=10, apart=7.0, seed=0):
    """Unit Gaussians whose centres are all `apart` from one another."""
    random = np.random.default_rng(seed)
    labels = random.permutation(rows) % classes
    centres = np.linalg.qr(random.normal(size=(dimensions, dimensions)))[0][:classes]
    return centres[labels] * apart / 2**0.5 + random.normal(size=(rows, dimensions)), labels


def draw(probs, seed=0):
    """One class for each row of probabilities."""
    chance = np.random.default_rng(seed).random((len(probs), 1))
    return (chance > probs.cumsum(axis=1)[:, :-1]).sum(axis=1)


def scatter(labels, rate, seed=1):
    classes = labels.max() + 1
    transition = np.where(np.eye(classes), 1 - rate, rate / (classes - 1))
    return draw(transition[labels], seed)


def f1(flagged, truth):
    flagged = np.asarray(flagged, bool)
    return 2 * (flagged & truth).sum() / (flagged.sum() + truth.sum())


def crowd(rows, accuracies, coverage=1.0, prior=(0.5, 0.5), seed=0):
    """Votes of independent sources that err evenly over the wrong classes, and the true labels."""
    random, classes = np.random.default_rng(seed), len(prior)
    labels, shape = random.choice(classes, rows, p=prior), (rows, len(accuracies))
    wrong = (labels[:, None] + random.integers(1, classes, shape)) % classes
    votes = np.where(random.random(shape) < accuracies, labels[:, None], wrong)
    return np.where(random.random(shape) < coverage, votes, -1), labels


def one_class_rules(labels, recalls, false_rates, seed=0):
    """Rule j fires for class j modulo the number of classes."""
    own = np.arange(len(recalls)) % (labels.max() + 1)
    chance = np.where(labels[:, None] == own, recalls, false_rates)
    return np.where(np.random.default_rng(seed).random(chance.shape) < chance, own, -1)
