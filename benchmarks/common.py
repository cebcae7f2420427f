"""What the benchmarks share: the data, planted noise, the peer's head, and tables."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

TEXT_SETS = ("banking77", "clinc150", "20newsgroups")
RULE_SETS = ("youtube", "sms", "trec", "semeval")


def data_path(name):
    """A file of the benchmark data, which docs/benchmarks.md lists."""
    if "TRUEUP_DATA" not in os.environ:
        sys.exit("Set TRUEUP_DATA to the folder of benchmark data; see docs/benchmarks.md.")
    return Path(os.environ["TRUEUP_DATA"]) / name


def text_split(name, split="train"):
    """In-scope texts and their labels."""
    frame = pd.read_parquet(data_path(f"text/{name}.parquet")).query(
        "split == @split and label >= 0"
    )
    return frame["text"].tolist(), frame["label"].to_numpy(int)


def text_features(name, split="train"):
    from trueup.models.encoders import embed_texts

    texts, labels = text_split(name, split)
    return embed_texts(texts), labels


def cifar_features(split="train", rows=10_000):
    """Embeddings of the first images, and their table of labels."""
    from trueup.data.images import Images
    from trueup.models.encoders import embed_images

    frame = pd.read_parquet(data_path(f"cifar10n/{split}.parquet")).head(rows)
    return embed_images(Images(frame.pop("image").tolist()), range(rows)), frame.astype(int)


def flip(features, labels, kind, rate, seed=0):
    """Relabel a share of rows: to any other class, or to one of the two with the nearest mean."""
    random, classes = np.random.default_rng(seed), labels.max() + 1
    if kind == "scattered":
        wrong = (labels + random.integers(1, classes, len(labels))) % classes
    else:
        means = np.stack([features[labels == k].mean(axis=0) for k in range(classes)])
        distances = np.linalg.norm(means[:, None] - means, axis=2)
        wrong = distances.argsort(axis=1)[labels, random.integers(1, 3, len(labels))]
    return np.where(random.random(len(labels)) < rate, wrong, labels)


def noisy_sets():
    """Yield (data set, noise, features, noisy labels, true labels)."""
    features, frame = cifar_features()
    for noise in ("aggre", "random1", "worst"):
        yield (
            "cifar10n",
            noise,
            features,
            frame[f"{noise}_label"].to_numpy(),
            frame["label"].to_numpy(),
        )
    for name in TEXT_SETS:
        features, labels = text_features(name)
        for kind in ("scattered", "look-alike"):
            for rate in (0.1, 0.2, 0.3, 0.4):
                yield (
                    name,
                    f"{kind} {rate:.0%}",
                    features,
                    flip(features, labels, kind, rate),
                    labels,
                )


def rule_set(name):
    """The train, valid and test frames of a set with rules."""
    frame = pd.read_parquet(data_path(f"weak_supervision/{name}.parquet"))
    frame = frame.astype({"label": int}).filter(regex="^(text|label|split|lf_.*)$")
    return [
        frame[frame["split"] == split].drop(columns="split") for split in ("train", "valid", "test")
    ]


def vote_sets():
    """Yield (name, vote matrix, true labels) for the rule sets' train rows and the crowds."""
    for name in RULE_SETS:
        train = rule_set(name)[0]
        yield name, np.ascontiguousarray(train.filter(like="lf_"), int), train["label"].to_numpy()
    for name in ("dog", "bluebirds"):
        truth = pd.read_csv(data_path(f"crowd/{name}_truth.csv"), index_col="item")["label"]
        votes = pd.read_csv(data_path(f"crowd/{name}_votes.csv"))
        wide = votes.pivot_table("label", "item", "worker", "first", fill_value=-1)
        yield name, np.ascontiguousarray(wide, int), truth[wide.index].to_numpy()


def peer_head():
    """The classifier that cleanlab is given, for unit-length embeddings."""
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(C=10, max_iter=300)


def peer_probs(features, labels, model=None):
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    return cross_val_predict(
        model or peer_head(), features, labels, cv=folds, method="predict_proba"
    )


def f1(flagged, truth):
    flagged, truth = np.asarray(flagged, bool), np.asarray(truth, bool)
    return 2 * (flagged & truth).sum() / max(flagged.sum() + truth.sum(), 1)


def header(*names):
    """Start a Markdown table."""
    print()
    line(*names)
    line(*["---"] * len(names))


def line(*cells):
    print(
        "|",
        " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )
