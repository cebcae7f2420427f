"""``trueup attack`` and the robustness check, from the inputs to the report."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from corpus import reviews
from PIL import Image
from scipy.stats import binomtest
from sklearn.datasets import load_digits
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from synthetic import blobs

import trueup
from trueup import InputError
from trueup.workflows.attacking import arrays

DIGITS, NAMES = load_digits(return_X_y=True)
DIGITS, NAMES = (DIGITS[:150] * 15).astype(np.uint8).reshape(-1, 8, 8), NAMES[:150]
LINEAR = LogisticRegression().fit(DIGITS.reshape(150, -1) / 255, NAMES)
X, Y = blobs(120)


def exactly_robust(eps):
    x, gaps = DIGITS.reshape(150, 1, -1) / 255, LINEAR.coef_[NAMES, None] - LINEAR.coef_
    worst = (x - eps * np.sign(gaps)).clip(0, 1)
    leads = (worst * gaps).sum(axis=2) + LINEAR.intercept_[NAMES, None] - LINEAR.intercept_
    return (leads >= 0).all(axis=1)


def as_network():
    torch = pytest.importorskip("torch")
    from trueup.models.differentiable import linear_layer

    layer = linear_layer(LINEAR.coef_, LINEAR.intercept_)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Dropout(), layer)


def found(*arguments, **options):
    return trueup.attack(*arguments, **options).checks["robustness"]


@pytest.mark.parametrize("kind", ["estimator", "network"])
def test_the_figures_are_those_of_the_closed_form(kind, monkeypatch):
    monkeypatch.setattr(arrays, "_CHUNK_CELLS", 64 * 60)
    model = LINEAR if kind == "estimator" else as_network()
    report = trueup.attack(model, DIGITS, NAMES, eps="32/255")
    result, exact = report.checks["robustness"], exactly_robust(32 / 255)
    metrics, rows = result.metrics, report.rows
    np.testing.assert_array_equal(rows["robust"], exact)
    assert metrics["clean_accuracy"] == exactly_robust(0).mean()
    assert 0.1 < metrics["robust_accuracy"] == exact.mean() < 0.9
    interval = binomtest(int(exact.sum()), 150).proportion_ci(method="wilson")
    assert metrics["robust_interval"] == pytest.approx(list(interval))
    for point, levels in zip(metrics["curve"], (8, 16, 24, 32), strict=True):
        assert point["accuracy"] == exactly_robust(levels / 255).mean()
    np.testing.assert_array_equal(rows["broken_at"] <= 0.07, ~exactly_robust(16 / 255))
    assert metrics["classes"]["8"]["robust_accuracy"] == exact[NAMES == 8].mean()
    assert list(metrics["corruptions"]) == ["noise", "blur", "jpeg", "contrast"]
    assert "at most" in result.summary
    assert "32/255" in result.summary
    assert report.to_html().count("data:image/png") == 36
    assert kind == "estimator" or model.training


def test_a_table_from_the_command_line(cli, pets):
    pets.to_csv("pets.csv", index=False)
    (model := trueup.fit("pets.csv", "kind")).save("model")
    options = "--label", "kind", "--eps", "20%", "--frozen", "Height", "--bounds", "weight=0:3000"
    assert cli("attack", "model", "pets.csv", *options, "--out", "out").exit_code == 0
    metrics = json.loads(Path("out/report.json").read_text())["checks"]["robustness"]["metrics"]
    rows, given = pd.read_csv("out/rows.csv"), pd.read_csv("pets.csv")
    assert metrics["clean_accuracy"] == np.mean(model.predict(pets) == pets["kind"])
    assert metrics["robust_accuracy"] == rows["robust"].mean() < metrics["curve"][-2]["accuracy"]

    changes = pd.DataFrame(map(json.loads, (broken := rows["adversarial"].dropna())), broken.index)
    assert set(changes) <= {"weight", "coat", "indoor"}
    assert (changes["weight"] - given["weight"]).abs().max() == pytest.approx(600)
    assert changes.drop(columns="weight").notna().sum(axis=1).max() == 1
    mistaken = model.predict(changes.combine_first(given.loc[broken.index]))
    assert (mistaken != given["kind"][broken.index]).all()
    assert mistaken.tolist() == rows["adversarial_prediction"].dropna().tolist()
    assert cli("attack", "model", "pets.csv", *options, "--fail-on", "warn").exit_code == 1


def test_texts_are_shown_as_text_beside_their_edits():
    texts, y = reviews(90)
    texts = [f"=<script>{text}" for text in texts]
    model = trueup.fit(texts, y, encoder="tfidf")
    report = trueup.attack(model, texts, y, eps=2)
    broken = report.rows.dropna(subset="adversarial")
    assert len(broken) > 10
    assert (model.predict(broken["adversarial"].tolist()) != broken["label"]).all()
    assert set(broken["broken_at"]) == {1, 2}
    assert "<script" not in report.to_html()
    assert "<mark>" in report.to_html()
    report.save("out")
    assert pd.read_csv("out/rows.csv")["adversarial"].dropna().str.startswith("'=").all()


def test_a_folder_of_uneven_and_broken_images():
    for row, (digit, name) in enumerate(zip(DIGITS[:60], NAMES, strict=False)):
        Path(f"digits/{name}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(digit.repeat(1 + row % 2, 0).repeat(1 + row % 2, 1)).save(
            f"digits/{name}/{row}.png"
        )
    Path("digits/0/torn.png").write_bytes(b"no image")
    report = trueup.attack(LINEAR, "digits", eps=0.05, size=8)
    metrics = report.checks["robustness"].metrics
    assert metrics["rows"] == 60
    assert metrics["clean_accuracy"] > 0.95
    assert report.rows.query("robust.isna()")["id"].tolist() == ["0/torn.png"]


def test_a_large_image_function_is_searched_without_gradients(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(arrays, "_WIDEST_TO_PROBE", 10)
    result = found(LINEAR, DIGITS, NAMES, eps=0.3, rows=20)
    assert result.metrics["robust_accuracy"] <= 0.1
    assert result.metrics["clean_accuracy"] > 0.9


def test_a_sample_is_said_to_be_one_and_repeats():
    first, again = (trueup.attack(LINEAR, DIGITS, NAMES, eps=0.1, rows=40) for _ in range(2))
    assert "40 rows drawn from 150" in first.checks["robustness"].summary
    assert first.rows["robust"].count() == 40
    assert first.to_html() == again.to_html()


def test_only_a_good_model_that_withstood_a_real_attack_passes():
    model = LogisticRegression().fit(X, Y)
    assert [found(model, X, Y, eps=eps).status for eps in (0.05, 1, 3)] == ["pass", "warn", "fail"]
    untouched = found(model, X, Y, eps=0)
    assert untouched.status == "warn"
    assert untouched.metrics["robust_accuracy"] == untouched.metrics["clean_accuracy"] == 1
    assert found(model, X[:9], Y[:9], eps=0.05).status == "warn"
    assert "commonest class" in found(DummyClassifier().fit(X, Y), X, Y, eps=1).actions[0]

    wrong = found(model, X, (Y + 1) % 3, eps=0.1)
    assert (wrong.status, wrong.metrics["robust_accuracy"]) == ("fail", 0)
    assert "wrong on all 120 rows" in wrong.summary


def test_a_small_class_that_falls_is_no_pass():
    x, y = np.repeat([[-5.0], [0.5]], [380, 20], axis=0), ["ham"] * 380 + ["spam"] * 20
    result = found(lambda x: x, x, y, eps=1)
    assert result.metrics["robust_accuracy"] == 0.95
    assert result.status == "warn"
    assert "'spam', where the attack overturned 100%" in result.actions[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--eps", "8"], "Did you mean 8/255?"),
        (["--eps", "big"], "such as 0.1 or 8/255"),
        (["--eps", "1/0"], "such as 0.1 or 8/255"),
        (["--eps", "nan"], "such as 0.1 or 8/255"),
        (["--eps", "0.1", "--norm", "l1"], "no norm named 'l1'"),
        (["--eps", "0.1", "--rows", "0"], "--rows must be 1 or more"),
        (["--eps", "0.1", "--frozen", "age"], "are for tables"),
        (["--eps", "0.1", "--bounds", "1"], "LOW:HIGH"),
        (["--eps", "0.1", "--bounds", "1:0"], "lower one first"),
        (["--eps", "0.1", "--classes", "a,b"], "names 2, but the model has 10"),
    ],
)
def test_bad_options_end_with_a_message_and_no_report(cli, options, message):
    skops.io.dump(LINEAR, "model.skops")
    np.savez("digits.npz", x=DIGITS, y=NAMES)
    result = cli("attack", "model.skops", "digits.npz", *options)
    assert result.exit_code == 2
    assert message in result.output
    assert not Path("trueup-report").exists()


def test_normalised_images_need_their_bounds():
    def model(x):
        return LINEAR.decision_function((x.reshape(len(x), -1) + 1) / 2)

    normalised = DIGITS / 127.5 - 1
    with pytest.raises(InputError, match=r"run from -1 to 0\.88.*normalised"):
        found(model, normalised, NAMES, eps=0.2)
    result = found(model, normalised, NAMES, eps=0.2, bounds=(-1, 1))
    assert result.metrics["robust_accuracy"] == exactly_robust(0.1).mean()


def test_nan_outputs_are_refused():
    network = as_network()
    network[2].weight.data[3, 5] = np.nan
    with pytest.raises(InputError, match="NaN"):
        found(network, DIGITS, NAMES, eps=0.1)


def test_a_table_in_which_nothing_can_change_is_no_all_clear():
    frame = pd.DataFrame({"a": [0, 1, 2, 3] * 10, "y": [0, 0, 1, 1] * 10})
    model = LogisticRegression().fit(frame[["a"]], frame["y"])
    with pytest.raises(InputError, match="No cell can change"):
        found(model, frame, "y", eps=0.1)
    assert (
        found(model, frame, "y", eps=0.1, kinds={"a": "category"}).metrics["robust_accuracy"] == 0
    )


def test_rows_of_one_class_or_of_all_different_ones_can_be_attacked():
    eights = found(LINEAR, DIGITS[NAMES == 8], NAMES[NAMES == 8], eps=0.1)
    assert eights.metrics["robust_accuracy"] == exactly_robust(0.1)[NAMES == 8].mean()
    assert found(lambda x: 9 * x - 1, np.eye(40), np.arange(40), eps=0.4).status == "pass"


def test_a_text_column_that_was_not_attacked_is_no_pass():
    texts, y = reviews(120)
    frame = pd.DataFrame({"text": texts, "size": X[:, 0], "y": y})
    model = trueup.fit(frame, "y")
    assert "'text' were not attacked" in found(model, frame, "y", eps=0.01).actions[0]
    assert found(model, frame, "y", eps=0.01, frozen="text").status == "pass"


def test_a_model_that_mild_noise_breaks_is_no_pass():
    def on_the_grid(x):
        return np.abs(x - x.round()).max(axis=1) < 0.01

    x = np.arange(200)[:, None] / 2 - 50
    result = found(on_the_grid, x, on_the_grid(x), eps=0.001)
    assert (result.status, result.metrics["robust_accuracy"]) == ("warn", 1)
    assert "under mild noise" in result.actions[-1]


def test_an_audit_makes_the_same_attack(cli, pets):
    pets.to_csv("pets.csv", index=False)
    trueup.fit("pets.csv", "kind").save("model")
    given = "pets.csv", "--label", "kind", "--eps", "0.1"
    assert cli("audit", *given, "--model", "model", "--out", "audit").exit_code == 0
    cli("attack", "model", *given, "--out", "attack")
    audit, attack = (json.loads(Path(f"{d}/report.json").read_text()) for d in ("audit", "attack"))
    assert audit["checks"]["robustness"] == attack["checks"]["robustness"]
    assert {"label_error", "robust"} <= set(pd.read_csv("audit/rows.csv"))

    assert "--model" in cli("audit", *given).output
    without = trueup.audit(pets, "kind", model="model", checks="robustness").checks["robustness"]
    assert (without.status, without.summary) == ("skipped", "Needs --eps or --new.")
    Path("model.pkl").write_bytes(b"anything")
    assert "--trust" in cli("audit", *given, "--model", "model.pkl").output


def test_an_attack_that_cannot_run_is_an_error(monkeypatch):
    model = trueup.fit(DIGITS, NAMES, encoder="pixels")
    monkeypatch.setattr(trueup.errors, "find_spec", lambda name: None)
    report = trueup.attack(model, DIGITS, NAMES, eps=0.1)
    assert report.exit_code() == 3
    assert "[deep]" in report.checks["robustness"].actions[0]


def test_tables_texts_and_embeddings_need_no_pytorch(pets):
    pets.to_csv("pets.csv", index=False)
    script = (
        "import sys, trueup, corpus, synthetic\n"
        "trueup.attack(trueup.fit('pets.csv', 'kind'), 'pets.csv', 'kind', eps=0.1, rows=30)\n"
        "x, y = synthetic.blobs(60); trueup.attack(trueup.fit(x, y), x, y, eps=1)\n"
        "x, y = corpus.reviews(60); trueup.attack(trueup.fit(x, y, encoder='tfidf'), x, y, eps=1)\n"
        "assert 'torch' not in sys.modules"
    )
    tests = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})\n"
    subprocess.run([sys.executable, "-c", tests + script], check=True)
