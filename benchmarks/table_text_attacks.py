"""The figures in docs/attack.md: python benchmarks/table_text_attacks.py [PART]...

The parts are exact (the table search beside an exact solver), text (the text search beside trying
every edit) and command (whole runs of ``trueup attack``).
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from common import data_path, header, line, text_split
from lightgbm import LGBMClassifier
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import dok_array
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import trueup
from trueup.robustness import TableSpace, attack_table, attack_text, corrupt_texts
from trueup.robustness.edits import apply_edits, edits_of, words_of

ROWS = 300


def processor_seconds():
    """Of this process and its finished children, so that other work does not count."""
    return sum(os.times()[:4])


def tables():
    """Yield (name, label, training rows, test rows)."""
    train, test = (pd.read_csv(data_path(f"fairness/adult_{s}.csv")) for s in ("train", "test"))
    yield "Adult", "income", train, test.assign(income=test["income"].str.rstrip("."))
    german = pd.read_csv(data_path("fairness/german_credit.csv"))
    yield "German credit", "credit_risk", german[:700], german[700:]


def leaves_of(node, path=()):
    """Yield each leaf's value, and the (column, threshold, goes left) tests on the way to it."""
    if "leaf_value" in node:
        yield node["leaf_value"], path
        return
    threshold = node["threshold"]
    if isinstance(threshold, str):
        threshold = frozenset(map(int, threshold.split("||")))
    for side, left in (("left_child", True), ("right_child", False)):
        yield from leaves_of(node[side], (*path, (node["split_feature"], threshold, left)))


def is_robust(trees, row, sign, choices, categories, swaps):
    """Solve for the least margin as a mixed-integer program (after Kantchelian et al., 2016).

    There is a 0/1 variable for each value that a column may take, and one for each leaf.
    """
    starts = np.cumsum([0, *map(len, choices)])
    costs, constraints, passing = [0.0] * starts[-1], [], {}
    constraints += [(dict.fromkeys(range(a, b), 1), 1, 1) for a, b in zip(starts, starts[1:])]  # noqa: B905, RUF007
    changes = [starts[c] + i for c in categories for i, v in enumerate(choices[c]) if v != row[c]]
    constraints.append((dict.fromkeys(changes, 1), 0, swaps))

    def passed_by(test):
        if test not in passing:
            column, threshold, left = test
            values = choices[column]
            goes = np.isin(values, list(threshold)) if column in categories else values <= threshold
            passing[test] = starts[column] + np.flatnonzero(goes == left)
        return passing[test]

    for leaves in trees:
        under, first = defaultdict(list), len(costs)
        for value, path in leaves:
            if all(len(passed_by(test)) for test in path):
                for test in path:
                    under[test].append(len(costs))
                costs.append(sign * value)
        constraints.append((dict.fromkeys(range(first, len(costs)), 1), 1, 1))
        for test, below in under.items():
            if len(passed_by(test)) < len(choices[test[0]]):
                constraints.append(
                    (dict.fromkeys(below, 1) | dict.fromkeys(passed_by(test), -1), -1, 0)
                )
    matrix = dok_array((len(constraints), len(costs)))
    for at, (terms, _, _) in enumerate(constraints):
        matrix[at, list(terms)] = list(terms.values())
    limits = LinearConstraint(matrix.tocsr(), *zip(*(c[1:] for c in constraints), strict=True))
    whole = np.arange(len(costs)) < starts[-1]
    return milp(costs, constraints=limits, integrality=whole, bounds=Bounds(0, 1)).fun > 0


def exactly_robust(model, everything, x, y, eps, swaps):
    """Both tables hold only whole numbers, so one value between each two thresholds is enough."""
    trees = [list(leaves_of(t["tree_structure"])) for t in model.booster_.dump_model()["tree_info"]]
    categories = [at for at, name in enumerate(x) if x[name].dtype == "category"]
    codes = everything.apply(lambda c: c.cat.codes if c.dtype == "category" else c)
    low, high = codes.min().to_numpy(), codes.max().to_numpy()
    cuts = defaultdict(set)
    for column, threshold, _ in (test for tree in trees for _, path in tree for test in path):
        if column not in categories:
            cuts[column].add(np.floor(threshold) + 1)
    robust = model.predict(x) == y
    for at in np.flatnonzero(robust):
        row, choices = codes.loc[x.index[at]].to_numpy(), []
        for column, value in enumerate(row):
            reach = np.floor(eps * (high[column] - low[column]))
            least, most = max(value - reach, low[column]), min(value + reach, high[column])
            values = [least, *(cut for cut in cuts[column] if least < cut <= most)]
            if column in categories:
                values = range(high[column] + 1) if swaps else [value]
            choices.append(np.array(values))
        sign = 1 if y[at] == model.classes_[1] else -1
        robust[at] = is_robust(trees, row, sign, choices, categories, swaps)
    return robust


