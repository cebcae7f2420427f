"""Every kind of MODEL opens, binds to the data, and answers as it would by itself."""

import pickle
import string
import sys
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from corpus import reviews
from lightgbm import LGBMClassifier
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from synthetic import blobs

import trueup
from trueup import InputError
from trueup.data import read_dataset
from trueup.models.linear import Dense
from trueup.numerics.likelihood import softmax
from trueup.workflows.fitting.classifiers import Blend, ConvNet, FineTuned
from trueup.workflows.subject import bind, open_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TINY = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
X, Y = blobs(90)
NOISE = gaussian_filter(np.random.default_rng(0).random((40, 20, 26, 3)), (0, 2, 2, 0))
PHOTOS = (255 * (NOISE - NOISE.min()) / np.ptp(NOISE)).astype(np.uint8)
BRIGHT = PHOTOS[:, :9].mean(axis=(1, 2, 3)).argsort().argsort() // 20


def probabilities(model, data, label=None, **options):
    subject = bind(open_model(model, trust=True), read_dataset(data, label), **options)
    batch = subject.inputs(np.arange(len(subject.truth)))
    found = softmax(subject.predictor.scores(batch))
    if (network := subject.predictor.network) is not None:
        inputs = torch.tensor(batch).float().requires_grad_()
        logits = network(inputs)
        assert torch.autograd.grad(logits[:, 1].sum(), inputs)[0].any()
        np.testing.assert_allclose(logits.softmax(1).detach(), found, atol=1e-4)
    return found


def answers(model, data, label=None, **options):
    return trueup.attack(model, data, label, eps=0, **options).rows["prediction"].tolist()


@pytest.fixture
def folder(monkeypatch):
    """Forgets the modules that a test writes."""
    yield Path()
    sys.modules.pop("zoo", None)


@pytest.mark.parametrize("kind", ["table", "text", "embeddings", "pixels"])
def test_a_fitted_model_answers_as_it_does_itself(kind, pets):
    data, label, encoder = {
        "table": (pets, "kind", None),
        "text": (*reviews(90), "tfidf"),
        "embeddings": (X * 50 + 7, Y, None),
        "pixels": (PHOTOS, BRIGHT, "pixels"),
    }[kind]
    model = trueup.fit(data, label, encoder=encoder)
    model.save("model")
    expected = model.predict_proba(data)
    if kind == "table":
        pets.iloc[:, ::-1].rename(columns=str.upper).assign(extra=1).to_csv(
            data := "new.csv", index=False
        )
    found = probabilities("model", data, label)
    np.testing.assert_allclose(found, expected, atol=0.03 if kind == "pixels" else 1e-4)


def test_a_head_with_a_hidden_layer_has_gradients():
    random = np.random.default_rng(0)
    weights = [random.normal(size=shape).astype("f4") for shape in ((10, 8), (8, 3))]
    model = replace(trueup.fit(X * 9, Y), classifier=Dense(weights, [np.ones(8), np.zeros(3)]))
    np.testing.assert_allclose(
        probabilities(model, X * 9, Y), model.predict_proba(X * 9), atol=1e-4
    )


def test_gradients_pass_through_a_head_of_any_kind():
    model = trueup.fit(PHOTOS, BRIGHT, encoder="pixels")
    blend = Blend([model.classifier] * 2, np.array([0.3, 0.7]), np.zeros(2))
    gradients = []
    for candidate in (model, replace(model, classifier=blend)):
        subject = bind(candidate, read_dataset(PHOTOS, BRIGHT))
        inputs = torch.tensor(subject.inputs(np.arange(3))).requires_grad_()
        gradients += torch.autograd.grad(subject.predictor.network(inputs)[:, 0].sum(), inputs)
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-2)


def test_a_small_network_is_attacked_as_it_predicts():
    from trueup.models.plain_networks import strided_cnn

    weights = {
        name: tensor.numpy() for name, tensor in strided_cnn((3, 24, 24), 2).state_dict().items()
    }
    model = replace(
        trueup.fit(PHOTOS, BRIGHT, encoder="pixels"),
        classifier=ConvNet([3, 24, 24], weights),
        offsets=np.array([0.2, 0.0]),
        sharpness=3.0,
    )
    expected = model.predict_proba(PHOTOS)
    np.testing.assert_allclose(probabilities(model, PHOTOS, BRIGHT), expected, atol=1e-5)


def save_image_network(family, head):
    torch.manual_seed(0)
    if family == "ResNet":
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
        processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32})
    else:
        config = getattr(transformers, f"{family}Config")(image_size=28, patch_size=14, **TINY)
        processor = (
            transformers.ViTImageProcessorPil(size={"height": 28, "width": 28})
            if family == "ViT"
            else transformers.BitImageProcessorPil(size={"shortest_edge": 33}, crop_size=28)
        )
    config.id2label, config.initializer_range = {0: "tabby, tabby cat", 1: "beagle"}, 0.2
    network = getattr(transformers, family + head)(config).eval()
    network.save_pretrained("net")
    processor.save_pretrained("net")
    return network, processor


