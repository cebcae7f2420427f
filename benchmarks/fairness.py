"""``fit --group`` beside fairlearn's ExponentiatedGradient on LightGBM.

Usage: python benchmarks/fairness.py [--splits N] [SET ...]
"""

from __future__ import annotations

import argparse
import time

import numpy as np
import pandas as pd
from common import data_path, header, line
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference
from fairlearn.reductions import DemographicParity, EqualizedOdds, ExponentiatedGradient
from lightgbm import LGBMClassifier
from sklearn.model_selection import train_test_split

import trueup

CONSTRAINTS = {
    "equalized-odds": (EqualizedOdds, equalized_odds_difference),
    "demographic-parity": (DemographicParity, demographic_parity_difference),
}
COMPAS_COLUMNS = [
    "sex",
    "age",
    "race",
    "juv_fel_count",
    "juv_misd_count",
    "juv_other_count",
    "priors_count",
    "c_charge_degree",
]


def adult(seed):
    """The published split, whatever the seed."""
    frames = (pd.read_csv(data_path(f"fairness/adult_{part}.csv")) for part in ("train", "test"))
    return [
        frame.assign(y=frame["income"].str.startswith(">").astype(int)).drop(columns="income")
        for frame in frames
    ]


def compas(seed):
    """ProPublica's filter, and the two largest races."""
    frame = pd.read_csv(data_path("fairness/compas_two_years.csv"))
    frame = frame[frame["days_b_screening_arrest"].abs() <= 30]
    frame = frame[frame["race"].isin(["African-American", "Caucasian"])]
    return split(frame[COMPAS_COLUMNS].assign(y=frame["two_year_recid"]), seed)


def german(seed):
    frame = pd.read_csv(data_path("fairness/german_credit.csv"))
    frame["y"] = (frame.pop("credit_risk") == 1).astype(int)
    frame["sex"] = np.where(frame.pop("personal_status_sex") == "A92", "female", "male")
    frame["young"] = np.where(frame["age"] <= 25, "yes", "no")
    return split(frame, seed)


def split(frame, seed):
    return train_test_split(frame, test_size=0.3, stratify=frame["y"], random_state=seed)


SETS = {
    "adult-sex": (adult, "sex"),
    "compas-race": (compas, "race"),
    "german-sex": (german, "sex"),
    "german-age": (german, "young"),
}


def ours(train, test, group, constraint, seed):
    """Predictions, and the processor time of the whole fit."""
    start = time.process_time()
    model = trueup.fit(train, "y", group=group, method=constraint, seed=seed)
    seconds = time.process_time() - start
    return model.predict(test), seconds


def peer(train, test, group, constraint, seed):
    """The same for the peer, with its defaults. Its encoding is not timed."""
    x = pd.get_dummies(pd.concat([train, test]).drop(columns="y")).to_numpy(float)
    learner = LGBMClassifier(verbose=-1, n_jobs=1, random_state=seed)
    start = time.process_time()
    model = ExponentiatedGradient(learner, CONSTRAINTS[constraint][0]())
    model.fit(x[: len(train)], train["y"], sensitive_features=train[group])
    seconds = time.process_time() - start
    return model.predict(x[len(train) :], random_state=seed), seconds


def measure(fit, name, constraint, seed):
    """Accuracy and gap on the test rows, and seconds."""
    load, group = SETS[name]
    train, test = load(seed)
    predicted, seconds = fit(train, test, group, constraint, seed)
    gap = CONSTRAINTS[constraint][1](test["y"], predicted, sensitive_features=test[group])
    return np.mean(predicted == test["y"]), gap, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--splits", type=int, default=10)
    options = parser.parse_args()
    measure(ours, "german-sex", "equalized-odds", 0)  # imports are not timed on either side
    header("Set", "Constraint", "Accuracy", "Peer", "Gap", "Peer", "Seconds", "Peer", "Faster")
    for name in options.sets:
        seeds = range(1 if name.startswith("adult") else options.splits)
        for constraint in CONSTRAINTS:
            mine, theirs = (
                np.mean([measure(fit, name, constraint, seed) for seed in seeds], axis=0)
                for fit in (ours, peer)
            )
            figures = np.column_stack([mine, theirs]).ravel().tolist()
            line(name, constraint, *figures, f"{theirs[2] / mine[2]:.1f}x")


if __name__ == "__main__":
    main()
