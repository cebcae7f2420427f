import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from synthetic import blobs

import trueup


def check(data, label="y", **options):
    return trueup.audit(data, label, checks="shift", **options).checks["shift"]


def loans(rows, seed, share=0.3):
    random = np.random.default_rng(seed)
    bad = random.random(rows) < share
    frame = {
        "income": random.normal(50 - 15 * bad, 10).round(1),
        "region": random.choice(["North", "South"], rows),
        "branch": 7,
        "y": np.where(bad, "bad", "good"),
    }
    return pd.DataFrame(frame)


def reviews(rows, seed, extra=""):
    random = np.random.default_rng(seed)
    words = ["".join(random.choice(list("abcdefgh"), 5)) for _ in range(4 * rows)]
    y = random.choice(["fine", "awful"], rows)
    texts = [f"{y[at]} {' '.join(words[at::rows])} {extra}" for at in range(rows)]
    return pd.DataFrame({"text": texts, "y": y})


def test_it_says_what_it_needs():
    result = check(loans(100, 0))
    assert (result.status, result.summary) == ("skipped", "Needs --new or --time.")


def test_a_sure_but_tiny_shift_raises_no_alarm():
    random = np.random.default_rng(0)
    old, new = (pd.DataFrame({"x": random.normal(mean, 1, 200_000)}) for mean in (0, 0.02))
    result = check(old.assign(y=old["x"] + random.normal(size=200_000) > 0), new=new)
    assert result.metrics["columns"]["x"]["p_value"] < 1e-4
    assert (result.status, result.metrics["shifted"]) == ("pass", False)


def test_a_new_category_a_constant_column_and_another_order():
    new = loans(600, 1)[["branch", "region", "income"]]
    assert check(loans(600, 0), new=new).status == "pass"
    new.loc[:1, "region"] = "Atlantis"
    result = check(loans(600, 0), new=new)
    assert "'Atlantis' in 'region'" in result.summary
    assert result.metrics["new_categories"] == {"region": ["Atlantis"]}
    assert result.metrics["columns"]["branch"]["distance"] == 0
    new.loc[:100, "region"] = "Atlantis"
    assert check(loans(600, 0), new=new).metrics["drifted_columns"] == ["region"]


def test_label_shift_is_priced_without_reading_the_new_labels():
    old, new = loans(3000, 0), loans(3000, 1, share=0.8)
    blind, scored = check(old, new=new.drop(columns="y")), check(old, new=new)
    assert (blind.status, blind.metrics["kind"]) == ("fail", "label")
    assert blind.metrics["new_class_shares"]["bad"] == pytest.approx(0.8, abs=0.05)
    estimate = blind.metrics["estimated_accuracy"]
    assert estimate == scored.metrics["estimated_accuracy"]
    assert estimate == pytest.approx(scored.metrics["new_accuracy"], abs=0.03)
    assert any("Avoid DANN" in action for action in blind.actions)
    assert [line[1] for line in blind.exhibits[-1].lines if "best" in line[0]] == ["unknown"]


def test_new_labels_reveal_a_changed_rule():
    new = loans(600, 1).assign(y=lambda frame: frame["y"].sample(frac=1, random_state=0).to_numpy())
    result = check(loans(600, 0), new=new)
    assert result.status == "fail"
    assert "the rule or the way of labelling has changed" in result.actions[0]


def test_classes_that_the_data_lacks_are_named():
    new = loans(300, 1).assign(y=lambda frame: frame["y"].mask(frame.index < 60, "Fraud"))
    assert "lacks: 'Fraud'" in check(loans(300, 0), new=new).actions[0]


def test_a_stuck_encoder_and_a_huge_scale_are_seen_for_what_they_are():
    x, y = blobs(600, dimensions=70)
    stuck = np.where(np.arange(300)[:, None] < 100, 0, x[300:])
    assert check(x[:300], y[:300], new=stuck).metrics["distance"] > 0.2
    huge = check(x[:300], y[:300], new=x[300:] * 1e9).metrics
    assert (huge["kind"], huge["accuracy"] > 0.95) == ("domain", True)


