import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import trueup
from trueup import InputError
from trueup.bias import group_metrics


def applicants(rows, seed, classes=2, lift=1.2):
    """The group raises the label, and ``zip`` gives the group away."""
    random = np.random.default_rng(seed)
    first, x = random.random(rows) < 0.4, random.normal(size=(rows, 2))
    merit = x @ [2, 1] + lift * (2 * first - 1) + random.logistic(size=rows)
    return pd.DataFrame(
        {
            "a": x[:, 0],
            "b": x[:, 1],
            "zip": first + random.normal(0, 0.2, rows),
            "age": np.where(first, 45, 20) + random.integers(0, 25, rows),
            "g": np.where(first, "u", "v"),
            "y": np.digitize(merit, [0] if classes == 2 else [-1.3, 1.3]),
        }
    )


def gap(model, test, constraint, groups=None):
    groups = test["g"] if groups is None else groups
    return group_metrics(test["y"], model.predict(test), groups).gap(constraint).value


@pytest.mark.parametrize("constraint", ["equalized-odds", "demographic-parity"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_constraint_holds_on_new_rows_and_answers_never_vary(constraint, classes):
    train, test = applicants(3000, 0, classes), applicants(8000, 1, classes)
    model = trueup.fit(train, "y", group="g", method=constraint)
    figures, key = model.stages[0].metrics, constraint.replace("-", "_") + "_gap"
    assert gap(model, test, constraint) < min(0.1, figures[f"plain_{key}"] / 2)
    assert figures[f"{key}_low"] <= gap(model, test, constraint) <= figures[f"{key}_high"]

    model.save("model")
    answers = trueup.load("model").assess(test)
    assert (answers["prediction"] == model.predict(test)).all()
    assert [model.predict(test[at : at + 1])[0] for at in range(12)] == list(
        answers["prediction"][:12]
    )
    covered = [
        label in chosen for label, chosen in zip(test["y"], answers["prediction_set"], strict=True)
    ]
    assert np.mean(covered) > 0.86


def test_a_group_that_is_no_feature_is_not_needed_to_predict():
    train, test = applicants(3000, 0), applicants(8000, 1)
    model = trueup.fit(train, "y", group="g", ignore="g", method="demographic-parity")
    assert gap(model, test.drop(columns="g"), "demographic-parity", test["g"]) < 0.06
    columns = ["a", "b", "zip"]
    model = trueup.fit(
        train[columns].to_numpy(), train["y"], group=train["g"], method="equalized-odds"
    )
    predicted = model.predict(test[columns].to_numpy())
    assert group_metrics(test["y"], predicted, test["g"]).gap("equalized-odds").value < 0.08


def test_bands_of_a_number_missing_cells_and_new_groups_work():
    train, test = applicants(3000, 0), applicants(8000, 1)
    train.loc[:99, "age"] = np.nan
    model = trueup.fit(train, "y", group=["age", "g"], method="demographic-parity")
    assert gap(model, test, "demographic-parity", test["age"] >= 45) < 0.06
    strangers = test.assign(g="w", age=120)
    assert (model.predict(strangers) == test["y"]).mean() > 0.7


def test_by_default_a_sure_gap_is_narrowed_cheaply_and_none_is_left_alone():
    train, test = applicants(3000, 0, lift=0.8), applicants(8000, 1, lift=0.8)
    plain, model = trueup.fit(train, "y"), trueup.fit(train, "y", group="g")
    assert gap(model, test, "equalized-odds") < 0.7 * gap(plain, test, "equalized-odds")
    assert (model.predict(test) == test["y"]).mean() > (
        plain.predict(test) == test["y"]
    ).mean() - 0.025

    even = applicants(1000, 0, lift=0)
    model = trueup.fit(even, "y", group="g")
    assert model.stages[0].metrics["method"] == "plain"
    assert (model.predict(test) == trueup.fit(even, "y").predict(test)).mean() > 0.99
    assert "g: u" in str(model)


def test_trusted_rows_need_no_group_column():
    train, test = applicants(2000, 0), applicants(6000, 1)
    clean = applicants(100, 2).drop(columns="g")
    model = trueup.fit(train, "y", group="g", ignore="g", clean=clean, method="demographic-parity")
    assert gap(model, test, "demographic-parity") < 0.07


@pytest.mark.parametrize("method", ["dfr", pytest.param("group-dro", marks=pytest.mark.slow)])
def test_the_worst_group_gains_where_a_shortcut_misleads(method):
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 8000)
    colour = y ^ (random.random(8000) < 0.05)
    x = random.normal(size=(8000, 4)) + np.c_[2 * y, 6 * colour, 0 * y, 0 * y]
    model = trueup.fit(x[:4000], y[:4000], group=colour[:4000], method=method, epochs=5)
    figures = model.stages[0].metrics
    assert figures["worst_group_accuracy"] > figures["plain_worst_group_accuracy"] + 0.2
    assert (model.predict(x[4000:]) == y[4000:])[(colour != y)[4000:]].mean() > 0.7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "equalized-odds"}, "--group"),
        ({"group": "g", "method": ["equalized-odds", "demographic-parity"]}, "different aims"),
        ({"group": "g", "method": "dfr+irm"}, "stacked"),
    ],
)
def test_methods_that_cannot_apply_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        trueup.fit(applicants(100, 0), "y", **options)


def test_the_default_loads_no_pytorch():
    applicants(300, 0).to_csv("data.csv", index=False)
    code = "import sys, trueup; trueup.fit('data.csv', 'y', group='g')"
    code += "; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_worst_group_with_few_held_out_rows_still_counts():
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 8000)
    colour = y ^ (random.random(8000) < 0.03)
    x = random.normal(size=(8000, 2)) + np.c_[2 * y, 8 * colour]
    model = trueup.fit(x[:1000], y[:1000], group=colour[:1000], method="dfr")
    assert model.stages[0].metrics["plain_worst_group_accuracy"] < 0.6
    assert (model.predict(x[1000:]) == y[1000:])[(colour != y)[1000:]].mean() > 0.65


@pytest.mark.parametrize("name", ["a", "age"])
def test_values_that_only_bear_a_features_name_are_not_read_from_it(name):
    train, test = applicants(2000, 0), applicants(6000, 1)
    model = trueup.fit(train, "y", group=(train["b"] > 0).rename(name), method="demographic-parity")
    assert gap(model, test, "demographic-parity", test["b"] > 0) < 0.08


def test_a_gap_that_wrong_labels_may_cause_is_said_to_be_so():
    train = applicants(2000, 0)
    train["y"] = (train["a"] + train["zip"] > 0.5) ^ (np.arange(2000) % 5 == 0)
    assert "labels seem wrong" in trueup.fit(train, "y", group="g").stages[0].verdict


def test_equal_odds_survive_the_refit_of_trees_with_few_scores():
    random = np.random.default_rng(4)
    y, g = random.integers(0, 2, (2, 25_000))
    a, b = random.normal(size=(2, 25_000))
    frame = pd.DataFrame({"a": (a + (y - 0.5) * (1 + 2 * g)).round(), "b": b, "g": g, "y": y})
    model = trueup.fit(frame[:5000], "y", group="g", method="equalized-odds")
    assert gap(model, frame[5000:], "equalized-odds") < 0.12


def test_plain_measures_the_groups_and_changes_nothing():
    train = applicants(3000, 0)
    measured, plain = (trueup.fit(train, "y", group=g, method="plain") for g in ("g", None))
    assert measured.stages[0].metrics["equalized_odds_gap"] > 0.1
    np.testing.assert_array_equal(measured.predict_proba(train), plain.predict_proba(train))