def exact():
    header("Data", "eps", "Swaps", "Right", "Robust: exact", "trueup", "Seconds: exact", "trueup")
    for name, label, train, test in tables():
        everything = pd.concat([train, test], ignore_index=True)
        y = everything.pop(label).to_numpy()
        everything = everything.astype(dict.fromkeys(everything.select_dtypes("str"), "category"))
        model = LGBMClassifier(verbose=-1).fit(everything[: len(train)], y[: len(train)])
        x, y = everything[len(train) :][:ROWS], y[len(train) :][:ROWS]
        for eps, swaps in ((0.02, 0), (0.05, 0), (0.02, 1)):
            start = processor_seconds()
            ours = attack_table(model, x, y, eps=eps, swaps=swaps, valid=TableSpace(everything))
            middle = processor_seconds()
            truth = exactly_robust(model, everything, x, y, eps, swaps)
            assert ours.robust[truth].all()
            seconds = f"{processor_seconds() - middle:.0f}", f"{middle - start:.1f}"
            line(
                name,
                f"{eps:.0%}",
                swaps,
                ours.correct.sum(),
                truth.sum(),
                ours.robust.sum(),
                *seconds,
            )


def texts():
    """Yield (name, training texts and labels, test texts and labels)."""
    yield "Banking77", text_split("banking77"), text_split("banking77", "test")
    sms = pd.read_parquet(data_path("weak_supervision/sms.parquet"))
    splits = (sms[sms["split"] == split] for split in ("train", "test"))
    yield "SMS", *((rows["text"].tolist(), rows["label"].to_numpy(int)) for rows in splits)


def text():
    header(
        "Data",
        "Right",
        "Random typos",
        "One edit: all",
        "trueup",
        "Queries: all",
        "trueup",
        "Three edits",
    )
    for name, train, (x, y) in texts():
        vectoriser = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), min_df=2)
        model = make_pipeline(vectoriser, LogisticRegression(C=10)).fit(*train)
        rows = np.random.default_rng(0).choice(len(y), 500, replace=False)
        x, y = [x[row] for row in rows], y[rows]
        one, three = (attack_text(model, x, y, eps=edits) for edits in (1, 3))
        robust = queries = 0
        for row in np.flatnonzero(one.correct):
            words = words_of(x[row])
            edits = [
                e for at in range(len(words)) for k in edits_of(x[row], words, at, {}) for e in k
            ]
            robust += (
                model.predict([x[row], *(apply_edits(x[row], [e]) for e in edits)]) == y[row]
            ).all()
            queries += len(edits)
        typos = (model.predict(corrupt_texts(x)) == y).sum()
        counts = f"{queries:,}", f"{one.forward_passes:,}"
        line(name, one.correct.sum(), typos, robust, one.robust.sum(), *counts, three.robust.sum())


def mnist_network(name):
    from safetensors.torch import load_file
    from torch import nn

    convolutions = nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()
    dense = nn.Flatten(), nn.Linear(1568, 100), nn.ReLU(), nn.Linear(100, 10)
    network = nn.Sequential(*convolutions, *dense)
    network.load_state_dict(load_file(data_path(f"robust_models/{name}.safetensors")))
    return network


def runs(folder):
    """Write each model and its test rows; yield (data, model, the command's arguments)."""
    import torch

    for name, label, train, test in tables():
        trueup.fit(train, label).save(folder / "model")
        test.to_csv(folder / "test.csv", index=False)
        yield name, "`fit`", ["model", "test.csv", "--label", label, "--eps", "2%"]
    for name, train, (x, y) in texts():
        pd.DataFrame({"text": x, "y": y}).to_csv(folder / "test.csv", index=False)
        for encoder, shown in (("tfidf", "`fit`, TF-IDF"), (None, "`fit`, MiniLM")):
            trueup.fit(*train, encoder=encoder).save(folder / "model")
            yield name, shown, ["model", "test.csv", "--label", "y", "--eps", "2"]
    mnist = np.load(data_path("digits/mnist.npz"))
    np.savez(folder / "test.npz", x=mnist["x_test"], y=mnist["y_test"])
    for name in ("mnist_fast_fgsm", "mnist_pgd"):
        torch.save(mnist_network(name), folder / "net.pt")
        yield "MNIST", f"`{name}`", ["net.pt", "test.npz", "--trust", "--eps", "0.3"]
    cifar = pd.read_parquet(data_path("cifar10n/test.parquet"))
    trueup.fit(cifar[:1000], "label").save(folder / "model")
    cifar[1000:].to_parquet(folder / "test.parquet")
    yield (
        "CIFAR-10",
        "`fit`, DINOv2",
        ["model", "test.parquet", "--label", "label", "--eps", "8/255"],
    )


def command():
    header("Data", "Model", "`--eps`", "Rows", "Clean", "Robust", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        for name, model, arguments in runs(Path(folder)):
            start = processor_seconds()
            call = [sys.executable, "-m", "trueup", "attack", *arguments]
            subprocess.run(call, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            seconds = f"{processor_seconds() - start:.0f}"
            report = json.loads(Path(folder, "trueup-report/report.json").read_text())
            found = report["checks"]["robustness"]["metrics"]
            shares = (f"{found[f'{kind}_accuracy']:.2%}" for kind in ("clean", "robust"))
            line(name, model, arguments[-1], f"{found['rows']:,}", *shares, seconds)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("exact", "text", "command"):
        {"exact": exact, "text": text, "command": command}[part]()
