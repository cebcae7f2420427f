import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from synthetic import blobs, crowd, one_class_rules

import trueup
from trueup import InputError

NAMES = np.array(["ant", "bee", "cow", None])


def vectors(rows=1_200, clean=45):
    """Weak rows, their votes, a clean set, and a test set, in too many dimensions for it alone."""
    x, labels = blobs(rows + clean + 1_000, dimensions=80, apart=3.5)
    votes = one_class_rules(labels[:rows], [0.4] * 6, [0.05] * 6)
    trusted, test = slice(rows, rows + clean), slice(rows + clean, None)
    return x[:rows], votes, (x[trusted], labels[trusted]), (x[test], labels[test])


def table(rows, seed=0):
    x, labels = blobs(rows, dimensions=4, apart=4, seed=0)
    frame = pd.DataFrame(x.round(3), columns=list("abcd")).assign(kind=NAMES[labels])
    votes = NAMES[one_class_rules(labels, [0.5] * 6, [0.05] * 6, seed)]
    return frame.join(pd.DataFrame(votes).add_prefix("lf_"))


def messages(rows, seed):
    """Texts whose class shows in their words, and rules that know two words of each class."""
    random = np.random.default_rng(seed)
    words = [[f"{stem}{at}" for at in range(12)] for stem in ("buy", "meet", "the")]
    spam = random.random(rows) < 0.5
    texts = [" ".join([*random.choice(words[1 - s], 3), *random.choice(words[2], 4)]) for s in spam]
    frame = pd.DataFrame({"text": texts, "label": np.where(spam, "spam", "ham")})
    for word, vote in {"buy3": "spam", "buy4": "spam", "meet3": "ham", "meet4": "ham"}.items():
        frame[f"lf_{word}"] = np.where(frame["text"].str.contains(word), vote, "")
    return frame


def scores(model):
    return {trial.name: trial.score for trial in model.verification.trials}


def test_votes_and_clean_rows_together_beat_the_clean_rows():
    x, votes, clean, (test_x, test_y) = vectors()
    model = trueup.fit(x, votes=votes, clean=clean)
    alone = trueup.fit(x, votes=votes, clean=clean, method="clean")
    assert list(scores(model)) == ["clean", "aggregate", "localboost", "together"]
    assert (
        np.mean(model.predict(test_x) == test_y) > np.mean(alone.predict(test_x) == test_y) + 0.05
    )


def test_useless_votes_do_no_harm():
    x, votes, clean, (test_x, test_y) = vectors(clean=200)
    model = trueup.fit(x, votes=np.where(votes < 0, -1, (votes + 1) % 3)[::-1], clean=clean)
    alone = trueup.fit(x, votes=votes, clean=clean, method="clean")
    assert (
        np.mean(model.predict(test_x) == test_y) > np.mean(alone.predict(test_x) == test_y) - 0.03
    )


def test_no_method_is_flattered_by_the_clean_rows_even_if_they_are_repeated_and_shared():
    random = np.random.default_rng(0)
    x, labels = random.normal(size=(500, 150)), random.integers(2, size=500)
    votes = np.where(random.random((500, 4)) < 0.6, labels[:, None], -1)  # right, but unlearnable
    model = trueup.fit(x, votes=votes, clean=(x[:100].repeat(3, axis=0), labels[:100].repeat(3)))
    assert max(scores(model).values()) < 0.63
    assert model.verification.shared == 100
    assert "shares 100 rows" in str(model)


@pytest.mark.parametrize("kept", [[0, 1], [1]])
def test_a_class_that_the_clean_set_lacks_is_reported_and_still_learnt(kept):
    x, votes, (clean_x, clean_y), (test_x, test_y) = vectors(clean=90)
    some = np.isin(clean_y, kept)
    model = trueup.fit(x, votes=votes, clean=(clean_x[some], clean_y[some]))
    assert "2" in model.verification.lacking
    assert model.verification.held_out == some.sum()
    assert scores(model)["clean"] < 0.97
    assert np.mean(model.predict(test_x[test_y == 2]) == 2) > 0.7


def test_without_clean_rows_nothing_is_claimed():
    x, votes, _, (test_x, test_y) = vectors()
    model = trueup.fit(x, votes=votes)
    assert str(model).startswith("Not verified")
    assert np.mean(model.predict(test_x) == test_y) > 0.8


def test_the_data_s_own_labels_are_not_read_beside_a_clean_set():
    frame = table(500)
    data, clean = frame[:400], frame[400:].drop(columns=frame.filter(like="lf_").columns)
    models = [
        trueup.fit(weak, "kind", votes="lf_*", clean=clean, metric="macro-f1")
        for weak in (data, data.drop(columns="kind"))
    ]
    assert np.array_equal(*(model.predict_proba(clean) for model in models))
    assert {"together (trees)", "together+balanced"} <= set(scores(models[0]))


def test_a_partly_filled_label_column_is_the_clean_set():
    frame = table(400)
    frame.loc[60:, "kind"] = None
    assert trueup.fit(frame, "kind", votes="lf_*", method="together").verification.held_out == 60


