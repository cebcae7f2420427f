"""Training methods and watermarks beside the scores that they build on.

    python benchmarks/ood_training.py FOLDER [cifar|mnist|pooled|features]...

FOLDER keeps the base networks. No class of the training outliers is among the test outliers.
"""

from __future__ import annotations

import io
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from attack_networks import convolution, rows
from common import data_path, header, line, text_features
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

from trueup.models.networks import mlp, small_cnn
from trueup.ood import separation
from trueup.ood.methods import VOS, DivOE, EnergyExposure, OutlierExposure
from trueup.ood.watermark import watermark
from trueup.training import train

SEEDS = 3
SCORES = {
    "softmax": lambda logits: -logits.log_softmax(dim=1).amax(dim=1),
    "energy": lambda logits: -logits.logsumexp(dim=1),
}


def recipes(outliers, bounds):
    """(name, methods, the scores to read it by)."""
    return [
        ("Plain", [], ["softmax", "energy"]),
        ("Outlier exposure", [OutlierExposure(outliers)], ["softmax"]),
        ("DivOE", [DivOE(outliers, bounds=bounds)], ["softmax"]),
        ("Energy exposure", [EnergyExposure(outliers)], ["energy"]),
        ("VOS", [VOS()], ["energy"]),
    ]


def pictures(name):
    frame = pd.read_parquet(data_path(f"cifar10_ood/{name}.parquet"))
    x = np.stack([Image.open(io.BytesIO(image)) for image in frame["image"]])
    return torch.tensor(x).permute(0, 3, 1, 2) / 255, pd.factorize(frame["class_name"])[0]


def cifar():
    """(training rows, test rows, training outliers, test outliers by name)."""
    x, kinds = pictures("cifar100")
    foreign = {"Other CIFAR-100 classes": x[kinds % 2 == 1], "Textures": pictures("textures")[0]}
    test = tuple(part[:4000] for part in rows("cifar"))
    return rows("cifar", "train"), test, x[kinds % 2 == 0], foreign


def mnist():
    (x, y), (test_x, test_y) = rows("mnist", "train"), rows("mnist")
    textures = pictures("textures")[0].mean(dim=1, keepdim=True)[..., 2:30, 2:30]
    foreign = {"Digits 7 to 9": test_x[test_y >= 7], "Textures": textures}
    known = x[y < 5][:10_000], y[y < 5][:10_000]
    return known, (test_x[test_y < 5], test_y[test_y < 5]), x[(y == 5) | (y == 6)][:2500], foreign


@torch.no_grad()
def measure(network, test, foreign, scores):
    """For each score: accuracy, then AUROC and FPR95 on each set of outliers."""
    known, *others = (
        torch.cat([network.eval()(part) for part in x.split(128)]).double()
        for x in (test[0], *foreign.values())
    )
    for score in scores:
        found = [separation(*(SCORES[score](z).numpy() for z in (known, o))) for o in others]
        accuracy = (known.argmax(dim=1) == test[1]).double().mean().item()
        yield score, [accuracy, *(figure for s in found for figure in (s.auroc, s.fpr95))]


def pooled_cnn(channels, classes):
    """Five convolutions, averaged over the whole image as in the papers' networks."""
    shapes = (channels, 24, 2), (24, 32, 1), (32, 64, 2), (64, 64, 1), (64, 96, 2)
    body = [layer for shape in shapes for layer in (convolution(*shape), nn.ReLU())]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(96, classes))


def base_network(path, known, epochs, layers=small_cnn):
    torch.manual_seed(0)
    network = layers(known[0].shape[1], int(known[1].max()) + 1)
    network.to(memory_format=torch.channels_last)
    if not path.exists():
        train(network, known, epochs=epochs, learning_rate=3e-3, precision="bf16-mixed")
        save_file({name: t.contiguous() for name, t in network.state_dict().items()}, path)
    network.load_state_dict(load_file(path))
    return network


def noise_like(x):
    random = torch.Generator().manual_seed(0)
    return (x.mean() + x.std() * torch.randn(x.shape, generator=random)).clamp(0, 1)


