"""How often the ``bias`` check warns on clean data, and on data with a planted weak slice."""

from __future__ import annotations

import numpy as np
import pandas as pd
from common import header, line
from fairness import compas, german
from sklearn.datasets import make_classification, make_moons

import trueup

SEEDS = range(100, 130)
ROWS = 3000


def warns(data, label, **options):
    return trueup.audit(data, label, checks="bias", **options).checks["bias"].status != "pass"


def as_either(x, y, seed):
    """As a table or as embeddings, in turn."""
    return warns(pd.DataFrame(x).add_prefix("x") if seed % 2 else x, y)


def clusters(seed):
    x, y = make_classification(ROWS, 10, n_informative=2 + seed % 5, random_state=seed)
    return as_either(x, y, seed)


def moons(seed):
    return as_either(*make_moons(ROWS, noise=0.25, random_state=seed), seed)


def shuffled(load):
    """Real rows, with groups, times and a share for --new all drawn at random."""

    def run(seed):
        random, (train, test) = np.random.default_rng(seed), load(seed)
        group, time = random.choice(list("abc"), len(train)), random.random(len(train))
        return warns(train, "y", group=group, time=time, new=test)

    return run


def planted(kind, share):
    """The labels of one category, one tail of a column or one cluster are coin tosses."""

    def run(seed):
        random = np.random.default_rng(seed)
        x = random.normal(size=(ROWS, 64 if kind == "cluster" else 5))
        y = x[:, :2] @ [6, 3] + random.logistic(size=ROWS) > 0
        inside = x[:, 4] > np.quantile(x[:, 4], 1 - share)
        y = np.where(inside, random.random(ROWS) < 0.5, y)
        if kind == "cluster":
            x[inside, 8:16] += 2.5
            return warns(x, y)
        frame = pd.DataFrame(x).add_prefix("x")
        if kind == "category":
            frame["x4"] = np.where(inside, "z", random.choice(list("abc"), ROWS))
        return warns(frame, y)

    return run


CASES = {
    "Clean: overlapping clusters": clusters,
    "Clean: two moons": moons,
    "Clean: COMPAS, random groups, times and --new": shuffled(compas),
    "Clean: German credit, likewise": shuffled(german),
} | {
    f"Planted: a {kind}, {share:.0%} of the rows": planted(kind, share)
    for kind in ("category", "tail", "cluster")
    for share in (0.1, 0.03)
}

if __name__ == "__main__":
    header("Data", f"Warnings in {len(SEEDS)} runs")
    for name, case in CASES.items():
        line(name, sum(map(case, SEEDS)))
