"""``aggregate`` beside majority vote and Snorkel: accuracy, speed and memory.

Usage: python benchmarks/weak_labels.py [accuracy] [scale]
"""

from __future__ import annotations

import re
import subprocess
import sys
import time
import timeit
from pathlib import Path

import numpy as np
from common import header, line, vote_sets

from trueup import weak


def snorkel_probs(votes, classes):
    from snorkel.labeling.model import LabelModel

    model = LabelModel(cardinality=classes, verbose=False)
    model.fit(votes, n_epochs=500, seed=0, progress_bar=False)
    return model.predict_proba(votes)


def accuracy(probs, labels, covered):
    """On the covered rows; a tie between k classes that include the right one scores 1/k."""
    top = probs >= probs.max(axis=1, keepdims=True) - 1e-9
    return float(np.mean((top[np.arange(len(labels)), labels] / top.sum(axis=1))[covered]))


def quickest(job, repeats):
    return min(timeit.repeat(job, number=1, repeat=repeats))


def compare():
    header(
        "Set", "Majority", "Snorkel", "Dawid-Skene", "Moments", "aggregate", "Gain", "Times faster"
    )
    gains = []
    for name, votes, labels in vote_sets():
        classes, covered = int(labels.max()) + 1, (votes >= 0).any(axis=1)
        others = [weak.dawid_skene, weak.match_moments, weak.aggregate]
        scores = [
            accuracy(probs, labels, covered)
            for probs in [weak.majority_vote(votes).probs, snorkel_probs(votes, classes)]
            + [method(votes).probs for method in others]
        ]
        theirs = quickest(lambda v=votes, k=classes: snorkel_probs(v, k), 2)
        ours = quickest(lambda v=votes: weak.aggregate(v), 2)
        gains.append(100 * (scores[-1] - max(scores[:2])))
        line(name, *scores, f"{gains[-1]:+.1f}", f"{theirs / ours:.0f}")
    print(f"\nMean gain {np.mean(gains):+.2f}, least {min(gains):+.2f}")


def simulated(rows, coverage, sources=100, classes=3):
    """Independent sources of accuracy 0.5 to 0.9, as the 64-bit matrix that Snorkel makes."""
    random = np.random.default_rng(0)
    labels, votes = random.integers(classes, size=rows), np.empty((rows, sources), np.int64)
    for source, right in enumerate(random.uniform(0.5, 0.9, sources)):
        wrong = (labels + random.integers(1, classes, rows)) % classes
        cast = np.where(random.random(rows) < right, labels, wrong)
        votes[:, source] = np.where(random.random(rows) < coverage, cast, -1)
    return votes, labels


def one_run(who, rows, coverage):
    votes, labels = simulated(rows, coverage)
    method = (
        (lambda v: snorkel_probs(v, 3)) if who == "snorkel" else lambda v: weak.aggregate(v).probs
    )
    method(votes[:500])  # imports
    start = time.perf_counter()
    probs = method(votes)
    seconds = time.perf_counter() - start
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print(seconds, peak / 1024, np.mean(probs.argmax(axis=1) == labels))


def scale():
    header("Rows", "Coverage", "Times faster", "Peak MB", "Snorkel's", "Accuracy", "Snorkel's")
    for rows, coverage in [(10**4, 0.05), (10**5, 0.05), (10**6, 0.05), (10**6, 0.3), (10**6, 1)]:
        ours, theirs = (
            np.array(
                subprocess.check_output(
                    [sys.executable, __file__, "one", who, str(rows), str(coverage)], text=True
                ).split(),
                float,
            )
            for who in ("trueup", "snorkel")
        )
        ratio = f"{theirs[0] / ours[0]:.0f}"
        line(
            f"{rows:,}", f"{coverage:.0%}", ratio, int(ours[1]), int(theirs[1]), ours[2], theirs[2]
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["one"]:
        one_run(sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
    else:
        for part in sys.argv[1:] or ["accuracy", "scale"]:
            {"accuracy": compare, "scale": scale}[part]()
