"""``fit --votes --clean`` beside its baselines, and LocalBoost's parts, on the test splits.

Usage: python benchmarks/weak_fit.py [fit] [boost]
"""

from __future__ import annotations

import sys
import time

import numpy as np
from common import RULE_SETS, header, line, rule_set
from sklearn.ensemble import AdaBoostClassifier
from sklearn.metrics import f1_score
from weak_labels import snorkel_probs

import trueup
from trueup import weak
from trueup.models.encoders import embed_texts
from trueup.models.head import WEAK_PENALTY
from trueup.models.linear import LinearSolver
from trueup.models.phrases import Phrases
from trueup.models.wide import Wide

PENALTIES = (0.01, 0.03, WEAK_PENALTY, 0.3, 1.0, 3.0)
SEEDS = 5
ABLATIONS = {
    "First learner alone": {"rounds": 0},
    "LocalBoost": {},
    "No regions": {"radius": None},
    "No source function": {"gate": False},
    "No estimate": {"estimate": False},
    "No correction": {"perturbations": 0},
}


def prepared(name):
    """The three frames, the features that fit uses for each, the train votes and the metric."""
    frames = rule_set(name)
    texts = [frame["text"].tolist() for frame in frames]
    phrases = Phrases.fit(texts[0])
    features = [Wide(phrases.encode(some), embed_texts(some)) for some in texts]
    truth = frames[2]["label"].to_numpy()

    def score(predicted):
        return 100 * (f1_score(truth, predicted) if name == "sms" else np.mean(predicted == truth))

    return frames, features, frames[0].filter(like="lf_").to_numpy(int), score


def end_model(x, targets, valid_x, valid_y):
    """The linear head, with the penalty that scores best on the valid split."""
    solver = LinearSolver(x, targets.shape[1])
    heads = [solver.fit(slice(None), targets, penalty) for penalty in PENALTIES]
    return max(heads, key=lambda head: np.mean(head.logits(valid_x).argmax(axis=1) == valid_y))


def compare_fit():
    header("Set", "Majority", "Snorkel", "Clean alone", "fit", "All labels", "Gap closed", "Chosen")
    closed = []
    for name in RULE_SETS:
        (train, valid, test), (x, valid_x, test_x), votes, score = prepared(name)
        valid_y, covered = valid["label"].to_numpy(), (votes >= 0).any(axis=1, keepdims=True)
        one_hot = np.eye(classes := int(valid_y.max()) + 1)
        majority, snorkel, everything = (
            score(end_model(x, targets, valid_x, valid_y).logits(test_x).argmax(axis=1))
            for targets in (
                weak.majority_vote(votes).probs * covered,
                snorkel_probs(votes, classes) * covered,
                one_hot[train["label"]],
            )
        )
        options = {"text": "text", "votes": "lf_*", "clean": valid}
        alone = score(trueup.fit(train, "label", method="clean", **options).predict(test))
        start = time.perf_counter()
        model = trueup.fit(train, "label", **options)
        seconds, ours = time.perf_counter() - start, score(model.predict(test))
        best = max(majority, snorkel, alone)
        closed.append((ours - best, everything - best))
        figures = (f"{figure:.1f}" for figure in (majority, snorkel, alone, ours, everything))
        share = f"{(ours - best) / (everything - best):.0%}"
        line(name, *figures, share, f"{model.verification.chosen}, {seconds:.0f} s")
    gains, gaps = np.array(closed).T
    print(f"\nMean share {np.mean(gains / gaps):.0%}; summed {gains.sum() / gaps.sum():.0%}")


def ablate():
    table = {label: [] for label in ["AdaBoost on weak labels", *ABLATIONS]}
    for name in RULE_SETS:
        (_, valid, _), (x, valid_x, test_x), votes, score = prepared(name)
        for label, settings in ABLATIONS.items():
            models = [
                weak.LocalBoost(seed=seed, **settings).fit(x, votes, valid_x, valid["label"])
                for seed in range(SEEDS)
            ]
            scores = [score(model.predict(test_x)) for model in models]
            table[label].append((np.mean(scores), np.mean([m.weights_[0] for m in models])))
        table["AdaBoost on weak labels"].append(adaboost(x, votes, test_x, score))
    header("Score (first learner's weight)", *RULE_SETS, "Mean")
    for label, cells in table.items():
        mean = f"{np.mean([figure for figure, _ in cells]):.1f}"
        line(label, *(f"{figure:.1f} ({weight:.2f})" for figure, weight in cells), mean)


class RowHead(weak.LinearHead):
    """The same head on row numbers, since scikit-learn's AdaBoost takes only plain matrices."""

    features = None

    def fit(self, x, y, sample_weight):
        return super().fit(self.features[x[:, 0].astype(int)], y, sample_weight * len(y))

    def predict_proba(self, x):
        return super().predict_proba(self.features[x[:, 0].astype(int)])


def adaboost(x, votes, test_x, score):
    """scikit-learn's SAMME: its test score, and the share of the weight on its first learner."""
    from scipy.sparse import vstack

    RowHead.features = Wide(
        vstack([x.sparse, test_x.sparse], "csr"), np.vstack([x.dense, test_x.dense])
    )
    labels = weak.aggregate(votes).codes
    rows = np.flatnonzero(labels >= 0)
    model = AdaBoostClassifier(RowHead(), n_estimators=31).fit(rows[:, None], labels[rows])
    weights = model.estimator_weights_
    predicted = model.predict(len(x) + np.arange(len(test_x))[:, None])
    return score(predicted), weights[0] / weights.sum()


if __name__ == "__main__":
    for part in sys.argv[1:] or ["fit", "boost"]:
        {"fit": compare_fit, "boost": ablate}[part]()
