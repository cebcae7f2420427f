"""Inputs on which tools of this kind are known to go wrong."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_predict
from synthetic import blobs, scatter

import trueup
from trueup.labels import denoised_probs

as_array_and_table = pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])


def statuses(report):
    return {name: result.status for name, result in report.checks.items()}


@as_array_and_table
def test_a_class_of_one_row_is_kept_but_not_judged(form):
    x, labels = blobs(91)
    labels[90] = 3
    report = trueup.audit(form(x), labels)
    lone = report.rows.iloc[90]
    assert (lone["label"], lone["label_error"], lone["label_note"]) == (
        3,
        False,
        "too rare to judge",
    )
    assert np.isnan(lone["label_error_score"])
    assert report.checks["balance"].metrics["rare_classes"] == ["3"]
    assert report.rows["label_error"].sum() == 0


def test_a_class_that_only_the_model_has():
    x, truth = blobs(300, 4)
    labels = np.where(truth == 3, 0, truth)
    names = np.array(["ant", "bee", "cow", "bat"])
    probs = pd.DataFrame(denoised_probs(truth, x), columns=names)
    report = trueup.audit(None, names[labels], probs=probs)
    metrics = report.checks["labels"].metrics
    assert metrics["classes"] == ["ant", "bat", "bee", "cow"]
    assert metrics["transition_matrix"][1] == [None] * 4
    assert report.checks["balance"].metrics["absent_classes"] == ["bat"]
    assert (report.rows["suggested_label"] == names[truth]).mean() > 0.98


def test_probability_columns_out_of_alphabetical_order():
    x, labels = blobs(90)
    names, probs = np.array(["zebra", "ant", "moth"]), denoised_probs(labels, x)
    report = trueup.audit(x, names[labels], probs=pd.DataFrame(probs, columns=names))
    assert report.checks["labels"].status == "pass"
    with pytest.raises(trueup.InputError, match="they fit 'zebra', 'ant', 'moth'"):
        trueup.audit(x, names[labels], probs=probs)


def test_empty_labels_and_spellings(pets):
    pets.loc[20:24, "kind"] = [None, "", "Cat", "cat ", np.nan]
    report = trueup.audit(pets, "kind")
    schema = report.checks["schema"]
    assert (schema.status, schema.metrics["unlabelled"]) == ("warn", 3)
    assert set(schema.metrics["merged_labels"]["cat"]) == {"cat", "Cat", "cat "}
    assert set(report.rows["label"].dropna()) == {"cat", "dog"}
    assert report.rows["label_note"].dropna().to_dict() == dict.fromkeys([20, 21, 24], "unlabelled")


def test_mixed_columns_and_a_repeated_index(pets):
    pets.loc[30, "weight"], pets.loc[31, "seen"], pets.loc[32, "height"] = np.nan, pd.NaT, np.inf
    pets = pets.astype({"coat": "category"}).assign(empty=np.nan, same=1).set_axis([7] * 300)
    before = pets.copy()
    report = trueup.audit(pets, "kind")
    unanswered = {name for name, s in statuses(report).items() if s in ("error", "skipped")}
    assert unanswered <= {"votes", "robustness", "shift"}
    assert report.rows["row"].tolist() == list(range(300))
    assert report.rows["label_error"][:15].sum() >= 13
    pd.testing.assert_frame_equal(pets, before)


@pytest.mark.parametrize("source", ["array", "table", "probs"])
def test_a_rare_overlapping_class_is_not_flagged(source):
    random = np.random.default_rng(0)
    x = random.normal(size=(20_000, 5))
    chance = expit(2 * x[:, 0] - 6.4)
    labels = (random.random(20_000) < chance).astype(int)
    data = {"array": x, "table": pd.DataFrame(x)}.get(source)
    rows = trueup.audit(
        data, labels, probs=chance if data is None else None, checks=["labels"]
    ).rows
    assert 150 < labels.sum() < 230
    assert rows["label_error"].sum() < 0.1 * labels.sum()


@pytest.mark.slow
def test_memory_mapped_probabilities_of_many_classes():
    random = np.random.default_rng(0)
    truth = random.permutation(200_000) % 5000
    probs = np.lib.format.open_memmap("probs.npy", "w+", np.float32, (200_000, 5000))
    for rows in np.split(np.arange(200_000), 100):
        block = random.random((2000, 5000), np.float32)
        block[np.arange(2000), truth[rows]] = random.uniform(500, 20_000, 2000)
        probs[rows] = block / block.sum(axis=1, keepdims=True)
    probs.flush()
    labels = np.where(random.random(200_000) < 0.1, random.integers(5000, size=200_000), truth)
    tracemalloc.start()
    report = trueup.audit(None, labels, probs="probs.npy")
    report.save("out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e9
    assert (report.rows["suggested_label"] == truth).mean() > 0.999


@as_array_and_table
@pytest.mark.parametrize("others", [0, 200])
def test_twenty_identical_rows_with_one_odd_label(form, others):
    x, labels = blobs(200, 2)
    x = np.vstack([np.tile(x[0] + 0.5, (20, 1)), x[:others]])
    labels = np.concatenate([[1 - labels[0]], [labels[0]] * 19, labels[:others]])
    report = trueup.audit(form(x), labels)
    metrics = report.checks["duplicates"].metrics
    assert (metrics["sets"], metrics["conflicting_sets"]) == (1, 1)
    assert report.rows["duplicate_set"].dropna().to_dict() == dict.fromkeys(range(20), 0)
    assert not report.rows["outlier"][:20].any()
    assert "error" not in statuses(report).values()
    if others:
        assert report.rows["label_error"][:20].tolist() == [True] + [False] * 19


@as_array_and_table
@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_repeated_rows_cannot_vouch_for_one_another(form, jitter):
    x, labels = blobs(200, 2, apart=5)
    labels[:20] = 1 - labels[:20]
    x = np.tile(x, (5, 1)) + np.random.default_rng(0).normal(0, jitter, (1000, 10))
    flagged = (
        trueup.audit(form(x), np.tile(labels, 5)).rows["label_error"].to_numpy().reshape(5, 200)
    )
    assert flagged[:, :20].sum() >= 80
    assert flagged[:, 20:].sum() <= 25


def test_in_sample_probabilities_are_named_and_not_believed():
    x, truth = blobs(600)
    labels = scatter(truth, 0.1)
    forest = RandomForestClassifier(50, random_state=0)
    honest = trueup.audit(
        x, labels, probs=cross_val_predict(forest, x, labels, method="predict_proba")
    )
    assert honest.checks["leakage"].status == "pass"

    memorised = forest.fit(x, labels).predict_proba(x)
    report = trueup.audit(x, labels, probs=memorised)
    assert report.checks["leakage"].status == "fail"
    assert "in-sample" in report.checks["leakage"].summary
    assert report.rows["label_error"][labels != truth].mean() > 0.95

    blind = trueup.audit(None, labels, probs=memorised)
    assert (blind.checks["leakage"].status, blind.checks["labels"].status) == ("warn", "warn")


@pytest.mark.parametrize(
    ("name", "make", "status"),
    [
        ("outcome", lambda dog: np.where(dog, "barks", "purrs"), "fail"),
        ("licence_fee", lambda dog: np.where(dog, np.linspace(9, 99, 300), np.nan), "fail"),
        ("score", lambda dog: dog + np.linspace(0, 0.5, 300), "warn"),
        ("tag", lambda dog: [f"{'DC'[not d]}-{n}" for n, d in enumerate(dog)], "warn"),
        ("id", lambda dog: dog.argsort().argsort(), "warn"),
    ],
)
def test_a_column_that_gives_the_label_away(pets, name, make, status):
    report = trueup.audit(pets.assign(**{name: make(pets["kind"].to_numpy() == "dog")}), "kind")
    assert report.checks["leakage"].status == status
    assert list(report.checks["leakage"].metrics["columns"]) == [name]
    assert report.rows["label_error"][:15].sum() >= 13


@pytest.mark.parametrize("rows", [30_000, pytest.param(300_000, marks=pytest.mark.slow)])
def test_the_report_does_not_grow_with_the_rows(rows, tmp_path):
    def size(rows):
        x, truth = blobs(rows, dimensions=6)
        x[1:200:2], x[200:230] = x[:200:2], x[200:230] * 9
        trueup.audit(pd.DataFrame(x), scatter(truth, 0.1)).save("out")
        text = "".join(
            (tmp_path / "out" / name).read_text() for name in ("report.html", "report.json")
        )
        assert text.count("<rect") <= 2 * 81  # two histograms, whose 40 bins fill up with the rows
        return len(re.sub(r"\s*<rect.*", "", text))

    assert size(rows) < 1.1 * size(3000)
