"""``trueup.fit`` beside a linear head and cleanlab's CleanLearning, on the same features."""

import sys
import time
from functools import cache

import numpy as np
from audit_speed import clusters, digits, plant
from cleanlab.classification import CleanLearning
from common import cifar_features, header, line, noisy_sets, peer_head, text_features

import trueup


@cache
def test_set(name):
    if name != "cifar10n":
        return text_features(name, "test")
    features, frame = cifar_features("test", 3_000)
    return features, frame["label"].to_numpy()


def with_clean_sets():
    """The noisy sets, each data set first with its true labels."""
    seen = set()
    for name, noise, features, labels, truth in noisy_sets():
        if name not in seen:
            seen.add(name)
            yield name, "none", features, truth
        yield name, noise, features, labels


def accuracy():
    header(
        "Data",
        "Noise",
        "Head",
        "CleanLearning",
        "trueup",
        "Chosen",
        "90% sets cover",
        "False alarms",
    )
    ceiling, lost, won, margins = {}, 0, np.zeros(2), []
    for name, noise, features, labels in with_clean_sets():
        x, y = test_set(name)
        peer = CleanLearning(peer_head(), seed=0, find_label_issues_kwargs={"n_jobs": 1})
        models = (
            peer_head().fit(features, labels),
            peer.fit(features, labels),
            trueup.fit(features, labels),
        )
        head, *others = (float(np.mean(model.predict(x) == y)) for model in models)
        assessed = models[-1].assess(x)
        covered = np.mean(
            [label in labels for label, labels in zip(y, assessed["prediction_set"], strict=True)]
        )
        line(
            name,
            noise,
            head,
            *others,
            models[-1].verification.chosen,
            covered,
            assessed["ood"].mean(),
        )
        lost += ceiling.setdefault(name, head) - head
        won += (np.array(others) - head) * (noise != "none")
        margins.append(others[-1] - head)
    print(f"\nWon back: CleanLearning {won[0] / lost:.0%}, trueup {won[1] / lost:.0%}")
    print(f"Least margin over the head: {100 * min(margins):+.2f} points")


def timed(fit, x, labels):
    start = time.perf_counter()
    fit(x, labels)
    return time.perf_counter() - start


def speed():
    header("Data", "Rows", "CleanLearning, s", "trueup, s", "Speed-up")
    for source in (digits, clusters):
        for rows in (5_000, 50_000):
            x, labels, _ = plant(source, rows)
            # CleanLearning gets the better of its default, a pool of processes, and one process.
            peers = [
                CleanLearning(peer_head(), seed=0, find_label_issues_kwargs={"n_jobs": n})
                for n in (None, 1)
            ]
            theirs = min(timed(peer.fit, x, labels) for peer in peers)
            ours = min(timed(trueup.fit, x, labels) for _ in peers)
            line(
                source.__name__,
                f"{rows:,}",
                f"{theirs:.2f}",
                f"{ours:.2f}",
                f"{theirs / ours:.1f}x",
            )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["speed", "accuracy"]:
        {"speed": speed, "accuracy": accuracy}[part]()
