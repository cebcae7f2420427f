"""Keep columns that hold the answer out of a model that is trained on votes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from trueup.data import Dataset, Kind
from trueup.data.cells import name_key, spelling_key
from trueup.data.labels import no_labels
from trueup.errors import InputError
from trueup.workflows.evidence import Evidence
from trueup.workflows.features import Featuriser

_LABEL_NAMES = frozenset({"label", "labels", "target", "class", "y", "truth", "gold"})
_ANSWERS = frozenset({"yes", "no", "y", "n", "true", "false"})


def guarded_evidence(
    dataset: Dataset,
    read_clean: Callable[[Featuriser], Dataset] | None,
    encoder: str | None,
    seed: int,
    keep: Iterable[str],
) -> tuple[Evidence, Dataset | None]:
    """The data's evidence, less the columns that restate trusted labels; and the clean set."""
    unlabelled = replace(dataset, labels=no_labels(len(dataset)))
    evidence = Evidence(unlabelled, encoder=encoder, seed=seed)
    clean = None if read_clean is None else read_clean(evidence.features.featuriser)
    trusted = dataset if clean is None else clean
    if not trusted.labels.counts.any():
        _require_no_label_column(dataset, set(map(name_key, keep)))
    elif leaks := Evidence(trusted, seed=seed, keep=keep, for_training=True).left_out:
        evidence = Evidence(unlabelled, encoder=encoder, seed=seed)
        evidence.left_out = leaks
    return evidence, clean


def _require_no_label_column(dataset: Dataset, keep: set[str]) -> None:
    """With no label to test against, go by a column's values and name."""
    classes = {spelling_key(str(name)) for name in dataset.labels.classes}
    telling = not (classes <= _ANSWERS or all(map(str.isdecimal, classes)))
    for column in dataset.feature_columns:
        name = name_key(column.name)
        suspect = name in _LABEL_NAMES or (telling and column.kind == Kind.CATEGORY)
        if name in keep or not suspect:
            continue
        cells = dataset.cells[column.name].dropna().astype("str")
        if set(map(spelling_key, cells.unique())) - {""} == classes:
            raise InputError(
                f"Column '{column.name}' holds the classes that the votes are for. Name it "
                "with --label or --ignore; if it is a feature, give its --kind."
            )
