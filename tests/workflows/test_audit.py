from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, make_moons
from synthetic import blobs, f1, scatter

import trueup
from trueup.workflows import evidence
from trueup.workflows.checks import CHECKS


@pytest.mark.parametrize("load", [load_iris, load_breast_cancer, load_digits])
@pytest.mark.parametrize("as_frame", [False, True])
def test_real_data_before_and_after_planting_errors(load, as_frame):
    x, truth = load(return_X_y=True, as_frame=as_frame)
    truth = np.asarray(truth)
    clean = trueup.audit(x, truth)
    assert clean.rows["label_error"].mean() < 0.015
    assert clean.checks["leakage"].status == "pass"
    labels = scatter(truth, 0.15)
    assert f1(trueup.audit(x, labels).rows["label_error"], labels != truth) > 0.82


def test_neighbours_rescue_a_boundary_that_is_not_linear():
    x, truth = make_moons(1500, noise=0.15, random_state=0)
    labels = scatter(truth, 0.1)
    assert f1(trueup.audit(x, labels).rows["label_error"], labels != truth) > 0.9


def test_a_run_repeats_exactly_and_the_seed_matters(pets):
    first, second, other = (trueup.audit(pets, "kind", seed=seed) for seed in (0, 0, 1))
    pd.testing.assert_frame_equal(first.rows, second.rows, check_exact=True)
    assert first.to_html() == second.to_html()
    assert not first.rows.equals(other.rows)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_scale_of_embeddings_does_not_matter(scale):
    x, truth = blobs(400)
    labels, flags = scatter(truth, 0.1), ["label_error", "outlier", "duplicate_set"]
    pd.testing.assert_frame_equal(
        trueup.audit(x * scale, labels).rows[flags], trueup.audit(x, labels).rows[flags]
    )


def test_features_that_say_nothing_are_no_all_clear():
    random = np.random.default_rng(0)
    result = trueup.audit(random.normal(size=(1000, 5)), random.random(1000) < 0.05).checks[
        "labels"
    ]
    assert (result.status, result.metrics["conclusive"], result.metrics["flagged"]) == (
        "warn",
        False,
        0,
    )


def test_repeats_in_a_coarse_table_are_not_copies_or_errors():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(3, size=(3000, 4)))
    labels = random.random(3000) < 1 / (1 + np.exp(4 - frame.sum(axis=1)))
    report = trueup.audit(frame, labels)
    assert report.checks["duplicates"].status == "pass"
    assert report.checks["duplicates"].metrics["chance_rows"] == 3000
    assert report.rows["label_error"].mean() < 0.01


def test_an_outlier_in_a_table_is_shown_with_its_odd_cell(pets):
    pets.loc[40, "weight"] = 1e9
    result = trueup.audit(pets, "kind").checks["outliers"]
    farthest = result.exhibits[0].groups[0][0]
    assert (farthest.row, list(farthest.odd)) == (40, ["weight"])


def test_texts_without_a_pretrained_model():
    random = np.random.default_rng(0)
    words = {
        "sport": "goal match team score league coach",
        "money": "bank loan rate fund price share",
    }
    labels = random.choice(list(words), 200)
    filler = [f"w{n}x" for n in range(300)]
    texts = [
        " ".join([*random.choice(words[k].split(), 4), *random.choice(filler, 6)]) for k in labels
    ]
    labels[0] = "sport" if labels[0] == "money" else "money"
    texts[1:5] = ["", None, texts[5].upper(), texts[6] + "!"]
    labels[3:5] = labels[5:7]
    rows = trueup.audit(
        pd.DataFrame({"t": texts, "y": labels}), "y", text="t", encoder="tfidf"
    ).rows
    assert rows.index[rows["label_error"]].tolist() == [0]
    assert rows["label_note"][1:3].tolist() == ["no content"] * 2
    assert rows["duplicate_set"].dropna().to_dict() == {3: 0, 4: 1, 5: 0, 6: 1}


def test_an_unreadable_image_is_named_and_the_rest_go_on():
    digits = load_digits(n_class=3)
    for row in range(150):
        Path(f"digits/{digits.target[row]}").mkdir(parents=True, exist_ok=True)
        image = Image.fromarray((digits.images[row] * 15).astype(np.uint8))
        image.save(
            f"digits/{digits.target[row] if row != 99 else (digits.target[row] + 1) % 3}/{row}.png"
        )
    Path("digits/1/broken.png").write_bytes(b"\x89PNG")
    report = trueup.audit("digits", encoder="pixels")
    rows = report.rows.set_index("id")
    assert "broken.png" in report.checks["schema"].summary
    assert rows.loc["1/broken.png", "label_note"] == "unreadable image"
    assert rows["label_error_score"].idxmax().endswith("/99.png")


def test_features_and_neighbours_are_made_once_and_only_on_demand(pets, monkeypatch):
    calls = []
    for name in ("make_features", "neighbour_graph"):
        real = getattr(evidence, name)
        monkeypatch.setattr(
            evidence, name, lambda *a, _r=real, _n=name, **k: calls.append(_n) or _r(*a, **k)
        )
    report = trueup.audit(pets, "kind", checks=["schema", "balance"])
    assert (calls, set(report.checks)) == ([], {"schema", "balance"})
    assert report.rows["label_error"].isna().all()
    trueup.audit(pets, "kind")
    assert calls == ["make_features", "neighbour_graph"]


def test_a_check_that_breaks_is_an_error_everywhere(pets, monkeypatch, cli):
    monkeypatch.setitem(CHECKS, "outliers", lambda evidence: 1 / 0)
    pets.to_csv("pets.csv")
    result = cli("audit", "pets.csv", "--label", "kind", "--out", "out")
    assert result.exit_code == 3
    assert "1 could not run" in result.output
    assert 'errors="1"' in Path("out/junit.xml").read_text()
    assert pd.read_csv("out/rows.csv")["outlier"].isna().all()


CELLS = st.sampled_from([None, "", "a", "B b", "1", "2.5", "-7", "1e300", "2024-01-31", "=1+1"])


@settings(max_examples=60)
@given(
    st.integers(1, 3).flatmap(
        lambda width: st.lists(st.tuples(st.sampled_from("xxyyz "), *[CELLS] * width), max_size=40)
    )
)
def test_any_small_table_is_audited_or_refused(rows):
    try:
        report = trueup.audit(pd.DataFrame(rows), 0, encoder=None)
    except trueup.InputError:
        return
    broken = [r.summary for r in report.checks.values() if r.status == "error"]
    assert not broken
    assert len(report.rows) == len(rows)
    assert "</html>" in report.to_html()