@pytest.mark.parametrize("family", ["ViT", "Dinov2", "ResNet"])
def test_a_hub_image_classifier_keeps_its_preprocessing_and_names(family):
    network, processor = save_image_network(family, "ForImageClassification")
    inputs = processor([Image.fromarray(photo) for photo in PHOTOS], return_tensors="pt")
    pixels = torch.tensor(PHOTOS / 255).permute(0, 3, 1, 2).float()
    np.testing.assert_allclose(
        open_model("net").preprocessing()(pixels), inputs.pixel_values, atol=0.03
    )
    expected = network(**inputs).logits.softmax(1).detach()
    labels = ["Beagle", "tabby"] * 20
    np.testing.assert_allclose(probabilities("net", PHOTOS, labels), expected, atol=0.01)
    assert bind(open_model("net"), read_dataset(PHOTOS, labels)).truth[:2].tolist() == [1, 0]


@pytest.mark.parametrize("fine_tuned", [False, True])
def test_gradients_pass_through_an_image_encoder_and_its_head(fine_tuned, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # no bfloat16 in the reference
    network, _ = save_image_network("ViT", "Model")
    labels = BRIGHT
    model = trueup.fit(PHOTOS, labels, encoder="net")
    if fine_tuned:
        weights = {f"encoder.network.{k}": v.numpy() for k, v in network.state_dict().items()}
        weights |= {"head.weight": np.eye(2, 16, dtype="f4") / 9, "head.bias": np.zeros(2, "f4")}
        model = replace(model, classifier=FineTuned("net", "images", weights), sharpness=1.0)
    np.testing.assert_allclose(
        probabilities(model, PHOTOS, labels), model.predict_proba(PHOTOS), atol=0.03
    )


def test_hub_text_models(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    words += [f"##{letter}" for letter in string.ascii_lowercase]
    tokenizer = transformers.BertTokenizer(vocab={word: at for at, word in enumerate(words)})
    config = transformers.BertConfig(vocab_size=len(words), initializer_range=0.3, **TINY)
    torch.manual_seed(0)
    network = transformers.BertForSequenceClassification(config).eval()
    for name, part in {"classifier": network, "encoder": network.bert}.items():
        part.save_pretrained(name)
        tokenizer.save_pretrained(name)
    texts, y = reviews(70)
    expected = network(**tokenizer(texts, padding=True, return_tensors="pt")).logits.softmax(1)
    np.testing.assert_allclose(probabilities("classifier", texts, y), expected.detach(), atol=1e-4)

    with pytest.raises(InputError, match=r"not a classifier.*trueup fit"):
        open_model("encoder")
    model = trueup.fit(texts, y, encoder="encoder")
    np.testing.assert_allclose(
        probabilities(model, texts, y), model.predict_proba(texts), atol=1e-3
    )


@pytest.mark.parametrize("estimator", ["forest", "histogram", "lightgbm"])
def test_a_skops_file_gets_its_columns_by_name_and_type(estimator, pets):
    pets = pets.drop(columns="seen").rename(columns={"weight": "weight in g"})
    x, y = pets.drop(columns="kind"), pets["kind"]
    if estimator == "forest":
        columns = make_column_transformer(
            (OneHotEncoder(), ["coat", "indoor"]), remainder="passthrough"
        )
        model = make_pipeline(columns, RandomForestClassifier(5))
    else:
        x = x.astype({"coat": "category"})
        model = HistGradientBoostingClassifier(max_iter=5)
        if estimator == "lightgbm":
            model = LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)
    skops.io.dump(model.fit(x, y), "model.skops")
    pets.iloc[:, ::-1].assign(extra=1).to_csv("new.csv", index=False)
    assert answers("model.skops", "new.csv", "kind") == model.predict(x).tolist()
    with pytest.raises(InputError, match="needs the columns 'coat'"):
        answers("model.skops", pets.drop(columns="coat"), "kind")


def test_a_text_pipeline_finds_the_texts_among_other_columns():
    texts, y = reviews(60)
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, y)
    frame = pd.DataFrame({"body": texts, "stars": y % 3, "y": y})
    assert answers(model, frame, "y") == model.predict(texts).tolist()


class Marker:
    def __reduce__(self):
        return Path("ran").touch, ()


@pytest.mark.parametrize("name", ["m.pkl", "m.joblib", "m.pt", "m.pt2", "m.bin", "m.skops"])
def test_nothing_runs_without_trust(name, cli):
    Path(name).write_bytes(pickle.dumps(Marker()))
    np.savez("data.npz", x=X, y=Y)
    result = cli("attack", name, "data.npz", "--eps", 0.1)
    assert result.exit_code == 2
    assert "--trust" in result.output or name == "m.skops"
    assert not Path("ran").exists()


