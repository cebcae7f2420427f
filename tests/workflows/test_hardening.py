import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import trueup
from trueup import InputError


def trap(rows, classes=2, seed=0):
    """Sturdy columns that are right nine times in ten, and frail ones that always are."""
    random, labels = np.random.default_rng(seed), np.arange(rows) % classes
    shown = np.where(random.random(rows) < 0.9, labels, (labels + 1) % classes)
    x = np.hstack([20 * np.eye(classes)[shown], np.tile(np.eye(classes)[labels], 8)])
    return 500 + x + random.normal(0, 0.4, x.shape), labels


def digits():
    data = load_digits(n_class=4)
    return (data.images * 15).astype(np.uint8).repeat(2, 1).repeat(2, 2), data.target


def test_numbers_come_out_robust_and_the_attack_command_agrees():
    model = trueup.fit(*trap(600), eps=1.5, epochs=8)
    checked = model.verification
    (plain, defended), (new, labels) = checked.trials, trap(200, seed=1)
    assert (checked.chosen, plain.score < 0.4, defended.score > 0.8) == ("pgd", True, True)
    assert checked.certified[1] <= defended.score <= checked.clean[1]
    metrics = trueup.attack(model, new, labels, eps=1.5).checks["robustness"].metrics
    assert metrics["robust_accuracy"] == pytest.approx(defended.score, abs=0.08)


def test_a_table_s_radius_is_a_share_of_each_range():
    x, labels = trap(600)
    x[:20, 2:] += np.tile([10, -10], 10)[:, None]  # so that 8% of a frail range spans its signal
    frame = pd.DataFrame(x * np.geomspace(1e-3, 1e3, 18)).add_prefix("c").assign(y=labels)
    model = trueup.fit(frame, "y", eps="8%", epochs=8)
    report = trueup.attack(model, frame[:120], "y", eps="8%")
    assert report.checks["robustness"].metrics["robust_accuracy"] > 0.8
    assert model.verification.trials[0].score < 0.5


def test_images_through_the_commands(cli):
    images, labels = digits()
    np.savez("train.npz", x=images[30:400], y=labels[30:400])
    np.savez("test.npz", x=images[:30], y=labels[:30])
    fitted = cli("fit", "train.npz", "--eps", "0.1", "--epochs", "6", "--out", "model")
    assert "Certified" in fitted.output
    assert np.mean(trueup.load("model").predict("test.npz") == labels[:30]) > 0.85
    assert cli("attack", "model", "test.npz", "--eps", "0.1", "--out", "report").exit_code == 0
    metrics = json.loads(Path("report/report.json").read_text())["checks"]["robustness"]["metrics"]
    assert 0.7 < metrics["robust_accuracy"] <= metrics["clean_accuracy"]


def test_certified_training_comes_with_its_proof():
    assert trueup.fit(*trap(400), eps=1.5, method="certified").verification.certified[1] > 0.8


def test_defences_compare_and_stack():
    methods = ["fast+small-loss", "prune"]
    checked = trueup.fit(*trap(600), eps=1.5, epochs=6, method=methods).verification
    names = [trial.name for trial in checked.trials]
    assert names == ["plain", "fast+small-loss", "pgd+prune"]
    assert min(trial.score for trial in checked.trials[1:]) > 0.8


def test_complementary_labels_are_learnt_from_and_scored_without_bias():
    x, labels = trap(3_000, classes=3)
    excluded = (labels + np.random.default_rng(1).integers(1, 3, 3_000)) % 3
    model = trueup.fit(x, excluded, eps=1.5, epochs=6, method="atcl")
    new, truth = trap(500, classes=3, seed=2)
    accuracy = np.mean(model.predict(new) == truth)
    assert accuracy > 0.85
    assert model.verification.clean[1] == pytest.approx(accuracy, abs=0.06)


def test_a_hopeless_radius_is_called_so():
    assert "no better than always" in str(trueup.fit(*trap(200), eps=30, epochs=3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": "coat"}, "fit without --eps and run trueup attack"),
        ({}, "cannot train trees, nor use 'coat', 'indoor', 'seen'"),
        ({"ignore": ["coat", "indoor", "seen"], "eps": 8}, "Did you mean 8% or 8/255"),
        ({"method": "pgd+trades"}, "cannot be stacked"),
        ({"method": ["atcl", "pgd"]}, "Use it alone"),
        ({"method": "trades", "eps": None}, "needs --eps"),
        ({"method": "trees"}, "no method named 'trees'. Choose from 'pgd'"),
        ({"metric": "macro-f1"}, "a proof bounds only those"),
        ({"eps": "much"}, "takes a number"),
    ],
)
def test_what_cannot_be_hardened_is_refused(pets, options, message):
    with pytest.raises(InputError, match=message):
        trueup.fit(pets, "kind", **{"eps": 0.05} | options)


def test_ordinary_labels_are_not_taken_for_complementary_ones():
    with pytest.raises(InputError, match="can be predicted"):
        trueup.fit(*trap(300, classes=3), eps=1.5, method="atcl")


def test_dim_images_keep_their_scale_whatever_is_beside_them():
    images, labels = digits()
    dim = images[:260] / 255 * 0.3
    clean = dim[200:], labels[200:260]
    model = trueup.fit(dim[:200], labels[:200], eps=0.02, epochs=3, clean=clean)
    checked = model.verification
    accuracy = np.mean(model.predict(clean[0]) == clean[1])
    assert accuracy == pytest.approx(checked.clean[checked.trials.index(checked.shipped)])
    with pytest.raises(InputError, match="floats from 0 to 1"):
        model.predict(dim - 1)


def test_near_copies_of_trusted_rows_are_not_trained_on():
    random = np.random.default_rng(0)
    x, labels = random.normal(size=(200, 60)), random.integers(2, size=200)
    model = trueup.fit(x, labels, clean=(x[:80].round(4), labels[:80]))
    assert model.verification.rows == 200
    assert model.verification.shipped.score < 0.65