@pytest.mark.parametrize("method", ["together", "localboost", "dawid-skene"])
def test_every_kind_of_model_is_saved_whole(method):
    data, clean, test = messages(400, 0), messages(12, 1), messages(200, 2)
    model = trueup.fit(
        data, "label", text="text", votes="lf_*", clean=clean, encoder="tfidf", method=method
    )
    assert model.verification.chosen == method
    model.save("model")
    assert np.array_equal(trueup.load("model").predict_proba(test), model.predict_proba(test))
    assert trueup.load("model").verification == model.verification
    assert np.mean(model.predict(test) == test["label"]) > 0.9


def test_the_commands(cli):
    frame = table(600)
    frame[:500].drop(columns="kind").to_csv("weak.csv", index=False)
    frame[500:].to_csv("clean.csv", index=False)
    votes = ["weak.csv", "--votes", "lf_*"]
    assert cli("audit", *votes, "--out", "report").exit_code == 0
    checks = json.loads(Path("report/report.json").read_text())["checks"]
    assert checks["votes"]["metrics"]["sources"]["lf_0"]["votes"] == frame["lf_0"][:500].count()
    assert checks["labels"]["status"] == "skipped"
    assert (
        cli("fit", *votes, "--label", "kind", "--clean", "clean.csv", "--out", "m").exit_code == 0
    )
    assert cli("predict", "m", "clean.csv", "--out", "p.csv").exit_code == 0
    assert np.mean(pd.read_csv("p.csv")["prediction"] == frame["kind"][500:].to_numpy()) > 0.9
    refused = cli("audit", "weak.csv", "--votes", "rule_*")
    assert refused.exit_code == 2
    assert "matches no column" in refused.output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "kind"}, "Every row has a label"),
        ({"method": "together", "ignore": "kind"}, "needs trusted rows"),
        ({"method": "prune"}, "is for labels"),
        ({"label": "kind", "clean": table(9)}, "under 10 different trusted rows"),
        ({"label": "kind", "clean": table(200)}, "Only 0 rows have a vote"),
        ({"label": "kind", "votes": None, "method": "localboost"}, "needs --votes"),
    ],
)
def test_what_cannot_be_fitted_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        trueup.fit(table(200), **{"votes": "lf_*"} | options)


def test_the_check_names_harmful_and_copied_sources():
    votes, labels = crowd(1_000, [0.9, 0.85, 0.8, 0.8, 0.25], 0.7)
    frame = pd.DataFrame(votes, columns=["a", "b", "c", "d", "<b>liar"]).assign(twin=votes[:, 1])
    report = trueup.audit(frame, votes="*")
    check = report.checks["votes"]
    assert check.status == "warn"
    assert (check.metrics["harmful"], check.metrics["copies"]) == (["<b>liar"], {"twin": "b"})
    assert "<b>liar" not in report.to_html()
    assert np.array_equal(report.rows["vote_label"].isna(), (votes < 0).all(axis=1))
    assert (report.rows["vote_label"] == labels).mean() > 0.9
    assert report.rows["label_next"].sum() == 50
    assert trueup.audit(frame[list("abcd")], votes="*").checks["votes"].status == "pass"


def test_the_check_finds_the_region_without_votes():
    x, place = blobs(1_500)
    votes = np.where(place[:, None] == 2, -1, crowd(1_500, [0.8] * 4, 0.7)[0])
    report = trueup.audit(x, votes=votes, checks="votes")
    gaps = report.checks["votes"].metrics["uncovered_regions"]
    assert {place[row] for gap in gaps for row in gap["examples"]} == {2}
    assert sum(gap["rows"] for gap in gaps) == pytest.approx(500, abs=30)
    assert np.mean(place[report.rows["label_next"]] == 2) > 0.5


def test_near_copies_among_the_clean_rows_share_a_fold():
    random = np.random.default_rng(0)
    x, labels = random.normal(size=(460, 100)), random.integers(2, size=460)
    near = x[400:].repeat(3, axis=0) + random.normal(0, 0.02, (180, 100))
    model = trueup.fit(
        x[:400], votes=crowd(400, [0.8] * 3)[0], clean=(near, labels[400:].repeat(3))
    )
    assert max(scores(model).values()) < 0.7


def test_a_column_that_holds_the_answer_is_left_out_or_named():
    frame = table(500).assign(outcome=lambda rows: rows["kind"].str.upper().str[::-1])
    model = trueup.fit(frame[:400], "kind", votes="lf_*", clean=frame[400:], method="aggregate")
    assert model.verification.left_out == ["outcome"]
    assert len(model.predict(frame[list("abcd")])) == 500
    with pytest.raises(InputError, match="'kind' holds the classes"):
        trueup.fit(frame, votes="lf_*")


def test_the_check_fails_when_a_few_labels_contradict_the_consensus():
    votes, labels = crowd(500, [0.9] * 3)
    given = pd.Series(1 - labels[:15]).reindex(range(500))
    assert trueup.audit(None, given, votes=votes).checks["votes"].status == "fail"