def test_a_skops_file_with_strange_parts_needs_trust():
    model = make_pipeline(FunctionTransformer(softmax), LogisticRegression()).fit(X, Y)
    skops.io.dump(model, "model.skops")
    with pytest.raises(InputError, match=r"softmax.*--trust"):
        open_model("model.skops")
    assert answers("model.skops", X, Y, trust=True) == model.predict(X).tolist()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_trusted_files_open():
    model = LogisticRegression().fit(X, Y)
    joblib.dump(model, "model.joblib", compress=3)
    Path("model.pkl").write_bytes(pickle.dumps(model))
    for name in ("model.joblib", "model.pkl"):
        assert answers(name, X, Y, trust=True) == model.predict(X).tolist()

    torch.manual_seed(0)
    network, x = torch.nn.Linear(10, 3), torch.tensor(X).float()
    torch.save(network, "whole.pt")
    torch.jit.script(network).save("script.pt")
    torch.export.save(torch.export.export(network, (x[:7],)), "fixed.pt2")
    any_rows = [{0: torch.export.Dim("rows")}]
    torch.export.save(torch.export.export(network, (x,), dynamic_shapes=any_rows), "any.pt2")
    for name in ("whole.pt", "script.pt", "fixed.pt2", "any.pt2"):
        np.testing.assert_allclose(
            probabilities(name, X, Y), network(x).softmax(1).detach(), atol=1e-5
        )
    robust = {
        tuple(trueup.attack(name, X, network(x).argmax(1), eps=0.2, trust=True).rows["robust"])
        for name in ("whole.pt", "script.pt", "fixed.pt2", "any.pt2")
    }
    assert len(robust) == 1
    assert 0 < sum(robust.pop()) < len(X)
    torch.save(network.state_dict(), "weights.pt")
    with pytest.raises(InputError, match="weights but not the network"):
        open_model("weights.pt", trust=True)


ZOO = """
import numpy as np, torch
W = np.eye(10, 3)
def scores(x): return x @ W
def in_torch(x): return x @ torch.tensor(W).float()
def build(): return scores
def broken(): raise KeyError("weights")
class Net(torch.nn.Module):
    def forward(self, x): return {"logits": in_torch(x)}
net = Net()
class Wrapper:
    def predict_proba(self, x): return torch.tensor(scores(x)).softmax(1).numpy()
"""


@pytest.mark.parametrize(
    "name", ["zoo:scores", "zoo:in_torch", "zoo.py:build", "zoo:Net", "zoo:net", "zoo:Wrapper"]
)
def test_a_factory_or_what_it_would_return(name, folder):
    (folder / "zoo.py").write_text(ZOO)
    np.testing.assert_allclose(probabilities(name, X, Y), softmax(X[:, :3]), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("zoo:biuld", "Did you mean 'build'"),
        ("zoo:broken", "KeyError: 'weights'"),
        ("zoo:W", "ndarray is not a model"),
        ("nowhere:build", "No module named 'nowhere'"),
        ("zoo.py", "zoo.py:build"),
        ("models/best.pkl", "no file or folder"),
        ("modle", "no file or folder"),
        (".", "neither a model.json nor"),
    ],
)
def test_a_model_that_cannot_be_opened_is_explained(name, message, folder):
    (folder / "zoo.py").write_text(ZOO)
    with pytest.raises(InputError, match=message):
        answers(name, X, Y)


def test_outputs_bind_to_classes_by_name_or_are_refused():
    names = np.array(["cat", "dog", "ant"])
    scores = LogisticRegression().fit(X, Y).decision_function
    with pytest.raises(InputError, match="they fit 'cat', 'dog', 'ant'"):
        answers(scores, X, names[Y])
    assert answers(scores, X, names[Y], classes="Cat,dog,ant") == names[Y].tolist()
    model = LogisticRegression().fit(X, names[Y])
    assert answers(model, X[Y > 0], np.char.upper(names[Y[Y > 0]]))[0].isupper()
    with pytest.raises(InputError, match="do not fit the data's 3 classes"):
        answers(model, X, np.array(["a", "b", "c"])[Y])
    with pytest.raises(InputError, match="'3', which the model lacks"):
        answers(LogisticRegression().fit(X, Y), X, Y + 1)
    with pytest.raises(InputError, match="expecting 10 features"):
        answers(model, X[:, :4], names[Y])

    report = trueup.attack(model, X, ["emu", *names[Y[1:]]], eps=0)
    assert report.checks["robustness"].metrics["rows"] == 89
    assert "no output for 'emu'" in report.checks["robustness"].metrics["notes"][0]


def test_images_reach_a_model_in_the_layout_that_it_learnt():
    x, y = load_digits(return_X_y=True)
    x, y = (x[:300] * 15).astype(np.uint8), y[:300]
    for scale in (255, 1):
        forest = RandomForestClassifier(10, random_state=0).fit(x / scale, y)
        assert np.mean(answers(forest, x.reshape(-1, 8, 8), y) == y) > 0.98


def test_float_images_are_not_rounded_and_one_output_is_two_classes():
    x = np.random.default_rng(0).random((30, 1, 2, 8), np.float32) / 2
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 1), torch.nn.Sigmoid())
    subject = bind(network, read_dataset(x, [0, 1] * 15))
    np.testing.assert_array_equal(subject.inputs(np.arange(30)), x)
    expected = network(torch.tensor(x)).detach()[:, 0]
    np.testing.assert_allclose(softmax(subject.predictor.scores(x))[:, 1], expected, atol=1e-6)
