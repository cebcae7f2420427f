"""Zero-shot detection end to end, on tiny random encoders so that nothing is downloaded."""

import json
import string
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from chat_server import serving
from PIL import Image
from sklearn.metrics import roc_auc_score

import trueup
from trueup.ood.zero_shot import EOE, MCM, NegLabel, ZeroShot

TINY = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
VOCABULARY = {word: at for at, word in enumerate(WORDS)}
PIXELS = np.random.default_rng(0).integers(0, 256, (24, 16, 16, 3), np.uint8)


def texts(topics, rows, seed):
    """Texts that repeat their topic's letter among stray ones, and the topics."""
    random = np.random.default_rng(seed)
    labels = random.choice(list(topics), rows).tolist()
    return [" ".join([k] * 3 + [*random.choice(WORDS[5:], 4)]) for k in labels], labels


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    transformers.BertTokenizer(vocab=VOCABULARY).save_pretrained(folder)
    torch.manual_seed(0)
    network = transformers.BertModel(transformers.BertConfig(vocab_size=len(WORDS), **TINY))
    network.embeddings.word_embeddings.weight.data[5:] *= 20
    network.save_pretrained(folder)
    return str(folder)


def two_towers(family):
    names = ["input_ids"] + ["attention_mask"] * (family == "CLIP")
    tokenizer = transformers.BertTokenizer(vocab=VOCABULARY, model_input_names=names)
    processor = transformers.SiglipImageProcessorPil(size={"height": 16, "width": 16})
    text = {"vocab_size": len(WORDS), "max_position_embeddings": 12, "eos_token_id": 3}
    config = getattr(transformers, f"{family}Config")(
        text_config=TINY | text, vision_config=TINY | {"image_size": 16, "patch_size": 8}
    )
    torch.manual_seed(0)
    network = getattr(transformers, f"{family}Model")(config).eval()
    network.logit_scale.data.fill_(2.0)
    for part in tokenizer, processor, network:
        part.save_pretrained("towers")
    return tokenizer, processor, network


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_probabilities_are_the_models_own(family):
    tokenizer, processor, network = two_towers(family)
    inputs = tokenizer(["x a", "x b c d"], padding="max_length", max_length=12, return_tensors="pt")
    expected = network(**inputs, **processor(list(PIXELS), return_tensors="pt")).logits_per_image
    detector = ZeroShot(["A", "b_c d"], encoder="towers", prompt="x {}")
    assert detector.space.temperature == pytest.approx(np.exp(-2))
    np.testing.assert_allclose(
        detector.predict_proba(PIXELS), expected.softmax(1).detach(), atol=0.01
    )
    pictures = [Image.fromarray(pixels) for pixels in PIXELS]
    np.testing.assert_allclose(detector.scores(pictures), detector.scores(PIXELS))


@pytest.mark.parametrize("method", [MCM(), NegLabel(WORDS[5:], share=0.5), EOE(["x", "y", "A"])])
def test_each_method_tells_other_topics_at_the_stated_rate(bert, method):
    detector = ZeroShot(list("abc"), method, modality="text", encoder=bert)
    (known, labels), (foreign, _) = texts("abc", 400, 1), texts("xyz", 100, 2)
    assert not {"a", "b", "c"} & set(detector.rivals_)
    assert np.mean(detector.predict(known) == labels) > 0.95
    scores = detector.scores(known + foreign)
    assert roc_auc_score(np.arange(500) >= 400, scores) > 0.9
    detector.calibrate(texts("abc", 400, 3)[0])
    assert detector.flags(known, 0.1).mean() == pytest.approx(0.1, abs=0.05)
    assert detector.scores(foreign[:1])[0] == pytest.approx(scores[400], abs=1e-6)


def test_neglabel_mines_nouns_and_adjectives_apart(bert, tmp_path):
    for part, words in ("noun", "a a_d a_e f g"), ("adj", "a_a_a a_a_h f"):
        lines = [f"00000000 00 n 01 {word} 0 000 | x\n" for word in words.split()]
        (tmp_path / f"data.{part}").write_text("".join(lines))
    detector = ZeroShot(["a"], NegLabel(tmp_path, share=0.5), modality="text", encoder=bert)
    assert sorted(detector.rivals_) == ["a a h", "f", "g"]
    sampled = NegLabel(tmp_path, share=1, most_words=4)
    assert len(ZeroShot(["a"], sampled, modality="text", encoder=bert).rivals_) == 4