def test_rows_that_do_not_overlap_fail_and_refuse_weights():
    result = check(loans(300, 0), new=loans(300, 1).assign(income=lambda f: f["income"] * 1000))
    assert (result.status, result.metrics["kind"]) == ("fail", "domain")
    assert "'income'" in result.summary
    assert result.actions[0].startswith("Importance weights are refused")
    json.dumps(result.metrics, allow_nan=False)


@pytest.mark.parametrize("rows", [1, 9, 10, 49])
def test_a_tiny_new_set_is_never_an_all_clear(rows):
    result = check(loans(300, 0), new=loans(rows, 1))
    assert (result.status, result.metrics["shifted"]) == ("warn", None)


def test_the_users_model_is_the_one_that_is_priced():
    x, y = blobs(3000, classes=2, apart=2)
    model = LogisticRegression(class_weight={0: 10, 1: 1}).fit(x[:500], y[:500])
    new = 1500 + np.flatnonzero((y[1500:] == 1) | (np.arange(1500) % 5 == 0))
    metrics = check(x[500:1500], y[500:1500], new=x[new], model=model).metrics
    assert metrics["accuracy"] == pytest.approx(model.score(x[500:1500], y[500:1500]))
    assert metrics["estimated_accuracy"] == pytest.approx(model.score(x[new], y[new]), abs=0.04)


def test_a_model_that_has_learnt_the_data_is_not_taken_for_a_changed_rule():
    x, y = blobs(1200, classes=2, apart=2)
    model = KNeighborsClassifier(1).fit(x[:600], y[:600])
    result = check(x[:600], y[:600], new=(x[600:], y[600:]), model=model)
    assert result.status == "warn"
    assert "If the model was trained on the data" in result.summary
    assert "rows that it was not trained on" in result.actions[0]


def test_texts_are_compared_under_one_encoding():
    old, options = reviews(60, 0), {"text": "text", "encoder": "tfidf"}
    assert check(old, new=reviews(60, 1), **options).status == "pass"
    result = check(old, new=reviews(60, 1, "sent from my phone"), **options)
    assert result.status == "fail"
    assert "phone" in result.exhibits[1].groups[0][0].text


def test_empty_new_texts_are_counted():
    new = reviews(120, 1).assign(text=lambda frame: frame["text"].mask(frame.index < 60))
    result = check(reviews(60, 0), new=new, text="text", encoder="tfidf")
    assert result.status == "warn"
    assert "50% of the new rows have no content" in result.summary


def test_darker_images_are_shown():
    images = np.random.default_rng(0).integers(0, 256, (120, 8, 8), dtype=np.uint8)
    result = check(images[:60], np.arange(60) % 2, new=images[60:] // 2, encoder="pixels")
    assert result.status == "fail"
    assert result.exhibits[1].groups[0][0].thumbnail.startswith("data:image")


def test_drift_over_dates_in_mixed_spellings(cli, tmp_path):
    days = pd.date_range("2021-01-01", periods=900)
    spellings = ["%Y-%m-%d", "%d/%m/%Y", "%a, %d %b %Y", "%B %d, %Y", "%Y%m%d", "%Y/%m/%d %I:%M %p"]
    frame = loans(900, 0).assign(day=[f"{day:{spellings[at % 6]}}" for at, day in enumerate(days)])
    steady = check(frame, time="day")
    assert steady.status == "pass"
    assert [period["start"] for period in steady.metrics["periods"]] == [
        f"{day:%Y-%m-%d}" for day in days[::150]
    ]
    frame.loc[600:, "income"] -= 20
    frame.sample(frac=1, random_state=0).to_csv("loans.csv", index=False)
    options = ["--label", "y", "--time", "day", "--new", "loans.csv", "--checks", "shift"]
    assert cli("audit", "loans.csv", *options, "--out", "out", "--fail-on", "warn").exit_code == 1
    summary = json.loads((tmp_path / "out/report.json").read_text())["checks"]["shift"]["summary"]
    assert f"starts at {days[600]:%Y-%m-%d}" in summary
    assert "Each period beside the first" in (tmp_path / "out/report.html").read_text()


def test_one_time_for_all_rows_is_not_a_pass():
    result = check(loans(200, 0).assign(day="2021-01-01"), time="day")
    assert (result.status, result.metrics["drifted_over_time"]) == ("warn", None)
