"""Plausible data on which a check must neither clear nor condemn wrongly."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from synthetic import blobs

import trueup
from trueup.data import read_dataset
from trueup.labels import denoised_probs


def test_several_outcome_columns_do_not_excuse_one_another(pets):
    leaks = {f"fee{n}": (pets["kind"] == "dog") * np.linspace(n + 1, 99, 300) for n in range(6)}
    assert set(
        trueup.audit(pets.assign(**leaks), "kind").checks["leakage"].metrics["columns"]
    ) == set(leaks)


def test_partly_memorised_probabilities_are_no_all_clear():
    x, labels = blobs(1000, 2, apart=1.2)
    probs = HistGradientBoostingClassifier(max_iter=30).fit(x, labels).predict_proba(x)
    report = trueup.audit(x, labels, probs=probs)
    assert (report.checks["leakage"].status, report.checks["labels"].status) == ("warn", "warn")


def test_useless_features_cannot_discredit_honest_probabilities():
    x, labels = load_digits(return_X_y=True)
    probs = cross_val_predict(KNeighborsClassifier(), x, labels, method="predict_proba")
    metadata = pd.DataFrame(np.random.default_rng(0).normal(size=(len(x), 2)))
    assert trueup.audit(metadata, labels, probs=probs).checks["leakage"].status == "pass"


def test_a_lone_row_is_not_judged_from_probabilities_either():
    x, labels = blobs(90)
    probs = np.column_stack([denoised_probs(labels, x), np.zeros(90)])
    labels[0] = 3
    assert trueup.audit(None, labels, probs=probs).rows["label_note"][0] == "too rare to judge"


@pytest.mark.parametrize("seed", range(4))
def test_the_ends_of_a_range_and_tiny_samples_are_not_outliers(seed):
    random = np.random.default_rng(seed)
    grid = pd.DataFrame(
        {"width": random.integers(20, 99, 1000), "source": random.choice(list("abc"), 1000)}
    )
    for data in (grid, random.normal(size=(20, 5))):
        assert (
            not trueup.audit(data, np.arange(len(data)) % 2, checks="outliers")
            .rows["outlier"]
            .any()
        )


def test_a_few_rows_repeated_often_are_copies():
    x, labels = blobs(20, 2, dimensions=3)
    assert (
        trueup.audit(pd.DataFrame(np.tile(x, (10, 1))), np.tile(labels, 10))
        .checks["duplicates"]
        .status
        == "fail"
    )


def test_an_audit_without_features_does_not_pass_the_gate():
    frame = pd.DataFrame({"path": [f"gone/{n}.png" for n in range(40)], "y": [0, 1] * 20})
    assert trueup.audit(frame, "y").exit_code("warn") == 1


def test_lists_are_passed_over_and_readings_stay_numbers(pets):
    readings = [f"{n / 7:.3f}" if n % 6 else "<0.5" for n in range(300)]
    report = trueup.audit(pets.assign(tags=[["a", "b"]] * 300, reading=readings), "kind")
    assert (report.data["columns"]["tags"], report.data["columns"]["reading"]) == (
        "unused",
        "number",
    )
    assert report.checks["schema"].metrics["unreadable_cells"] == {"reading": 50}


def test_stray_quotes_cannot_swallow_rows():
    lines = ['"' * (n in (10, 40)) + f"some text {n},{n % 2}" for n in range(60)]
    Path("t.csv").write_text("\n".join(["text,y", *lines]))
    with pytest.raises(trueup.InputError, match=r"line 12 .* line 42"):
        read_dataset("t.csv", "y")


def test_quoted_decimal_commas_follow_the_other_columns():
    Path("t.csv").write_text('a,b,y\n"1,100","1,5",p\n"2,107","2,25",q\n')
    assert read_dataset("t.csv", "y").columns[0].values.tolist() == [1.1, 2.107]


@pytest.mark.parametrize("pattern", ["{}_prob", "P({})"])
def test_rare_classes_bind_by_decorated_names_and_their_order_is_checked(pattern):
    names, codes = np.array(["fraud", "abuse", "normal"]), np.repeat([0, 1, 2], [20, 20, 1000])
    probs = 0.85 * np.eye(3)[codes] + 0.05
    dataset = read_dataset(
        None, names[codes], probs=pd.DataFrame(probs, columns=list(map(pattern.format, names)))
    )
    np.testing.assert_array_equal(dataset.probs.argmax(axis=1), dataset.labels.codes)
    with pytest.raises(trueup.InputError, match="do not fit"):
        read_dataset(None, names[codes], probs=probs)


def test_rows_of_small_integers_repeat_by_chance():
    x = np.random.default_rng(0).integers(0, 4, (600, 4))
    assert (
        trueup.audit(x, x[:, 0] + x[:, 1] > 3, checks="duplicates").checks["duplicates"].status
        == "pass"
    )
