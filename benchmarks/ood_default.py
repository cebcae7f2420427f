"""The fitted model's out-of-distribution score, beside softmax, kNN and Mahalanobis.

Usage: python benchmarks/ood_default.py [default] [outliers]
"""

from __future__ import annotations

import sys

import numpy as np
import pandas as pd
from common import cifar_features, data_path, header, line, peer_head, text_features
from lightgbm import LGBMClassifier
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler, normalize

import trueup
from trueup.data.images import Images
from trueup.models.encoders import embed_images, embed_texts
from trueup.ood import Detector, separation

DRAWS = 12, 13, 14


def left_out(x, y, test_x, test_y):
    """For each draw of a quarter of the classes: the rest to train on, known rows, foreign rows."""
    for seed in DRAWS:
        classes = np.random.default_rng(seed).permutation(np.unique(y))
        gone = classes[: round(len(classes) / 4)]
        kept, foreign = ~np.isin(y, gone), np.isin(test_y, gone)
        yield x[kept], y[kept], test_x[~foreign], test_x[foreign]


def foreign_images(name, every):
    cells = pd.read_parquet(data_path(f"cifar10_ood/{name}.parquet"))["image"].tolist()[::every]
    return embed_images(Images(cells), range(len(cells)))


def out_of_scope(split):
    frame = pd.read_parquet(data_path("text/clinc150.parquet"))
    return embed_texts(frame[(frame["split"] == split) & (frame["label"] < 0)]["text"].tolist())


def clinc():
    return *text_features("clinc150"), text_features("clinc150", "test")[0], out_of_scope("test")


def cifar():
    x, frame = cifar_features()
    return x, frame["label"].to_numpy(), cifar_features("test", 2_000)[0]


def tasks():
    yield "CLINC150, out of scope", [clinc()]
    yield "Banking77", left_out(*text_features("banking77"), *text_features("banking77", "test"))
    mnist = np.load(data_path("digits/mnist.npz"))
    x, test_x = (mnist[name].reshape(-1, 784) / np.float32(255) for name in ("x_train", "x_test"))
    yield (
        "MNIST",
        left_out(x[:20_000], mnist["y_train"][:20_000], test_x[::3], mnist["y_test"][::3]),
    )
    yield "CIFAR-10 against CIFAR-100", [(*cifar(), foreign_images("cifar100", 5))]
    yield "CIFAR-10 against textures", [(*cifar(), foreign_images("textures", 2))]
    adult = pd.read_csv(data_path("fairness/adult_train.csv")).head(20_000)
    y = adult.pop("relationship").to_numpy()
    yield "Adult's relationship", left_out(adult[:15_000], y[:15_000], adult[15_000:], y[15_000:])


def baselines(x, y, new):
    """Each learns from all the training rows. Tables get trees, one-hot codes and z-scores."""
    head = peer_head()
    if isinstance(x, pd.DataFrame):
        both = pd.concat([x, new])
        numbers = both.select_dtypes("number")
        both[numbers.columns] = StandardScaler().fit(numbers[: len(x)]).transform(numbers)
        x, new = np.split(pd.get_dummies(both).to_numpy(np.float32), [len(x)])
        head, for_head = LGBMClassifier(verbose=-1), (x, new)
    else:
        for_head = normalize(x), normalize(new)
    nearest = NearestNeighbors(n_neighbors=5).fit(for_head[0])
    return {
        "Softmax": -head.fit(for_head[0], y).predict_proba(for_head[1]).max(axis=1),
        "Fifth neighbour": nearest.kneighbors(for_head[1])[0][:, -1],
        "Mahalanobis": Detector(score="mahalanobis").fit(x, y).scores(new),
    }


def default():
    names = "Softmax", "Fifth neighbour", "Mahalanobis", "trueup"
    header("AUROC / accepted", *names, "False alarms")
    ratios = []
    for task, draws in tasks():
        figures, alarms = [], []
        for x, y, known, foreign in draws:
            new = pd.concat([known, foreign]) if hasattr(x, "columns") else np.r_[known, foreign]
            assessed = trueup.fit(x, y).assess(new)
            scores = baselines(x, y, new) | {"trueup": assessed["ood_score"].to_numpy()}
            found = [separation(*np.split(scores[name], [len(known)])) for name in names]
            figures.append([(one.auroc, one.fpr95) for one in found])
            alarms.append(assessed["ood"][: len(known)].mean())
        mean = np.mean(figures, axis=0)
        ratios.append(mean[-1, 1] / mean[:-1, 1].min())
        line(task, *(f"{auroc:.3f} / {fpr:.3f}" for auroc, fpr in mean), float(np.mean(alarms)))
    print(f"\nFalse accepts, as a share of the best baseline's: {np.mean(ratios):.2f} on average")


def outliers():
    header("Outliers given", "Tested on", "Chosen", "Plain", "With --outliers", "False alarms")
    cifar100, textures = foreign_images("cifar100", 5), foreign_images("textures", 2)
    for given, examples, (x, y, known), tests in [
        ("100 of CLINC150's", out_of_scope("train"), clinc()[:3], {"Others": clinc()[3]}),
        (
            "50 classes of CIFAR-100",
            cifar100[:500],
            cifar(),
            {"The other 50": cifar100[500:], "Textures": textures},
        ),
    ]:
        models = trueup.fit(x, y), trueup.fit(x, y, outliers=examples)
        usual = [model.assess(known) for model in models]
        for name, foreign in tests.items():
            found = [
                separation(own["ood_score"], model.assess(foreign)["ood_score"])
                for model, own in zip(models, usual, strict=True)
            ]
            cells = (f"{one.auroc:.3f} / {one.fpr95:.3f}" for one in found)
            line(given, name, models[1].stages[0].metrics["chosen"], *cells, usual[1]["ood"].mean())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (default, outliers)}
    for name in sys.argv[1:] or parts:
        parts[name]()
