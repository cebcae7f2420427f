"""What the benchmarks of shift share: real data sets, and shifts planted in them."""

from __future__ import annotations

from itertools import permutations

import numpy as np
import pandas as pd
from common import data_path, text_features
from PIL import Image
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_digits


def table(name, label, columns=None):
    frame = pd.read_csv(data_path(f"fairness/{name}.csv"))
    labels = pd.factorize(frame.pop(label), sort=True)[0]
    return frame[columns or frame.columns], labels


def pixels(name, rows):
    """The first digits, at USPS's 16 pixels a side."""
    arrays = np.load(data_path(f"digits/{name}.npz"))
    images = [Image.fromarray(image).resize((16, 16)) for image in arrays["x_train"][:rows]]
    return np.reshape(images, (len(images), -1)) / 255, arrays["y_train"][:rows].astype(int)


COMPAS = ["sex", "age", "race", "juv_fel_count", "juv_misd_count", "priors_count", "c_charge_desc"]
SETS = {
    "Adult": lambda: table("adult_train", "income"),
    "COMPAS": lambda: table("compas_two_years", "two_year_recid", COMPAS),
    "German credit": lambda: table("german_credit", "credit_risk"),
    "breast cancer": lambda: load_breast_cancer(return_X_y=True),
    "8x8 digits": lambda: load_digits(return_X_y=True),
    "USPS": lambda: pixels("usps", 7291),
    "20 Newsgroups": lambda: text_features("20newsgroups"),
    "Banking77": lambda: text_features("banking77"),
}


def take(x, rows):
    return x.iloc[rows] if isinstance(x, pd.DataFrame) else x[rows]


def halves(labels, random, most=6_000):
    first, second = np.array_split(random.permutation(len(labels)), 2)
    return first[:most], second


def with_label_shift(labels, rows, random):
    """Keep each class at a rate from 1 down to 0.05, in random order."""
    rates = random.permutation(np.geomspace(1, 0.05, labels.max() + 1))
    return rows[random.random(len(rows)) < rates[labels[rows]]]


def with_covariate_shift(x, rows, random):
    """Keep rows by a random mix of a table's numbers, or of an array's first five axes."""
    if isinstance(x, pd.DataFrame):
        numbers = x.select_dtypes("number").rank().to_numpy()[rows]
    else:
        numbers = np.linalg.svd(x[rows] - x[rows].mean(axis=0), full_matrices=False).U[:, :5]
    score = (numbers - numbers.mean(axis=0)) @ random.normal(size=numbers.shape[1])
    return rows[random.random(len(rows)) < expit(3 * score / score.std() - 1)]


def planted(x, labels, kind, seed):
    """The rows of a source and of a shifted target."""
    random = np.random.default_rng(seed)
    source, rest = halves(labels, random)
    if kind == "label":
        return source, with_label_shift(labels, rest, random)
    return source, with_covariate_shift(x, rest, random)


def office(features, prepare=lambda x: x):
    """Yield (source, labels, target, labels) for each ordered pair of domains."""
    arrays = np.load(data_path(f"office_caltech10/{features}.npz"))
    domains = [
        (prepare(arrays[name].astype(np.float64)), arrays[f"{name[:-2]}_y"].astype(int))
        for name in arrays
        if name.endswith("_x")
    ]
    for source, target in permutations(domains, 2):
        yield *source, *target
