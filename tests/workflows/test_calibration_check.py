"""The ``calibration`` check, and a model's sets for each class and group."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import make_circles
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from synthetic import blobs, scatter

import trueup


def outcomes(rows, seed=0):
    """A table whose labels are drawn from known log odds."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    odds = 2 * frame["a"].to_numpy()
    return frame.assign(y=(random.random(rows) < expit(odds)).astype(int)), odds


def check(*data, **options):
    return trueup.audit(*data, checks="calibration", **options).checks["calibration"]


def of_odds(frame, odds, **options):
    return check(frame, "y", probs=np.column_stack([expit(-odds), expit(odds)]), **options)


def test_calibrated_probabilities_raise_no_alarm():
    for seed in range(20):
        frame, odds = outcomes(150 * (seed + 1), seed)
        assert of_odds(frame[["y"]], odds).status == "pass"


@pytest.mark.parametrize(
    ("factor", "offset", "finding"),
    [(3, 0, "overconfident"), (0.4, 0, "underconfident"), (1, 0.6, "leans towards some classes")],
)
def test_miscalibration_is_named(factor, offset, finding):
    frame, odds = outcomes(4000)
    result = of_odds(frame, factor * odds + offset)
    assert (result.status, finding in result.summary) == ("warn", True)


def test_an_error_too_small_to_matter_passes():
    frame, odds = outcomes(50_000)
    result = of_odds(frame[["y"]], 1.15 * odds)
    assert (result.status, result.metrics["p_value"] < 0.001) == ("pass", True)


def test_an_accurate_model_that_hides_its_few_errors_is_overconfident():
    labels = np.arange(5000) % 2
    odds = np.where(labels ^ (np.arange(5000) < 125), 9.0, -9.0)
    assert "overconfident" in of_odds(pd.DataFrame({"y": labels}), odds).summary


def test_one_miscalibrated_group_is_found():
    frame, odds = outcomes(6000)
    frame["site"] = np.where(np.arange(6000) % 10, "north", "south")
    result = of_odds(frame, np.where(frame["site"] == "south", 5, 1) * odds, group="site")
    assert "For 'site = south' they are overconfident" in result.summary


def test_a_model_is_judged_by_its_own_probabilities():
    (old, _), (new, _) = outcomes(2000, 1), outcomes(2000)
    fitted = [
        kind().fit(old[["a", "b"]], old["y"])
        for kind in (LogisticRegression, DecisionTreeClassifier, LinearSVC)
    ]
    results = [check(new, "y", model=model) for model in fitted]
    assert [result.status for result in results] == ["pass", "warn", "skipped"]
    expected = fitted[0].predict_proba(new[["a", "b"]]).max(axis=1).mean()
    assert results[0].metrics["confidence"] == pytest.approx(expected)


def test_wrong_labels_are_not_blamed_on_the_model():
    x, truth = blobs(2000)
    model = LogisticRegression().fit(x[:500], truth[:500])
    for options in ({"model": model}, {}):
        result = check(x[500:], scatter(truth[500:], 0.2), **options)
        assert (result.status, "Wrong labels account" in result.summary) == ("pass", True)


def test_repeats_of_a_coarse_array_do_not_look_like_even_odds():
    random = np.random.default_rng(0)
    x = random.integers(8, size=(5000, 3))
    chances = expit((x - 3.5) @ [0.5, 0.3, -0.6])
    y, probs = random.random(5000) < chances, np.column_stack([1 - chances, chances])
    for options in ({"probs": probs}, {"model": LogisticRegression().fit(x, y)}):
        result = check(x, y, **options)
        assert result.status == "pass"
        assert result.metrics["accuracy"] == pytest.approx(probs.max(axis=1).mean(), abs=0.05)


def test_clean_data_is_not_blamed_for_the_audits_own_model():
    result = check(*make_circles(3000, noise=0.1, factor=0.6, random_state=0))
    assert (result.status, result.actions) == ("pass", [])
    assert "no fault of the data" in result.summary


def test_the_default_audit_shows_what_deferring_buys(cli):
    outcomes(1500)[0].to_csv("data.csv", index=False)
    assert cli("audit", "data.csv", "--label", "y", "--out", "out").exit_code == 0
    result = json.loads(Path("out/report.json").read_text())["checks"]["calibration"]
    accuracies = [point["accuracy"] for point in result["metrics"]["deferral"]]
    assert (result["status"], accuracies) == ("pass", sorted(accuracies))
    assert check(outcomes(60)[0], "y").status == "skipped"


def patients(rows, seed):
    """The illness is rare, and hard to tell at one site and in the old."""
    random = np.random.default_rng(seed)
    site, age = random.choice(["north", "south"], rows, p=[0.8, 0.2]), random.integers(20, 80, rows)
    clarity = np.where((site == "south") | (age > 66), 0.3, 4)
    ill = random.random(rows) < 0.25
    marker = random.normal(clarity * ill)
    return pd.DataFrame({"marker": marker, "site": site, "age": age, "ill": ill})


def test_sets_cover_each_class_or_each_group(cli):
    model = trueup.fit(patients(5000, 0), "ill", group=["site", "age"], method="plain")
    model.save("model")
    new = patients(3000, 1)
    new["site"] = new["site"].str.upper()

    def least(per, by):
        sets = trueup.load("model").assess(new, coverage_per=per)["prediction_set"]
        held = pd.Series([ill in found for ill, found in zip(new["ill"], sets, strict=True)])
        return held.groupby(by).mean().min()

    for per, by in [("class", new["ill"]), ("group", new["site"]), ("group", new["age"] > 64)]:
        assert least(None, by) < 0.85 < least(per, by)
    new[:3].assign(site="east").to_csv("new.csv", index=False)
    cli("predict", "model", "new.csv", "--coverage-per", "group", "--out", "sets.csv")
    assert pd.read_csv("sets.csv")["prediction_set"].map(json.loads).map(len).tolist() == [2] * 3


def test_coverage_that_a_model_cannot_give_is_refused():
    x, y = blobs(300)
    grouped = trueup.fit(x, y, group=y % 2, method="plain")
    assert len(grouped.assess(x, coverage_per="group", group=y % 2)) == 300
    old = trueup.load(Path(__file__).parents[1] / "saved_models/v1/vectors")
    for model, per, cause in [
        (trueup.fit(x, y), "group", "fitted with --group"),
        (grouped, "group", "needs each row's 'group'"),
        (grouped, "classes", "Did you mean 'class'"),
        (old, "class", "Fit it anew"),
    ]:
        with pytest.raises(trueup.InputError, match=cause):
            model.assess(x, coverage_per=per)
