import json

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference
from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression

import trueup
from trueup import InputError


def people(rows=2000, seed=0):
    """Labels that depend on two numbers, and on nothing about the person."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 2))
    return pd.DataFrame(
        {
            "a": x[:, 0],
            "b": x[:, 1],
            "age": random.integers(18, 80, rows),
            "sex": random.choice(["F", "M"], rows),
            "city": random.choice(["Oslo", "Lima", "Pune"], rows, p=[0.45, 0.45, 0.1]),
            "y": (x @ [4, 2] + random.logistic(size=rows) > 0).astype(int),
        }
    )


def scrambled(frame, where):
    return frame.assign(
        y=frame["y"].mask(where, np.random.default_rng(1).integers(0, 2, len(frame)))
    )


def check(data, label="y", **options):
    return trueup.audit(data, label, checks="bias", **options).checks["bias"]


def test_clean_data_passes_with_every_option():
    frame = people().assign(day=np.arange(2000) // 4)
    found = check(frame, group=["sex", "age"], time="day", new=people(800, 1))
    assert found.status == "pass", found.summary
    assert list(found.metrics["groups"]) == ["sex", "age", "sex & age"]


@pytest.mark.parametrize("as_table", [True, False])
def test_a_curved_border_is_no_weak_slice(as_table):
    x, y = make_moons(3000, noise=0.25, random_state=0)
    assert check(pd.DataFrame(x, columns=["u", "v"]) if as_table else x, y).status == "pass"


def test_a_weak_slice_is_named_and_marked_without_any_group():
    frame = people()
    report = trueup.audit(scrambled(frame, frame["city"] == "Pune"), "y", checks="bias")
    assert report.checks["bias"].status == "warn"
    assert "city is 'Pune'" in report.checks["bias"].summary
    assert (frame["city"][report.rows["weak_slice"] == 1] == "Pune").all()


def test_a_weak_topic_is_found_among_texts():
    random, words = np.random.default_rng(0), [f"w{at}" for at in range(300)]
    y, odd = random.integers(0, 2, 1200), np.arange(1200) < 150
    texts = [
        " ".join(
            [*random.choice(words, 4), "tax form code" if strange else ["bad sad", "fun joy"][k]]
        )
        for k, strange in zip(y, odd, strict=True)
    ]
    report = trueup.audit(pd.DataFrame({"t": texts, "y": y}), "y", text="t", encoder="tfidf")
    assert odd[report.rows["weak_slice"] == 1].mean() > 0.9
    report.save("out")


def test_a_gap_in_one_intersection_is_found():
    frame = people(4000)
    found = check(
        scrambled(frame, frame.eval("sex == 'F' and city == 'Pune'")), group=["sex", "city"]
    )
    assert found.status == "fail"
    assert "'F & Pune'" in found.summary


def test_figures_for_the_users_probabilities_and_model_equal_fairlearns(cli):
    frame, other = people(), people(300, 5)
    model = LogisticRegression().fit(other[["a", "age"]], other["y"])
    predicted, told = model.predict(frame[["a", "age"]]), {"sensitive_features": frame["city"]}
    frame.to_csv("data.csv", index=False)
    np.save("probs.npy", model.predict_proba(frame[["a", "age"]]))
    options = "--label", "y", "--group", "city", "--checks", "bias", "--out", "out"
    assert cli("audit", "data.csv", "--probs", "probs.npy", *options).exit_code == 0
    with open("out/report.json") as file:  # noqa: PTH123
        from_file = json.load(file)["checks"]["bias"]["metrics"]
    for metrics in (from_file, check(frame, group="city", model=model).metrics):
        figures = metrics["groups"]["city"]
        assert figures["equalized_odds_gap"] == pytest.approx(
            equalized_odds_difference(frame["y"], predicted, **told)
        )
        assert figures["demographic_parity_gap"] == pytest.approx(
            demographic_parity_difference(frame["y"], predicted, **told)
        )


def test_groups_of_fifty_and_two_are_not_enough_evidence():
    y = np.r_[np.arange(50) % 2, 0, 0]
    frame = pd.DataFrame({"g": ["many"] * 50 + ["two"] * 2, "y": y})
    found = check(frame, group="g", ignore="g", probs=np.eye(2)[y] * 0.8 + 0.1)
    figures = found.metrics["groups"]["g"]
    assert (found.status, figures["equalized_odds_gap"]) == ("warn", 0)
    assert "not enough evidence about 'two'" in found.summary
    assert figures["by_group"]["two"]["true_positive_rate"] is None
    assert figures["by_group"]["two"]["accuracy_low"] < 0.4


def test_copies_do_not_narrow_the_intervals():
    frame = people(400)
    once, often = (
        check(pd.concat([frame] * times), group="sex").metrics["groups"]["sex"] for times in (1, 6)
    )
    assert often["equalized_odds_gap_high"] == pytest.approx(
        once["equalized_odds_gap_high"], abs=0.04
    )


def test_a_proxy_is_named_though_the_group_is_ignored_misspelt_and_partly_missing():
    frame = people()
    frame["title"] = np.where(frame["sex"] == "F", "Ms", "Mr")
    frame.loc[:299, "sex"] = frame["sex"].str.lower() + " "
    frame.loc[300:499, "sex"] = None
    found = check(frame, group="sex", ignore="sex")
    assert "'sex' shows through 'title'" in found.summary
    assert list(found.metrics["groups"]["sex"]["by_group"]) == ["F", "M", "(missing)"]


@pytest.mark.parametrize("group", [None, "city"])
def test_selection_bias_names_who_is_more_common_in_new_data(group):
    new = people(900, 1).drop(columns="y")
    new.loc[:399, "city"] = "Pune"
    found = check(people(), new=new, group=group)
    assert found.status == "warn"
    assert "under-represents part of --new (city is 'Pune'" in found.summary


def test_stale_rows_are_found():
    frame = people().assign(day=pd.date_range("2020-01-01", periods=2000))
    frame.loc[:999, "y"] = (frame["b"] - frame["a"] / 2 > 0).astype(int)
    assert "oldest rows are stale" in check(frame, time="day").summary
    assert "not enough evidence" in check(frame.assign(day=3), time="day").summary


@pytest.mark.parametrize(
    ("cells", "message"), [("x", "only 'x'"), ([f"p{at}" for at in range(2000)], "2,000 values")]
)
def test_one_group_or_thousands_are_refused(cells, message):
    for workflow in (trueup.audit, trueup.fit):
        with pytest.raises(InputError, match=message):
            workflow(people().assign(g=cells), "y", group="g")


@pytest.mark.parametrize("other", ["denied", "abandoned"])
def test_unequal_selection_is_found_whichever_class_sorts_last(other):
    frame = people(3000)
    frame["y"] = np.where(frame["a"] > np.where(frame["sex"] == "M", 1.1, 1.9), "approved", other)
    found = check(frame, group="sex")
    assert found.status == "warn"
    assert "the share predicted as 'approved'" in found.summary


def test_a_group_column_that_new_rows_lack_is_named():
    found = check(people(500), group="sex", ignore="sex", new=people(300, 1).drop(columns="sex"))
    assert "--new lacks 'sex'" in found.summary
