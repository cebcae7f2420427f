"""Attack a model on labelled rows, and report how much accuracy is left."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from trueup.data import read_dataset
from trueup.report import Report
from trueup.workflows.attacking.threat import Bounds, Threat
from trueup.workflows.attacking.verdict import judge_robustness
from trueup.workflows.guard import guarded
from trueup.workflows.reporting import report_on
from trueup.workflows.subject import bind, model_name, open_model


def attack(
    model: Any,
    data: Any,
    label: Any = None,
    *,
    eps: float | str,
    norm: str = "linf",
    swaps: int = 1,
    frozen: str | Iterable[str] = (),
    bounds: Bounds | Mapping[str, Bounds] | None = None,
    rows: int | None = None,
    classes: str | Iterable[Any] | None = None,
    size: int | None = None,
    trust: bool = False,
    text: str | None = None,
    image: str | None = None,
    id: str | None = None,
    ignore: str | Iterable[str] = (),
    kinds: Mapping[str, str] | None = None,
    embeddings: Any = None,
    seed: int = 0,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    exact_labels: bool = False,
) -> Report:
    """Find an upper bound on a model's accuracy when an attacker may change each row a little.

    The options that describe the data are those of :func:`trueup.audit`.

    Other Parameters:
        model: A folder that ``fit`` wrote, a Hugging Face name or folder, a skops file or
            ``"module:factory"``; or a :class:`Model`, estimator, PyTorch module or function.
        eps: The radius, such as ``0.1`` or ``"8/255"``. For images it is in pixels scaled to
            [0, 1]; for embeddings, in their units; for a table, a share of each column's range;
            for text, a share of the words or, from 1, a number of edits.
        norm: ``linf`` or ``l2``.
        swaps: How many categories of a table's row may change.
        frozen: Columns of a table that the attacker cannot change.
        bounds: The (least, greatest) valid input; for a table, such a pair by column.
        rows: How many rows to attack, drawn at random. By default 10,000; fewer for texts and
            for pretrained networks.
        classes: The label that each of the model's outputs stands for, if it does not say.
        size: Resize and crop images to a square with this side.
        trust: Open a pickle, joblib, TorchScript or ``torch.export`` file, which can run code.

    Returns:
        A report with the one check ``robustness``.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> from sklearn.linear_model import RidgeClassifier
        >>> x, y = load_iris(return_X_y=True)
        >>> found = attack(RidgeClassifier().fit(x, y), x, y, eps=0.1).checks["robustness"].metrics
        >>> found["robust_accuracy"] < found["clean_accuracy"]
        True
    """
    threat = Threat.of(
        eps, norm=norm, swaps=swaps, frozen=frozen, bounds=bounds, rows=rows, seed=seed
    )
    opened = open_model(model, trust=trust)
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
    result = guarded(
        "robustness",
        lambda: judge_robustness(bind(opened, dataset, classes=classes, size=size), threat),
    )
    return report_on(dataset, {"robustness": result}, result.columns, seed, model=model_name(model))
