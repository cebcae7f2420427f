"""fit --new with its defaults: other domains beside skada, label shift, and covariate shift.

Nothing is chosen with a target label.
"""

from __future__ import annotations

import argparse
from collections import Counter

import numpy as np
from common import header, line, text_features
from shift_sets import SETS, office, pixels, planted, take, with_label_shift
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

import trueup
from trueup.shift import adjust_probs

NEWSGROUPS = [[1, 2], [7, 9], [11, 13], [16, 17]], [[3, 4], [8, 10], [12, 14], [18, 19]]


def standardised(counts):
    """As papers prepare SURF counts: over each row's sum, then standardised in each domain."""
    return scale(counts / counts.sum(axis=1, keepdims=True))


def both_ways(first, second):
    return [(*first, *second), (*second, *first)]


def subtopics():
    """Four topics, each from two newsgroups in one domain and from two others in the second."""
    x, labels = text_features("20newsgroups")
    domains = []
    for topics in NEWSGROUPS:
        rows = np.flatnonzero(np.isin(labels, topics))[:1_500]
        domains.append((x[rows], (labels[rows, None, None] == topics).any(axis=2).argmax(axis=1)))
    return both_ways(*domains)


PAIRS = {
    "SURF, standardised": lambda: office("surf", standardised),
    "SURF, raw counts": lambda: office("surf"),
    "GoogLeNet": lambda: office("googlenet"),
    "MNIST and USPS pixels": lambda: both_ways(pixels("mnist", 2_000), pixels("usps", 1_800)),
    "Newsgroup subtopics": subtopics,
}


def adapted(x, labels, target, truth):
    """The accuracy of fit without --new and with it, and the remedy."""
    model = trueup.fit(x, label=labels, new=(target, truth))
    metrics = model.stages[0].metrics
    return metrics["unadapted_accuracy"], np.mean(model.predict(target) == truth), metrics["remedy"]


def summary(results):
    plain, ours, remedies = zip(*results, strict=True)
    chosen = ", ".join(f"{n} {name}" for name, n in Counter(remedies).items())
    return float(np.mean(plain)), float(np.mean(ours)), float(min(np.subtract(ours, plain))), chosen


def domains():
    header("Pairs", "Class shares", "Unadapted", "fit --new", "Least gain", "Remedies")
    for name, pairs in PAIRS.items():
        for skewed in (False, True)[: 1 + ("raw" not in name)]:
            random, results = np.random.default_rng(0), []
            for x, labels, target, truth in pairs():
                rows = np.arange(len(truth))
                rows = with_label_shift(truth, rows, random) if skewed else rows
                results.append(adapted(x, labels, target[rows], truth[rows]))
            line(name, "skewed" if skewed else "as given", *summary(results))


def peers():
    """The methods of skada on the standardised SURF pairs, with each of several penalties."""
    import skada

    adapters = {
        "source only": lambda: None,
        "CORAL": skada.CORALAdapter,
        "subspace alignment": lambda: skada.SubspaceAlignmentAdapter(n_components=100),
        "entropic transport": lambda: skada.EntropicOTMappingAdapter(reg_e=0.1, norm="median"),
        "linear transport": lambda: skada.LinearOTMappingAdapter(reg=1.0),
    }
    strengths = 1.0, 0.01, 0.001
    header("skada", *(f"C = {strength:g}" for strength in strengths))
    for name, adapter in adapters.items():
        scores = [[] for _ in strengths]
        for x, labels, target, truth in PAIRS["SURF, standardised"]():
            moved, asked = x, target
            if fitted := adapter():
                domain = np.repeat([1, -2], [len(x), len(target)])
                hidden = np.append(labels, np.full(len(target), -1))
                moved = fitted.fit_transform(np.vstack([x, target]), hidden, sample_domain=domain)
                moved, asked = moved[: len(x)], moved[len(x) :]
            for found, strength in zip(scores, strengths, strict=True):
                head = LogisticRegression(C=strength, max_iter=300).fit(moved, labels)
                found.append(head.score(asked, truth))
        line(name, *(float(np.mean(found)) for found in scores))


def label_shift():
    header("Data", "Unadapted", "fit --new", "True priors", "Share of the gain", "Remedies")
    means = []
    for name, load in SETS.items():
        (x, labels), results, best = load(), [], []
        for seed in range(3):
            source, target = planted(x, labels, "label", seed)
            old, new, truth = (take(x, source), labels[source]), take(x, target), labels[target]
            results.append(adapted(*old, new, truth))
            shares = (np.bincount(y, minlength=labels.max() + 1) for y in (old[1], truth))
            told = adjust_probs(trueup.fit(*old).predict_proba(new), *shares)
            best.append(np.mean(told.argmax(axis=1) == truth))
        plain, ours, _, chosen = summary(results)
        means.append((plain, ours, float(np.mean(best))))
        line(name, *means[-1], f"{(ours - plain) / (means[-1][2] - plain):.0%}", chosen)
    plain, ours, best = map(float, np.mean(means, axis=0))
    line("Mean", plain, ours, best, f"{(ours - plain) / (best - plain):.0%}", "")


def covariate_shift():
    header("Data", "Unadapted", "fit --new", "Least gain", "Remedies")
    for name, load in SETS.items():
        x, labels = load()
        splits = (planted(x, labels, "covariate", seed) for seed in range(3))
        results = [adapted(take(x, s), labels[s], take(x, t), labels[t]) for s, t in splits]
        line(name, *summary(results))


def main():
    parts = {"domains": domains, "peers": peers, "label": label_shift, "covariate": covariate_shift}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()


if __name__ == "__main__":
    main()
