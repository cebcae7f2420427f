"""The calibration check's false alarms, power and cost; conformal coverage; the wrappers."""

from __future__ import annotations

import argparse
import time

import numpy as np
import pandas as pd
from common import data_path, header, line
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from trueup.data import read_dataset
from trueup.uncertainty import ConformalSets, Density, Reconstruction
from trueup.workflows.checks.calibration import check_calibration
from trueup.workflows.evidence import Evidence

TRIALS = 100


def saved(name):
    found = np.load(data_path(f"label_errors/{name}.npz"))
    probs = found["pred_probs"].clip(1e-12)
    return probs / probs.sum(axis=1, keepdims=True), found["labels"]


def alarms():
    """Labels are drawn from real probabilities, which are then calibrated by construction."""
    header("Probabilities", "Rows", "False alarms, %", "Alarms with logits doubled, %")
    random = np.random.default_rng(0)
    for name in ("imdb", "cifar10", "20news"):
        for rows in (200, 1_000, 5_000):
            every, warned = saved(name)[0], np.zeros(2)
            for seed in range(TRIALS):
                probs = every[random.choice(len(every), rows, replace=False)]
                labels = (random.random((rows, 1)) > probs.cumsum(axis=1)[:, :-1]).sum(axis=1)
                for at, given in enumerate([probs, softmax(2 * np.log(probs), axis=1)]):
                    named = pd.DataFrame(given).rename(columns=str)
                    dataset = read_dataset(pd.DataFrame({"y": labels}), "y", probs=named)
                    warned[at] += check_calibration(Evidence(dataset, seed=seed)).status == "warn"
            line(name, rows, *(f"{100 * each / TRIALS:.0f}" for each in warned))


def cost():
    """What the check adds to the out-of-fold probabilities that the labels check needs anyway."""
    header("Data", "Status", "Error, points", "By chance", "Shared work, s", "The check, s")
    usps = np.load(data_path("digits/usps.npz"))
    for name, data, label in [
        ("Adult", data_path("fairness/adult_train.csv"), "income"),
        ("German credit", data_path("fairness/german_credit.csv"), "credit_risk"),
        ("USPS", usps["x_train"].reshape(-1, 256) / 255, usps["y_train"]),
    ]:
        evidence, start = Evidence(read_dataset(data, label)), time.process_time()
        assert evidence.own_verdict
        shared = time.process_time()
        result = check_calibration(evidence)
        seconds = f"{shared - start:.2f}", f"{time.process_time() - shared:.2f}"
        errors = (result.metrics[f"calibration_error{end}"] for end in ("", "_by_chance"))
        line(name, result.status, *(f"{100 * error:.1f}" for error in errors), *seconds)


def coverage():
    """Means over 20 random halves."""
    header("Probabilities", "Sets", "Coverage", "Worst class", "Size")
    for name in ("cifar10", "20news"):
        probs, labels = saved(name)
        for kind, options in {
            "plain": {},
            "adaptive": {"score": "adaptive"},
            "per class": {"per_class": True},
        }.items():
            found = []
            for seed in range(20):
                old, new = np.array_split(np.random.default_rng(seed).permutation(len(probs)), 2)
                sets = ConformalSets(**options).fit(probs[old], labels[old]).predict(probs[new])
                held = sets[np.arange(len(new)), labels[new]]
                by_class = np.bincount(labels[new], held) / np.bincount(labels[new])
                found.append([held.mean(), sets.sum(axis=1).mean(), *by_class])
            covered, size, *by_class = np.mean(found, axis=0)
            line(name, kind, covered, min(by_class), size)


def wrappers():
    """Train on USPS digits 0 to 6, with 3 and 5 confused. Which rows does each part point at?"""
    import torch

    from trueup.models.networks import mlp
    from trueup.uncertainty import Dropout, Ensemble, MeanVariance

    usps, random = np.load(data_path("digits/usps.npz")), np.random.default_rng(0)
    x, new = (usps[f"x_{s}"].reshape(-1, 256).astype(np.float32) / 255 for s in ("train", "test"))
    y, truth = usps["y_train"].astype(int), usps["y_test"]
    x, y = x[y < 7], np.where(np.isin(y, [3, 5]), random.choice([3, 5], len(y)), y)[y < 7]
    unseen, noisy = truth >= 7, np.isin(truth, [3, 5])
    clean = ~unseen & ~noisy

    def report(name, scores):
        areas = [roc_auc_score(k[k | clean], scores[k | clean]) for k in (noisy, unseen)]
        both = noisy | unseen
        line(name, *areas, roc_auc_score(unseen[both], scores[both]))

    header("Score", "Noisy against clean", "Unseen against clean", "Unseen against noisy")
    torch.manual_seed(0)
    network = mlp(256, 7)
    for name, wrapper in {
        "MeanVariance": MeanVariance(network),
        "Ensemble": Ensemble(network),
        "Dropout": (last := Dropout(network)),
    }.items():
        found = wrapper.fit(x, y).estimate(new)
        report(f"{name}, noise", found.noise)
        if not np.isnan(found.model).any():
            report(f"{name}, model", found.model)
    for kind in (Density, Reconstruction):
        report(f"{kind.__name__} of the inputs", kind().fit(x).surprise(new))
        report(f"{kind.__name__} of the features", kind(last.network).fit(x).surprise(new))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (alarms, cost, coverage, wrappers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()
