"""Show the rarest and the commonest rows of each class."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from trueup.data import Dataset, read_dataset
from trueup.errors import InputError, require_deep
from trueup.models.encoders import THUMBNAIL
from trueup.numerics.arrays import Floats
from trueup.report import CheckResult, Report, Status
from trueup.report.exhibits import Examples, Exhibit, Listing
from trueup.report.result import count, percent
from trueup.workflows.evidence import NEEDS_FEATURES, Evidence
from trueup.workflows.examples import class_name, example, strongest
from trueup.workflows.features import encoder_name
from trueup.workflows.reporting import report_on

_SHOWN_CLASSES, _SHOWN_ROWS = 10, 8
_FEWEST_ROWS = 20


def rarity(
    data: Any,
    label: Any = None,
    *,
    alpha: float = 0.003,
    epochs: int | None = None,
    text: str | None = None,
    image: str | None = None,
    id: str | None = None,
    ignore: str | Iterable[str] = (),
    kinds: Mapping[str, str] | None = None,
    embeddings: Any = None,
    encoder: str | None = None,
    seed: int = 0,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    exact_labels: bool = False,
) -> Report:
    """Rank each class's rows by how often DB-VAE would draw them. Needs the ``deep`` extra.

    The options that describe the data are those of :func:`trueup.audit`, except that images are
    read as pixels unless an ``encoder`` is named.

    Other Parameters:
        alpha: The larger, the more alike all rows are drawn.
        epochs: Of the autoencoder's training.

    Returns:
        A report whose page shows the rows at both ends, and whose ``rows`` have a ``rarity``.
    """
    require_deep("Finding rare rows")
    from trueup.bias.methods import learn_rarity

    dataset = read_dataset(
        data,
        label,
        text=text,
        image=image,
        id=id,
        ignore=ignore,
        kinds=kinds,
        embeddings=embeddings,
        decimal=decimal,
        encoding=encoding,
        exact_labels=exact_labels,
        any_classes=True,
    )
    if dataset.modality is None:
        raise InputError(NEEDS_FEATURES)
    encoder = encoder_name(dataset, encoder or ("pixels" if dataset.modality == "images" else None))
    evidence = Evidence(dataset, encoder=encoder, seed=seed, keep=kinds or (), for_training=True)
    rows = np.flatnonzero(evidence.usable & (evidence.codes >= 0))
    rows = rows[np.bincount(evidence.codes[rows])[evidence.codes[rows]] >= _FEWEST_ROWS]
    if not len(rows):
        raise InputError(f"Finding rare rows needs a class with at least {_FEWEST_ROWS} rows.")
    inputs = evidence.features.points[rows]
    if encoder == "pixels":
        inputs = np.moveaxis(inputs.reshape(-1, THUMBNAIL, THUMBNAIL, 3), 3, 1)
    method = learn_rarity(inputs, evidence.codes[rows], alpha=alpha, epochs=epochs, seed=seed)
    weights = np.full(len(dataset), np.nan)
    weights[rows] = method.weights.numpy()

    result = _describe(dataset, weights, method.effective_rows)
    return report_on(dataset, {"rarity": result}, {"rarity": weights}, seed, encoder=encoder)


def _describe(dataset: Dataset, weights: Floats, effective: float) -> CheckResult:
    """The most uneven classes come first."""
    ranked = ~np.isnan(weights)
    codes = np.where(ranked, dataset.labels.codes, -1)
    sizes = np.bincount(codes[ranked])
    evenness = sizes / np.bincount(codes[ranked], weights[ranked] ** 2).clip(min=1)
    classes = strongest(-evenness, sizes > 0, _SHOWN_CLASSES)
    lines = [
        [class_name(dataset, code), f"{sizes[code]:,}", f"{sizes[code] * evenness[code]:,.0f}"]
        for code in classes
    ]
    exhibits: list[Exhibit] = [Listing("Classes", ["Class", "Rows", "Effective rows"], lines)]
    for code in classes:
        ends = [strongest(sign * weights, codes == code, _SHOWN_ROWS) for sign in (1, -1)]
        groups = [[example(dataset, r, score=f"{weights[r]:.2f}") for r in end] for end in ends]
        title = f"Class '{class_name(dataset, code)}'"
        exhibits.append(Examples(title, groups, ["Rarest", "Commonest"], "Draws an epoch"))

    rows = int(ranked.sum())
    summary = (
        f"DB-VAE would draw the rarest of {count(rows, 'row')} {weights[ranked].max():.1f} times "
        f"an epoch, and the commonest {weights[ranked].min():.2f} times. The draws are worth "
        f"{effective:,.0f} equal rows ({percent(effective / rows)}). This ranks the rows and tests "
        "nothing."
    )
    action = (
        "Look at the rarest rows. If they are a real kind, collect more or use fit --method "
        "db-vae; if they are faulty or mislabelled, clean them first."
    )
    metrics = {"rows": rows, "effective_rows": effective}
    return CheckResult(Status.PASS, summary, metrics, [action], exhibits)
