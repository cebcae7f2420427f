"""NegLabel and EOE beside MCM, from class names alone.

    python benchmarks/zero_shot.py [images|text]...

It needs WordNet. The images are a sample, and NegLabel tries 5,000 words for them, since SigLIP
embeds about 7 images or 25 words a second on one core. The oracle gives EOE the true names of the
near outliers, which a user does not have: it shows what better proposals could gain.
"""

from __future__ import annotations

import sys

import numpy as np
import pandas as pd
from common import data_path, header, line

from trueup import InputError
from trueup.ood import separation
from trueup.ood.zero_shot import EOE, MCM, NegLabel, Proposals, ZeroShot


def read(name, **columns):
    return pd.read_parquet(data_path(f"{name}.parquet")).rename(columns=columns)


def images():
    """Yield a task's name, then its known, near and far rows, with an "input" and a "name"."""
    classes = data_path("cifar10n/classes.txt").read_text().split()
    known = read("cifar10n/test", image="input")[::25]
    near = read("cifar10_ood/cifar100", image="input", class_name="name")[::13]
    textures = read("cifar10_ood/textures", image="input")[::6]
    yield "cifar10", known.assign(name=np.take(classes, known["label"])), near, textures

    office = read("office_caltech10/images", image="input", label_name="name")[::12]
    kept = office["label"] % 2 == 0
    yield "office-caltech, 5 classes", office[kept], office[~kept], textures


def text():
    clinc, banking = (
        read(f"text/{name}", text="input", label_name="name").query("split == 'test'")
        for name in ("clinc150", "banking77")
    )
    in_scope, out_of_scope = clinc.query("label >= 0"), clinc.query("label < 0")
    for domain in ("banking", "travel"):
        kept = in_scope["domain"] == domain
        yield f"clinc150 {domain}", in_scope[kept], in_scope[~kept], out_of_scope
    kept = banking["label"] % 4 == 0
    yield "banking77, 20 intents", banking[kept], banking[~kept], out_of_scope


def table(modality, task, known, near, far):
    methods = {
        "MCM": MCM(),
        "NegLabel": NegLabel(most_words=5000) if modality == "images" else NegLabel(),
        "EOE far": EOE(Proposals("far", count=100)),
        "EOE near": EOE(Proposals("near")),
        "EOE fine-grained": EOE(Proposals("fine-grained", count=50)),
        "EOE oracle": EOE(near["name"].unique()),
    }
    header(task, "Rivals", "Accuracy", "Near", "Far", "False alarms")
    for name, method in methods.items():
        try:
            detector = ZeroShot(sorted(set(known["name"])), method, modality=modality)
        except InputError as error:
            line(name, error)
            continue
        vectors, random = detector.space.embed(known["input"]), np.random.default_rng(0)
        scores = detector.scores(vectors)
        found = [separation(scores, detector.scores(rows["input"])) for rows in (near, far)]
        halves = (np.array_split(random.permutation(vectors), 2) for _ in range(100))
        alarms = np.mean([detector.calibrate(a).flags(b).mean() for a, b in halves])
        line(
            name,
            len(detector.rivals_),
            f"{100 * np.mean(detector.predict(vectors) == known['name']):.1f}",
            *(f"{100 * s.auroc:.1f} / {100 * s.fpr95:.1f}" for s in found),
            f"{alarms:.1%}",
        )
    print(f"\n{len(known):,} known, {len(near):,} near and {len(far):,} far rows.")


if __name__ == "__main__":
    for modality in sys.argv[1:] or ("images", "text"):
        for task in {"images": images, "text": text}[modality]():
            table(modality, *task)
