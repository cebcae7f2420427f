"""Predicting on new data, and the model folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import trueup

SAVED = Path(__file__).parents[1] / "saved_models"


@pytest.fixture
def model(pets):
    return trueup.fit(pets, "kind")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_columns_are_found_by_name_and_a_row_is_judged_the_same_alone(model, pets):
    expected = model.predict_proba(pets)
    shuffled = (
        pets.iloc[:, ::-1].drop(columns="kind").rename(columns=str.upper).assign(extra="01/02/2024")
    )
    np.testing.assert_array_equal(model.predict_proba(shuffled), expected)
    for row in range(3):
        pets[row : row + 1].to_csv("one.csv", index=False)
        np.testing.assert_allclose(model.predict_proba("one.csv")[0], expected[row], rtol=1e-4)


def test_new_categories_and_missing_values_work_and_a_missing_column_is_named(model, pets):
    odd = pets[15:].assign(coat="bald", height=np.nan, seen=None)
    assert np.mean(model.predict(odd) == odd["kind"]) > 0.85
    with pytest.raises(trueup.InputError, match="no column named 'weight'"):
        model.predict(pets.drop(columns="weight"))
    with pytest.raises(trueup.InputError, match="trained on table"):
        model.predict([[1.0, 2.0]])


def test_images_and_texts_survive_saving():
    digits = load_digits(n_class=3)
    images = (digits.images * 15).astype(np.uint8)
    trueup.fit(images[3:], digits.target[3:], encoder="pixels").save("images")
    Path("new").mkdir()
    for row in range(3):
        Image.fromarray(images[row]).save(f"new/{row}.png")
    Path("new/3.png").write_text("broken")
    assessed = trueup.load("images").assess("new")
    assert assessed["prediction"].fillna(-1).tolist() == [0, 1, 2, -1]
    assert assessed["ood"].iloc[3]

    frame = pd.DataFrame(
        {
            "t": [f"{w} number {n * 7919}" for n in range(40) for w in ("goal", "bank")],
            "y": [1, 2] * 40,
        }
    )
    trueup.fit(frame, "y", text="t", encoder="tfidf").save("texts")
    for new in (["the bank", "a goal"], pd.DataFrame({"t": ["the bank", "a goal"]})):
        assert trueup.load("texts").predict(new).tolist() == [2, 1]


@pytest.mark.parametrize(
    "folder", sorted(SAVED.glob("*/*/model.json")), ids=lambda path: path.parent.name
)
def test_folders_of_every_format_version_give_their_recorded_answers(folder):
    recorded = json.loads(folder.parent.with_suffix(".json").read_text())
    new = (
        pd.DataFrame(recorded["rows"])
        if isinstance(recorded["rows"], dict)
        else np.array(recorded["rows"])
    )
    model = trueup.load(folder.parent)
    np.testing.assert_allclose(model.predict_proba(new), recorded["probabilities"], atol=1e-4)
    np.testing.assert_allclose(model.assess(new)["ood_score"], recorded["ood_scores"], rtol=1e-3)


def test_the_commands_give_what_the_library_gives(cli, model, pets):
    pets.to_csv("pets.csv", index=False)
    result = cli("fit", "pets.csv", "--label", "kind", "--out", "model")
    assert (result.exit_code, model.verification.verdict in result.output) == (0, True)
    for _ in range(2):
        assert cli("predict", "model", "pets.csv", "--out", "out.csv").exit_code == 0
    written = pd.read_csv("out.csv", converters={"prediction_set": json.loads})
    pd.testing.assert_frame_equal(written, model.assess(pets), check_dtype=False, atol=1e-5)
    assert "left alone" in cli("predict", "model", "pets.csv", "--out", "pets.csv").output
    assert "co-teaching" in cli("methods").output


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("arrays.safetensors", lambda content: content[:-9], "damaged: arrays.safetensors"),
        ("model.json", lambda content: content[:200], "damaged"),
        ("model.json", lambda content: content.replace(b'"dog"', b'"fox"'), "damaged: model.json"),
        (
            "model.json",
            lambda content: content.replace(b'version": 3', b'version": 9'),
            "newer trueup",
        ),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(model, name, change, cause):
    model.save("model")
    Path("model", name).write_bytes(change(Path("model", name).read_bytes()))
    with pytest.raises(trueup.InputError, match=cause):
        trueup.load("model")


def test_a_failed_fit_or_save_leaves_the_earlier_model_whole(cli, model, pets, monkeypatch):
    model.save("model")
    before = contents("model")
    pets.assign(kind="cat").to_csv("one.csv")
    assert cli("fit", "one.csv", "--label", "kind", "--out", "model").exit_code == 2

    rename = Path.rename

    def fail_to_swap_in(path, target):
        if path.name == "new":
            raise OSError(28, "No space left on device")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", fail_to_swap_in)
    with pytest.raises(trueup.InputError, match="No space"):
        trueup.fit(pets[:200], "kind").save("model")
    assert contents("model") == before


@pytest.mark.parametrize("name", ["notes.txt", "model_card.md"])
def test_the_users_files_in_a_model_folder_are_never_replaced(model, name):
    model.save("model")
    shutil.copytree("model", "copy")
    model.save("copy")
    Path("model", name).write_text("mine")
    with pytest.raises(trueup.InputError, match=name):
        model.save("model")
    assert Path("model", name).read_text() == "mine"


def test_the_card_shows_the_users_text_as_text(pets):
    trueup.fit(pets.replace({"cat": "<b>![x](y)"}), "kind").save("model")
    assert r"\<b\>\!\[x\](y)" in Path("model/model_card.md").read_text()


def test_new_files_are_read_as_the_training_file_was(pets):
    pets.to_csv("pets.csv", sep=";", decimal=",", date_format="%d/%m/%Y", index=False)
    model = trueup.fit("pets.csv", "kind")
    Path("new.csv").write_text('weight,height,coat,indoor,seen\n1500,"36,125",long,1,02/11/2021\n')
    row = {"weight": 1500, "height": 36.125, "coat": "long", "indoor": True, "seen": "2021-11-02"}
    pd.testing.assert_frame_equal(model.assess("new.csv"), model.assess(pd.DataFrame([row])))


def test_named_embeddings_bind_by_name_and_an_empty_one_gets_no_prediction():
    x, y = load_digits(n_class=3, return_X_y=True)
    frame = pd.DataFrame(x).add_prefix("e")
    model = trueup.fit(None, y, embeddings=frame)
    np.testing.assert_allclose(model.predict_proba(frame.iloc[:, ::-1]), model.predict_proba(x))
    x[0] = np.nan
    assert model.assess(x[:2])["prediction"].isna().tolist() == [True, False]
