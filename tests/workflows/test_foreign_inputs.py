import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import trueup
from trueup.ood import separation


@pytest.fixture(scope="module")
def digits():
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    x, y = x[order], y[order]
    return x[y < 7][:900], y[y < 7][:900], x[y < 7][900:], x[y >= 7]


def blobs(random, rows, classes=3):
    labels = np.arange(rows) % classes
    return random.normal(size=(rows, 12)) + 3 * np.eye(12)[labels], labels


def test_a_model_flags_unseen_classes_alone_or_in_a_batch(digits):
    x, y, known, foreign = digits
    trueup.fit(x, y).save("model")
    model = trueup.load("model")
    batch = model.assess(foreign)
    assert model.assess(known)["ood"].mean() < 0.09
    assert batch["ood"].mean() > 0.85
    alone = pd.concat([model.assess(row[None]) for row in foreign[:25]], ignore_index=True)
    np.testing.assert_allclose(alone["ood_score"], batch["ood_score"][:25], rtol=1e-4)


def test_false_alarms_average_five_percent_even_with_few_rows():
    random, rates = np.random.default_rng(0), []
    for _ in range(25):
        model = trueup.fit(*blobs(random, 295), method="plain")
        rates.append(model.assess(blobs(random, 400)[0])["ood"].mean())
    assert np.mean(rates) == pytest.approx(0.05, abs=0.018)


@pytest.mark.parametrize("classes", [2, 4])
def test_a_far_row_of_a_table_is_flagged_however_sure_the_model_is(pets, classes):
    pets = pets.assign(kind=pd.qcut(pets["weight"], classes, labels=False))
    far = pets.head(5).assign(weight=90_000.0, height=700.0)
    assert trueup.fit(pets, "kind").assess(far)["ood"].all()


def test_outliers_teach_what_distance_cannot_see(cli):
    random = np.random.default_rng(0)
    x, y = blobs(random, 1_400)
    foreign = blobs(random, 500)[0]
    x[:, -1], foreign[:, -1] = -np.abs(x[:, -1]), 0.3 + np.abs(foreign[:, -1]) / 2
    np.savez("data.npz", x=x[:900], y=y[:900])
    np.savez("outliers.npz", x=np.vstack([foreign[:300], x[:2]]))
    options = "--outliers", "outliers.npz", "--method", "energy-exposure", "--out", "model"
    result = cli("fit", "data.npz", *options)
    assert "With 'energy-exposure'" in result.output
    assert "holds them too: 2 outliers" in result.output
    assert "Did the outliers help?" in Path("model/model_card.md").read_text()

    plain, taught = trueup.fit(x[:900], y[:900]), trueup.load("model")
    before, after = (
        separation(*(model.assess(rows)["ood_score"] for rows in (x[900:], foreign[300:]))).auroc
        for model in (plain, taught)
    )
    assert after > before + 0.1
    assert taught.stages[0].metrics["auroc"] == pytest.approx(after, abs=0.06)
    assert taught.assess(x[900:])["ood"].mean() < 0.1
    np.testing.assert_array_equal(taught.predict_proba(x), plain.predict_proba(x))


def test_outliers_with_labels_are_judged_on_other_kinds(digits):
    x, y, _, foreign = digits
    kinds = np.arange(len(foreign)) % 6
    stage = trueup.fit(x, y, outliers=(foreign, kinds), epochs=1).stages[0]
    assert "kinds that none trained on" in stage.method
    assert [line[0] for line in stage.table[1:3]] == ["plain", "outlier-exposure"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (lambda x: {"outliers": x[:3] + 50}, "needs 15 rows"),
        (lambda x: {"outliers": x[:40]}, "rows that the data lacks"),
        (lambda x: {"outliers": x[:40, :9]}, "In --outliers: DATA has 64 numbers"),
        (lambda x: {"method": "divoe"}, "needs --outliers"),
        (lambda x: {"outliers": x + 50, "eps": 0.1}, "--outliers cannot be used with --eps"),
    ],
)
def test_unusable_outliers_are_refused(digits, options, cause):
    with pytest.raises(trueup.InputError, match=cause):
        trueup.fit(*digits[:2], **options(digits[0]))


def test_the_audit_shows_the_foreign_rows_of_new_data(cli, digits):
    x, y, known, foreign = digits
    np.savez("data.npz", x=x, y=y)
    np.savez("new.npz", x=np.vstack([known, foreign[:90]]))
    cli("audit", "data.npz", "--new", "new.npz", "--checks", "outliers", "--out", "report")
    check = json.loads(Path("report/report.json").read_text())["checks"]["outliers"]
    found = check["metrics"]["new_rows"]
    assert check["status"] == "fail"
    assert found["foreign_share"] == pytest.approx(90 / (len(known) + 90), abs=0.05)
    assert np.mean(np.array(found["most_foreign"][:40]) >= len(known)) > 0.9
    page = Path("report/report.html").read_text()
    assert "The most foreign rows of --new" in page
    assert "Held-out rows of DATA" in page


