"""Hub encoders, on tiny networks with random weights so that nothing is downloaded."""

import string
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import trueup
from trueup.data import read_dataset
from trueup.data.images import Images
from trueup.models.encoders import embed_images, embed_texts
from trueup.workflows.evidence import Evidence
from trueup.workflows.fitting.learners import LinearLearner, Task
from trueup.workflows.fitting.remedies import make_candidate

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from trueup.models.hub import HubEncoder  # noqa: E402

TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
TEXTS = [" ".join(np.random.default_rng(n).choice(list("abcdefgh"), 8 + n % 9)) for n in range(100)]


@pytest.fixture
def bert(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    transformers.BertTokenizer(vocab={word: at for at, word in enumerate(words)}).save_pretrained(
        "bert"
    )
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **TINY)).save_pretrained(
        "bert"
    )
    return str(tmp_path / "bert")


@pytest.fixture
def batches(monkeypatch):
    """The size of every batch that reaches a network."""
    sizes, embed = [], HubEncoder.embed
    monkeypatch.setattr(
        HubEncoder, "embed", lambda self, items: sizes.append(len(items)) or embed(self, items)
    )
    return sizes


def test_text_vectors_are_the_mean_token_state_whatever_the_padding(bert):
    tokens = transformers.AutoTokenizer.from_pretrained(bert)(TEXTS[0], return_tensors="pt")
    expected = (
        transformers.AutoModel.from_pretrained(bert)(**tokens).last_hidden_state[0].mean(dim=0)
    )
    expected = (expected / expected.norm()).detach().numpy()
    np.testing.assert_allclose(embed_texts(TEXTS, bert)[0], expected, atol=0.01)


@pytest.mark.parametrize("family", ["Dinov2", "ViT"])
def test_image_vectors_are_the_class_token(family):
    config = getattr(transformers, f"{family}Config")(image_size=168, patch_size=28, **TINY)
    network = getattr(transformers, f"{family}Model")(config).eval()
    network.save_pretrained("net")
    transformers.ViTImageProcessorPil(size={"height": 168, "width": 168}).save_pretrained("net")
    pixels = np.random.default_rng(0).integers(0, 256, (168, 168, 3), np.uint8)
    expected = network(
        torch.tensor(pixels / 127.5 - 1).permute(2, 0, 1)[None].float()
    ).last_hidden_state[0, 0]
    ours = embed_images(Images([Image.fromarray(pixels)]), [0], "net")[0]
    np.testing.assert_allclose(ours, (expected / expected.norm()).detach().numpy(), atol=0.02)


def test_the_cache_is_keyed_by_content_and_by_model(bert, batches):
    first = embed_texts(TEXTS, bert)
    again = embed_texts([*TEXTS[::-1], "z z", "z z"], bert)
    np.testing.assert_array_equal(again[:100], first[::-1])
    assert sum(batches) == 101

    transformers.BertModel(transformers.AutoConfig.from_pretrained(bert)).save_pretrained(bert)
    assert not np.allclose(embed_texts(TEXTS, bert), first, atol=0.05)


def test_an_interrupted_run_resumes_to_the_same_vectors(bert, batches, monkeypatch):
    with monkeypatch.context() as patch:
        embed = HubEncoder.embed

        def interrupt(self, items):
            if len(batches) == 2:
                raise KeyboardInterrupt
            return embed(self, items)

        patch.setattr(HubEncoder, "embed", interrupt)
        with pytest.raises(KeyboardInterrupt):
            embed_texts(TEXTS, bert)
    resumed = embed_texts(TEXTS, bert)
    assert batches == [32, 32, 32, 4]
    monkeypatch.setenv("TRUEUP_CACHE", "elsewhere")
    np.testing.assert_array_equal(resumed, embed_texts(TEXTS, bert))


def test_an_encoder_of_the_wrong_kind_is_named(bert):
    with pytest.raises(trueup.InputError, match="as an encoder of images"):
        trueup.audit(np.zeros((20, 8, 8), np.uint8), [0, 1] * 10, encoder=bert)


def test_without_the_extra_the_checks_say_how_to_install_it(monkeypatch):
    monkeypatch.setattr(trueup.errors, "find_spec", lambda name: None)
    report = trueup.audit(TEXTS, [0, 1] * 50)
    assert report.checks["labels"].status == "error"
    assert report.checks["balance"].status == "pass"
    assert "pip install '.[deep]'" in repr(report).replace("\n", " ")
    assert report.exit_code() == 3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_is_used_when_there_is_one(bert):
    torch.cuda.reset_peak_memory_stats()
    embed_texts(TEXTS, bert)
    assert torch.cuda.max_memory_allocated() > 0


@pytest.mark.slow
def test_the_default_text_encoder_finds_a_wrong_topic():
    frames = [
        "I would like {}",
        "Tell me about {}",
        "Where can I get {}?",
        "What does {} cost today?",
    ]
    topics = {
        "food": [
            "pizza",
            "sushi",
            "noodle soup",
            "a burger",
            "fresh bread",
            "apple pie",
            "a salad",
            "curry",
        ],
        "travel": [
            "a flight",
            "a hotel room",
            "a train ticket",
            "a visa",
            "a cruise",
            "a rental car",
            "a taxi",
        ],
    }
    rows = [
        (frame.format(thing), topic)
        for topic in topics
        for thing in topics[topic]
        for frame in frames
    ]
    texts, labels = map(list, zip(*rows, ("Is the lasagne any good?", "travel"), strict=True))
    assert trueup.audit(texts, labels).rows["label_error_score"].argmax() == len(rows)


def test_a_fine_tuned_encoder_is_tried_saved_and_loaded(bert):
    random = np.random.default_rng(0)
    labels = random.integers(2, size=200)
    texts = [" ".join(random.choice(list("abcdefg" if k else "efghijk"), 12)) for k in labels]
    model = trueup.fit(texts, labels, encoder=bert, fine_tune=True, method="small-loss", epochs=2)
    scores = {trial.name: trial.score for trial in model.verification.trials}
    assert list(scores) == ["plain", "small-loss", "fine-tune", "fine-tune+small-loss"]
    assert min(scores.values()) > 0.85

    evidence = Evidence(read_dataset(texts, labels), encoder=bert)
    task = Task(evidence.features, np.arange(200) < 40, 2, 0)
    tuned = make_candidate((), task, LinearLearner, fine_tune=True).learner.fit(
        np.arange(200), np.eye(2, dtype="f4")[labels]
    )
    model = replace(model, classifier=tuned)
    model.save("model")
    np.testing.assert_allclose(
        trueup.load("model").predict_proba(texts), model.predict_proba(texts), rtol=1e-4
    )
    assert np.mean(model.predict(texts) == labels) > 0.9