def test_labelled_known_rows_give_the_classes_the_alarm_and_the_sets(bert, cli):
    known, labels = texts("abc", 300, 1)
    pd.DataFrame({"body": known, "topic": labels}).to_csv("known.csv", index=False)
    new, truth = texts("abc", 200, 2)
    rows = [*new, *texts("xyz", 50, 3)[0], ""]
    pd.DataFrame({"key": range(1000, 1251), "body": rows}).to_csv("new.csv", index=False)
    options = f"--known known.csv --label topic --text body --id key --encoder {bert} --out out.csv"
    result = cli("zero-shot", "new.csv", *options.split())
    assert "No prediction for 1 empty or unreadable row" in result.output
    frame = pd.read_csv("out.csv")
    assert ",".join(frame) == "row,prediction,confidence,prediction_set,ood,ood_score,id"
    assert frame["ood"][:200].mean() < 0.1 < 0.7 < frame["ood"][200:].mean()
    sets = frame["prediction_set"][:200].map(json.loads)
    assert np.mean([label in chosen for label, chosen in zip(truth, sets, strict=True)]) > 0.85
    assert frame.loc[250, ["ood", "ood_score", "id"]].tolist() == [True, np.inf, 1250]


def test_without_known_rows_nothing_is_passed_or_flagged(cli):
    two_towers("CLIP")
    Path("photos").mkdir()
    for number, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(f"photos/{number:02}.png")
    result = cli("zero-shot", "photos", "--classes=a,b", "--encoder=towers", "--out=out.csv")
    assert "left empty" in result.output
    frame = pd.read_csv("out.csv")
    assert frame[["ood", "prediction_set"]].isna().all(axis=None)
    np.testing.assert_allclose(frame["ood_score"], ZeroShot("a,b", encoder="towers").scores(PIXELS))


def test_eoe_asks_an_endpoint_once_and_writes_its_key_nowhere(bert, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TRUEUP_API_KEY", key := "sk-made-up-for-this-test")
    pd.DataFrame({"body": texts("abx", 30, 0)[0]}).to_csv("new.csv", index=False)
    with serving(f"- x\n- {key}", "I am a teapot", "- y") as server:
        command = (
            f"zero-shot new.csv --text body --classes a,b --encoder {bert} --out out.csv --method "
            f"eoe --envision near --endpoint {server.url} --language-model tiny"
        )
        failed = cli(*command.split())
        assert failed.exit_code == 2
        assert not Path("out.csv").exists()
        outputs = [failed.output, *(cli(*command.split()).output for _ in range(2))]
    assert len(server.requests) == 3
    (file,) = tmp_path.glob("cache/proposals/*.json")
    assert all(str(file) in output and key not in output for output in outputs)
    assert not any(key.encode() in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


KNOWN, LABELS = texts("ab", 30, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"classes": None}, "Name the classes"),
        ({"classes": "a"}, "only one"),
        ({"classes": "lists/classes"}, "no file"),
        ({"classes": "classes.csv"}, "no file"),
        ({"prompt": "a photo"}, "needs {}"),
        ({"method": "mcm"}, "takes an object"),
        ({"method": NegLabel(["a"])}, "no word that is not a class"),
        ({"known": KNOWN[:18]}, "at least 19 known rows"),
        ({"known": KNOWN, "label": ["c", *LABELS[1:]]}, "'c' do not"),
        ({"known": PIXELS}, "DATA holds text, but --known holds images"),
        ({"data": np.ones((3, 2))}, "needs texts or images"),
        ({"data": ["", " "]}, "all are empty"),
        ({"data": PIXELS}, "not a model of the CLIP or SigLIP kind"),
    ],
)
def test_bad_input_is_named(bert, arguments, message):
    with pytest.raises(trueup.InputError, match=message):
        trueup.zero_shot(**{"data": KNOWN, "classes": "a,b", "encoder": bert} | arguments)


def test_an_uncalibrated_detector_refuses_to_flag(bert):
    with pytest.raises(trueup.InputError, match="known rows to calibrate on"):
        ZeroShot("a,b", modality="text", encoder=bert).flags(KNOWN)


def test_an_option_of_another_method_is_refused(cli):
    result = cli("zero-shot", "new.csv", "--classes=a,b", "--words=list.txt", "--out=out.csv")
    assert (result.exit_code, result.output) == (2, "Error: --words is for --method neglabel.\n")


@pytest.mark.slow
def test_the_default_model_knows_colours_from_noise():
    colours = [Image.new("RGB", (32, 32), name) for name in ("red", "blue")]
    detector = ZeroShot(["red", "green", "blue"], prompt="a plain {} square")
    assert detector.predict(colours).tolist() == ["red", "blue"]
    assert detector.scores(colours).max() < detector.scores(PIXELS[:2]).min()


@pytest.mark.parametrize(("folders", "has_sets"), [("ab", True), ("xy", False)])
def test_sub_folders_that_name_the_classes_give_the_sets(folders, has_sets):
    two_towers("CLIP")
    for number, pixels in enumerate(PIXELS):
        (folder := Path("known", folders[number % 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    frame = trueup.zero_shot(PIXELS, "a,b", known="known", encoder="towers")
    assert (frame["prediction_set"].notna() == has_sets).all()
