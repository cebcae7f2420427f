import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

import trueup
from trueup import InputError
from trueup.robustness import PGD
from trueup.training import train

ORDER = np.random.default_rng(0).permutation(1797)
X, Y = (part[ORDER] for part in load_digits(return_X_y=True))
IMAGES = (X * 255 / 16).astype(np.uint8).reshape(-1, 8, 8)
TRAINED, KNOWN, NEW = slice(600, None), slice(0, 400), slice(400, 500)


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    data = IMAGES[TRAINED, None] / 255, Y[TRAINED]
    train(net, data, epochs=15, learning_rate=0.01, device="cpu")
    return net


@pytest.fixture(scope="module")
def attacked(net):
    return PGD()(net, IMAGES[NEW] / np.float32(255), Y[NEW], eps=0.1).adversarial


def check(data, label, new, model, **options):
    report = trueup.audit(data, label, new=new, model=model, checks="robustness", **options)
    return report.checks["robustness"]


def test_an_attacked_batch_warns_and_the_finding_does_not_claim_an_attack(net, attacked):
    found = check(IMAGES[KNOWN], Y[KNOWN], attacked, net)
    assert found.status == "warn"
    assert found.metrics["new_batch"]["p_value"] < 0.01
    assert "ordinary shift" in found.summary


def test_a_natural_batch_passes_even_beside_data_sorted_by_class(net):
    order = np.argsort(Y[KNOWN], kind="stable")
    found = check(IMAGES[order], Y[order], IMAGES[NEW] / 255, net)
    assert (found.status, found.metrics["new_batch"]["differs"]) == ("pass", False)


def test_with_eps_both_findings_stand_and_the_worse_decides(net, attacked):
    gentle = check(IMAGES[KNOWN], Y[KNOWN], attacked, net, eps=0.001)
    harsh = check(IMAGES[KNOWN], Y[KNOWN], IMAGES[NEW], net, eps=0.3)
    assert (gentle.status, gentle.metrics["new_batch"]["differs"]) == ("warn", True)
    assert (harsh.status, harsh.metrics["new_batch"]["differs"]) == ("fail", False)
    assert gentle.metrics["robust_accuracy"] > 0.9 > 0.1 > harsh.metrics["robust_accuracy"]


def test_a_batch_too_small_or_too_repetitive_to_test_is_no_pass(net):
    small = check(IMAGES[KNOWN], Y[KNOWN], IMAGES[400:407], net)
    assert (small.status, small.metrics["new_batch"]["differs"]) == ("warn", None)
    assert "too small" in small.summary
    scenes = check(IMAGES[KNOWN], Y[KNOWN], IMAGES[400:404].repeat(25, axis=0), net)
    assert scenes.status == "warn"
    assert "Do not count on" in scenes.actions[-1]


def test_the_command_takes_a_flat_folder_with_a_broken_file(cli, attacked):
    np.savez("known.npz", x=IMAGES[KNOWN], y=Y[KNOWN])
    trueup.fit(IMAGES[TRAINED], Y[TRAINED], encoder="pixels").save("model")
    Path("new").mkdir()
    Path("new/broken.png").write_bytes(b"not an image")
    for row, image in enumerate(attacked):
        Image.fromarray((255 * image).astype(np.uint8)).save(f"new/{row}.png")
    options = "--new", "new", "--model", "model", "--checks", "robustness", "--fail-on", "warn"
    assert cli("audit", "known.npz", *options).exit_code == 1
    found = json.loads(Path("trueup-report/report.json").read_text())["checks"]["robustness"]
    assert (found["metrics"]["new_batch"]["rows"], found["status"]) == (100, "warn")
    assert "How the new batch was tested" in Path("trueup-report/report.html").read_text()
    assert len(pd.read_csv("trueup-report/rows.csv")) == 400


def test_a_table_is_read_by_column_name_and_its_labels_change_nothing(pets):
    pets = pets.sample(frac=1, random_state=0)
    model, known, new = trueup.fit(pets[:100], "kind"), pets[100:220], pets[220:]
    known.to_csv("known.csv", index=False)
    new.drop(columns="kind").iloc[:, ::-1].assign(extra=1).to_csv("new.csv", index=False)
    new.assign(kind="cat").to_csv("labelled.csv", index=False)
    found = check("known.csv", "kind", "new.csv", model)
    assert found.status == "pass"
    assert found.metrics == check("known.csv", "kind", "labelled.csv", model).metrics
    assert check(known, "kind", new.assign(weight=new["weight"] + 400), model).status == "warn"
    with pytest.raises(InputError, match=r"In --new.*height"):
        check(known, "kind", new.drop(columns="height"), model)


def test_a_model_without_column_names_gets_the_columns_in_the_order_of_the_data():
    frame = pd.DataFrame(X[:, 18:30]).add_prefix("pixel").assign(digit=Y)
    forest = RandomForestClassifier(10, random_state=0).fit(X[TRAINED, 18:30], Y[TRAINED])
    same, turned = (
        check(frame[KNOWN], "digit", new, forest) for new in (frame[NEW], frame[NEW].iloc[:, ::-1])
    )
    assert (same.status, same.metrics) == ("pass", turned.metrics)


def test_embeddings_and_texts():
    linear = LogisticRegression(max_iter=500).fit(X[TRAINED] / 16, Y[TRAINED])
    assert check(X[KNOWN] / 16, Y[KNOWN], X[NEW] / 16, linear).status == "pass"
    assert check(X[KNOWN] / 16, Y[KNOWN], X[NEW] / 20, linear).status == "warn"
    texts = [" ".join(f"spot{at}" for at in np.flatnonzero(row > 8)) for row in X]
    reader = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts[TRAINED], Y[TRAINED])
    assert check(texts[KNOWN], Y[KNOWN], texts[NEW], reader).status == "pass"
    typos = [text.replace("spot2", "sopt2") for text in texts[NEW]]
    assert check(texts[KNOWN], Y[KNOWN], typos, reader).status == "warn"


def test_images_of_another_size_are_resized_unless_the_data_are_floats(net):
    large = IMAGES[NEW].repeat(2, axis=1).repeat(2, axis=2)
    assert "resized" in check(IMAGES[KNOWN], Y[KNOWN], large, net).exhibits[0].lines[0][1]
    with pytest.raises(InputError, match=r"\(1, 16, 16\)"):
        check(IMAGES[KNOWN] / 255, Y[KNOWN], large, net)


def test_without_a_model_the_check_says_what_it_needs():
    found = check(X[KNOWN], Y[KNOWN], X[NEW], None)
    assert (found.status, found.summary) == ("skipped", "Needs --model.")


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        ("absent.npz", {}, "In --new.*absent.npz"),
        (X[NEW], {}, "In --new: DATA has images"),
        (IMAGES[:0], {}, "In --new.*no rows"),
        (IMAGES[NEW], {"embeddings": X[KNOWN]}, "--embeddings describes only"),
    ],
)
def test_new_data_that_does_not_fit_is_refused(net, new, options, message):
    with pytest.raises(InputError, match=message):
        check(IMAGES[KNOWN], Y[KNOWN], new, net, **options)
