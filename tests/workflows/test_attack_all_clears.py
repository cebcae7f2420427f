"""Models that are easy to break, in forms that could make them look robust."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.tree import DecisionTreeClassifier
from synthetic import blobs

import trueup
from trueup import InputError


def check(*arguments, **options):
    return trueup.attack(*arguments, **options).checks["robustness"]


def test_a_model_that_gives_only_labels_cannot_pass():
    x, labels = blobs(60, classes=2, apart=12)
    model = LogisticRegression().fit(x, labels)
    assert check(model, x, labels, eps=0.05).status == "pass"
    blind = check(lambda batch: model.predict(batch), x, labels, eps=0.05)
    assert blind.status == "warn"
    assert "only labels" in blind.metrics["obstacles"][0]["seen"]


def test_blind_edits_add_up():
    def spam(texts):
        return np.array(["prize" in text or "winner" in text for text in texts], int)

    texts = ["prize winner", "hello there"]
    assert check(spam, texts, [1, 0], eps=2).metrics["robust_accuracy"] == 0.5
    with pytest.raises(InputError, match="under 100%"):
        check(spam, texts, [1, 0], eps="100%")


def test_a_number_that_looks_like_an_id_is_attacked():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"age": random.permutation(np.arange(18, 68)), "noise": random.random(50)})
    old = (frame["age"] > 42).to_numpy()
    tree = DecisionTreeClassifier().fit(frame, old)
    assert check(tree, frame, old, eps="30%").metrics["robust_accuracy"] == 22 / 50


@pytest.mark.parametrize("column", [np.arange(60) % 2, np.zeros(60)])
def test_a_column_that_could_not_move_is_no_all_clear(column):
    labels = np.arange(60) % 2
    frame = pd.DataFrame({"stuck": column, "size": labels * 10 + np.linspace(0, 1, 60)})
    model = LogisticRegression().fit(frame, labels)
    assert "'stuck'" in check(model, frame, labels, eps="5%").actions[0]
    assert check(model, frame, labels, eps="5%", frozen="stuck").status == "pass"


def test_a_classifier_s_own_threshold_is_the_boundary():
    x = np.repeat([[-2.0], [2.0]], 20, axis=0) + np.linspace(0, 0.1, 40)[:, None]
    labels = np.repeat([0, 1], 20)
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.2).fit(x, labels)
    exact = np.mean((model.predict(x + 1.5) == labels) & (model.predict(x - 1.5) == labels))
    assert check(model, x, labels, eps=1.5).metrics["robust_accuracy"] == exact < 1


def test_a_saturated_sigmoid_hides_nothing():
    x, labels = blobs(60, classes=2, apart=3)
    weights = torch.tensor(LogisticRegression().fit(x, labels).coef_[0]).float()
    bare, squashed = (
        check(model, x, labels, eps=0.2).metrics["robust_accuracy"]
        for model in (lambda z: z @ weights, lambda z: (100 * z @ weights).sigmoid())
    )
    assert bare == squashed


def test_bounds_in_other_units_than_the_pixels_are_refused():
    images = np.random.default_rng(0).integers(256, size=(8, 6, 6), dtype=np.uint8)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(36, 2))
    with pytest.raises(InputError, match="scaled to"):
        check(network, images, np.arange(8) % 2, eps=8, bounds=(0, 255))
    with pytest.raises(InputError, match="normalisation"):
        check(network, images / 128 - 1, np.arange(8) % 2, eps=0.1, bounds=(-1, 1), size=6)
