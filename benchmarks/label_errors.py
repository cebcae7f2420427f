"""Label-error detection beside cleanlab, on the same features."""

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from common import data_path, f1, header, line, noisy_sets, peer_probs
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score, roc_auc_score

import trueup


def detection():
    header("Data", "Noise", "True rate", "Estimated", "trueup F1", "cleanlab F1", "Gain")
    gains = []
    for name, noise, features, labels, truth in noisy_sets():
        report = trueup.audit(features, labels, checks=["labels"])
        wrong = labels != truth
        ours = f1(report.rows["label_error"], wrong)
        theirs = f1(find_label_issues(labels, peer_probs(features, labels), n_jobs=1), wrong)
        gains.append(ours - theirs)
        rate = report.checks["labels"].metrics["noise_rate"]
        line(name, noise, wrong.mean(), rate, ours, theirs, f"{gains[-1]:+.3f}")
    print(f"\nMean gain {np.mean(gains):+.3f}, least {min(gains):+.3f}")


def ranking():
    """Only rows that confident learning flagged were reviewed, so only those are ranked."""
    header(
        "Data", "Reviewed", "Errors", "trueup AUROC", "cleanlab AUROC", "trueup AP", "cleanlab AP"
    )
    for name in ("mnist", "cifar10", "20news", "imdb"):
        arrays = np.load(data_path(f"label_errors/{name}.npz"))
        review = pd.read_csv(data_path(f"label_errors/{name}_review.csv"))
        labels, probs = arrays["labels"], arrays["pred_probs"]
        ours = trueup.audit(None, labels, probs=probs, checks=["labels"]).rows["label_error_score"]
        theirs = -get_label_quality_scores(labels, probs.clip(0, 1))
        figures = [
            metric(review["is_error"], np.asarray(scores)[review["index"]])
            for metric in (roc_auc_score, average_precision_score)
            for scores in (ours, theirs)
        ]
        line(name, len(review), review["is_error"].sum(), *figures)


def overlap():
    header("Untouched table", "trueup flags", "cleanlab flags")
    for name, label in {"adult_train": "income", "german_credit": "credit_risk"}.items():
        frame = pd.read_csv(data_path(f"fairness/{name}.csv"))
        ours = trueup.audit(frame, label, checks=["labels"]).rows["label_error"].mean()
        labels = pd.factorize(frame.pop(label))[0]
        frame = frame.astype(dict.fromkeys(frame.select_dtypes("str"), "category"))
        probs = peer_probs(frame, labels, HistGradientBoostingClassifier(random_state=0))
        line(name, f"{ours:.2%}", f"{find_label_issues(labels, probs, n_jobs=1).mean():.2%}")


if __name__ == "__main__":
    ranking()
    overlap()
    detection()