def test_the_audit_passes_like_rows_and_notices_one_stray():
    random = np.random.default_rng(0)

    def check(new):
        return trueup.audit(*blobs(random, 400), new=new, checks="outliers").checks["outliers"]

    actions = [action for _ in range(20) for action in check(blobs(random, 200)[0]).actions]
    assert sum("--new" in action for action in actions) <= 1
    stray = check(np.vstack([blobs(random, 200)[0], np.full(12, 20)]))
    assert (stray.status, stray.metrics["new_rows"]["most_foreign"][0]) == ("warn", 200)


def test_rows_that_come_in_runs_of_one_writer_do_not_inflate_false_alarms():
    random = np.random.default_rng(0)

    def runs(writers):
        styles, labels = (np.repeat(part, 4, axis=0) for part in blobs(random, writers))
        return styles + 0.6 * random.normal(size=styles.shape), labels

    model = trueup.fit(*runs(400), method="plain")
    assert model.assess(runs(400)[0])["ood"].mean() < 0.09


@pytest.mark.parametrize(("rows", "trusted"), [(30, 0), (300, 9)])
def test_the_alarm_works_with_too_few_held_out_rows(rows, trusted):
    random, rates = np.random.default_rng(0), []
    for _ in range(8):
        clean = blobs(random, trusted) if trusted else None
        model = trueup.fit(*blobs(random, rows), clean=clean, method="plain")
        known = blobs(random, 300)[0]
        assert model.assess(known + 10)["ood"].all()
        rates.append(model.assess(known)["ood"].mean())
    assert np.mean(rates) < 0.07
    with pytest.raises(trueup.InputError, match="needs 19 held-out rows"):
        trueup.fit(*blobs(random, rows), clean=clean, outliers=known + 10)


def test_a_row_of_mostly_unknown_cells_is_flagged():
    random = np.random.default_rng(0)
    x, y = blobs(random, 400)
    table = pd.DataFrame(x[:, :5]).add_prefix("x").assign(shop=random.choice(["a", "b"], 400), y=y)
    trueup.fit(table, "y").save("model")
    new = table.head(30).assign(shop="c")
    new.iloc[:10, :5] = new.iloc[10:20, :3] = np.nan
    scores = trueup.load("model").assess(new)["ood_score"]
    assert np.isinf(scores).tolist() == [True] * 20 + [False] * 10
    audited = trueup.audit(table, "y", new=new, checks="outliers").checks["outliers"]
    assert audited.metrics["new_rows"]["most_foreign"][:20] == list(range(20))


def test_new_categories_are_not_foreign_where_many_occur_once():
    random = np.random.default_rng(0)
    shops = [f"shop {number}" for number in random.zipf(1.4, 1_600)]
    table = pd.DataFrame({"shop": shops, "y": np.arange(1_600) % 2})
    assert trueup.fit(table[:800], "y").assess(table[800:])["ood"].mean() < 0.09


@pytest.mark.parametrize("taught", [False, True])
def test_rows_that_are_only_later_are_not_foreign(taught):
    random = np.random.default_rng(0)
    x, y = blobs(random, 600)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 300, 600), "D")
    notes = [" ".join(random.choice(list("abcdefgh"), 6)) + " words" for _ in y]
    table = pd.DataFrame(x[:, :4]).add_prefix("x").assign(note=notes, signed=days, y=y)
    options = {"outliers": table[:40].assign(x3=9.5), "method": "energy-exposure", "epochs": 1}
    trueup.fit(table[:400], "y", kinds={"note": "text"}, **options if taught else {}).save("model")
    model, new = trueup.load("model"), table[400:]
    later = model.assess(new.assign(signed=new["signed"] + pd.Timedelta(days=900)))
    np.testing.assert_array_equal(later["ood_score"], model.assess(new)["ood_score"])
    assert model.assess(new.assign(x3=30))["ood"].all()


def test_many_like_rows_do_not_make_a_stray_of_their_highest():
    random = np.random.default_rng(0)
    for _ in range(6):
        x = random.standard_t(8, size=(2_200, 6))
        report = trueup.audit(x[:200], np.arange(200) % 2, new=x[200:], checks="outliers")
        assert "put down to chance" not in report.checks["outliers"].summary
