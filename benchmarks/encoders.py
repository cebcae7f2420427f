"""Quality per second of the candidate encoders: 5-fold accuracy of a linear head, and speed."""

import time

import numpy as np
import pandas as pd
from common import data_path, header, line, peer_probs, text_split

from trueup.data.images import Images
from trueup.models import hub
from trueup.models.encoders import load_encoder, model_folder

TEXT = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/all-mpnet-base-v2",
]
IMAGE = [("facebook/dinov2-small", pixels) for pixels in (112, 140, 168, 224)] + [
    ("microsoft/resnet-50", 224),
    ("google/vit-base-patch16-224", 224),
]


def score(network, items, labels):
    start = time.perf_counter()
    vectors = np.concatenate(
        [network.embed(items[at : at + 32]) for at in range(0, len(items), 32)]
    )
    speed = len(items) / (time.perf_counter() - start)
    vectors -= vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return float((peer_probs(vectors, labels).argmax(axis=1) == labels).mean()), round(speed)


def texts():
    header("Text encoder", "Banking77", "Texts a second", "20 Newsgroups", "Texts a second")
    samples = []
    for name, rows in {"banking77": 2_000, "20newsgroups": 600}.items():
        items, labels = text_split(name)
        chosen = sorted(
            np.random.default_rng(0).permutation(len(items))[:rows], key=lambda at: len(items[at])
        )
        samples.append(([items[at] for at in chosen], labels[chosen]))
    for name in TEXT:
        network = load_encoder("text", name, model_folder(name)).for_inference()
        line(name, *(figure for sample in samples for figure in score(network, *sample)))


def images():
    header("Image encoder", "Pixels", "CIFAR-10", "Images a second")
    frame = pd.read_parquet(data_path("cifar10n/train.parquet")).head(800)
    items = [Images(frame["image"].tolist()).open(row, 256) for row in range(len(frame))]
    for name, pixels in IMAGE:
        hub.DINO_PIXELS = pixels
        network = load_encoder("image", name, model_folder(name)).for_inference()
        line(name, pixels, *score(network, items, frame["label"].to_numpy()))


if __name__ == "__main__":
    texts()
    images()