def watermarks(base, known, test, foreign):
    results = {}
    for form in SCORES:
        results["Base network", form] = [dict(measure(base, test, foreign, [form]))[form]]
        for seed in range(SEEDS):
            marked = watermark(base, *(t[:4000] for t in known), form=form, epochs=4, seed=seed)
            for score, figures in measure(marked, test, foreign, [form]):
                results.setdefault(("Watermark", score), []).append(figures)
    return results


def show(title, foreign, results):
    header(title, "Score", "Accuracy", *foreign)
    for key, runs in results.items():
        (accuracy, *means), spreads = 100 * np.mean(runs, axis=0), 50 * np.ptp(runs, axis=0)
        cells = zip(means[::2], spreads[1::2], means[1::2], strict=True)
        line(*key, f"{accuracy:.1f}", *("{:.1f} ± {:.1f} / {:.1f}".format(*c) for c in cells))


def image_table(folder, task, epochs):
    """Each method goes on from the base network for 2 epochs of 10,000 rows."""
    known, test, outliers, foreign = task()
    foreign["Noise"] = noise_like(known[0][:1000])
    base, results = base_network(folder / f"{task.__name__}.safetensors", known, epochs), {}
    for seed in range(SEEDS):
        chosen = np.random.default_rng(seed).permutation(len(known[1]))[:10_000]
        part = tuple(tensor[chosen] for tensor in known)
        for name, methods, scores in recipes(outliers, (0, 1)):
            network = deepcopy(base)
            train(network, part, methods, epochs=2, precision="bf16-mixed", seed=seed)
            for score, figures in measure(network, test, foreign, scores):
                results.setdefault((name, score), []).append(figures)
    results |= watermarks(base, known, test, foreign)
    papers = watermark(
        base, *(t[:4000] for t in known), noise=0.4, strength=3.5, radius=1, epochs=4
    )
    for score, figures in measure(papers, test, foreign, ["softmax"]):
        results["Watermark, the paper's settings", score] = [figures]
    show(task.__name__, foreign, results)


def pooled_table(folder):
    """The same watermarks for CIFAR-10, on another kind of network."""
    known, test, _, foreign = cifar()
    foreign["Noise"] = noise_like(known[0][:1000])
    base = base_network(folder / "pooled.safetensors", known, 10, pooled_cnn)
    show("pooled", foreign, watermarks(base, known, test, foreign))


def feature_table():
    """Half the classes are known, a quarter are training outliers, and the rest test outliers."""
    usps = np.load(data_path("digits/usps.npz"))
    sets = {"usps": (usps["x_train"].reshape(-1, 256), usps["y_train"])}
    sets |= {name: text_features(name) for name in ("banking77", "20newsgroups", "clinc150")}
    results = {}
    for data, (x, labels) in sets.items():
        x = torch.tensor((x - x.mean(axis=0)) / x.std()).float()
        for seed in range(SEEDS):
            random, classes = np.random.default_rng(seed), labels.max() + 1
            y = torch.tensor(random.permutation(classes)[labels])
            training = torch.tensor(random.random(len(y)) < 4000 / len(y))
            known, unseen = y < classes // 2, y >= classes * 3 // 4
            test, foreign = (x[~training & known], y[~training & known]), {"": x[unseen]}
            for name, methods, scores in recipes(x[training & ~known & ~unseen], None):
                torch.manual_seed(seed)
                network = mlp(x.shape[1], classes // 2, hidden=128)
                part = x[training & known], y[training & known]
                train(network, part, methods, epochs=20, learning_rate=3e-3, seed=seed)
                for score, figures in measure(network, test, foreign, scores):
                    results.setdefault((name, score), {}).setdefault(data, []).append(figures[1:])
    header("features", "Score", *sets)
    for key, runs in results.items():
        line(*key, *("{:.1f} / {:.1f}".format(*100 * np.mean(r, axis=0)) for r in runs.values()))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    tables = {
        "cifar": lambda: image_table(folder, cifar, epochs=10),
        "mnist": lambda: image_table(folder, mnist, epochs=4),
        "pooled": lambda: pooled_table(folder),
        "features": feature_table,
    }
    for name in sys.argv[2:] or tables:
        tables[name]()
