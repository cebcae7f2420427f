"""Train through what the audit finds, and verify that it helped."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from trueup.data import Dataset, read_dataset
from trueup.data.context import with_context
from trueup.data.vote_classes import Classes
from trueup.errors import InputError, require_deep, unknown_name
from trueup.labels.inputs import FEWEST_ROWS
from trueup.numerics.metrics import METRICS
from trueup.workflows.adapting.stage import adapt
from trueup.workflows.attacking.threat import Threat
from trueup.workflows.evidence import Evidence
from trueup.workflows.exposing.outliers import OutlierSet, read_outliers
from trueup.workflows.fairness.catalogue import group_methods
from trueup.workflows.fairness.columns import group_columns
from trueup.workflows.fairness.stage import make_fair
from trueup.workflows.features import Featuriser, encoder_name, has_content, with_phrases
from trueup.workflows.fitting.compare import fit_through_noise
from trueup.workflows.fitting.remedies import (
    parse_methods,
)
from trueup.workflows.fitting.split import hold_out, judge_on_trusted
from trueup.workflows.fitting.stages import Groundwork
from trueup.workflows.fitting.trusted import read_mask
from trueup.workflows.from_votes.compare import fit_pool, parse_vote_methods
from trueup.workflows.from_votes.leaks import guarded_evidence
from trueup.workflows.from_votes.pool import gather
from trueup.workflows.hardening.plans import parse_defences, require_attackable
from trueup.workflows.model import Model, read_like
from trueup.workflows.new_data import reading_of
from trueup.workflows.purposes import Stacks, sort_methods

_MOST_ATTACKED = 1_000


def fit(
    data: Any,
    label: Any = None,
    *,
    text: str | None = None,
    image: str | None = None,
    id: str | None = None,
    ignore: str | Iterable[str] = (),
    kinds: Mapping[str, str] | None = None,
    embeddings: Any = None,
    probs: Any = None,
    votes: Any = None,
    classes: Classes = None,
    encoder: str | None = None,
    clean: Any = None,
    new: Any = None,
    group: Any = None,
    time: Any = None,
    outliers: Any = None,
    eps: float | str | None = None,
    norm: str = "linf",
    method: str | Iterable[str] | None = None,
    metric: str = "accuracy",
    mask: Any = None,
    fine_tune: bool = False,
    epochs: int | None = None,
    seed: int = 0,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    exact_labels: bool = False,
) -> Model:
    """Train a classifier that withstands wrong labels; ship plain training if nothing beats it.

    Rows are held out, the rest are audited, and remedies are tried beside plain training. The
    best is refitted on all rows. The options that describe the data are those of
    :func:`trueup.audit`.

    With ``votes``, training on their consensus, on the ``clean`` rows, on both, and LocalBoost
    are compared on folds of the clean rows. ``label`` then names the column in ``clean``.

    Other Parameters:
        clean: A small set with trusted labels, laid out as the data; for arrays, ``(x, y)``. It
            judges the methods in place of held-out rows, then joins the training rows.
        new: Rows from deployment to adapt to. Labels in them only score the result.
        group: One or more columns whose groups must be served alike, or each row's group.
        outliers: Examples that belong to no class, laid out as the data. The model learns to flag
            their like.
        eps: Train a network that withstands attacks of this radius, in the units of
            :func:`trueup.attack`, and score the methods under attack.
        norm: How ``eps`` is measured: ``linf`` or ``l2``.
        method: The methods to try in place of the default ones. Stack names with ``+``.
        metric: What to maximise: ``accuracy``, ``balanced-accuracy`` or ``macro-f1``.
        mask: (true, given), 1 where a class can be mislabelled so, for the masked methods.
        fine_tune: Also try training the text or image encoder itself.
        epochs: For methods that train a network.

    Example:
        >>> from sklearn.datasets import load_digits
        >>> x, y = load_digits(return_X_y=True)
        >>> fit(x[3:], y[3:]).predict(x[:2]).tolist()
        [0, 1]
    """
    if metric not in METRICS:
        raise unknown_name("metric", metric, METRICS)
    grouped = group is not None and (isinstance(group, str) or len(group) > 0)
    staged = {"--new": new, "--group": grouped or None, "--outliers": outliers}
    method, wanted = sort_methods(method, staged)
    if grouped:  # adapting would undo the balance between the groups
        _refuse_beside("--group", {"--new": new})
        group_methods(wanted["--group"] or (), fine_tune=fine_tune)
    if outliers is not None:
        require_deep("Learning from --outliers")
    only_for_labels = staged | {"--probs": probs, "--fine-tune": fine_tune or None}
    if votes is not None:
        _refuse_beside(
            "--votes", only_for_labels | {"--eps": eps, "--mask": mask, "--epochs": epochs}
        )
        vote_methods = parse_vote_methods(method)
    elif eps is not None:
        _refuse_beside("--eps", only_for_labels)
        stacks = parse_defences(method, mask, metric)
    else:
        stacks = parse_methods(method or (), mask)
    if eps is None and norm != "linf":
        raise InputError("--norm says how --eps is measured. Give --eps too.")
    threat = None if eps is None else Threat.of(eps, norm=norm)
    labels_apart = votes is not None and clean is not None  # any in the data are then not read
    for option, further in {"--clean": clean, "--new": new, "--outliers": outliers}.items():
        if further is not None and embeddings is not None:
            raise InputError(
                f"{option} cannot be used with --embeddings. Give both sets as .npz files."
            )
    reading: dict[str, Any] = {
        "kinds": kinds,
        "decimal": decimal,
        "encoding": encoding,
        "exact_labels": exact_labels,
    }
    dataset = read_dataset(
        data,
        None if labels_apart else label,
        text=text,
        image=image,
        id=id,
        ignore=ignore,
        embeddings=embeddings,
        probs=probs,
        votes=votes,
        classes=classes,
        group=group,
        time=time,
        withhold=label if labels_apart and isinstance(label, str) else None,
        **reading,
    )
    if grouped:
        group_columns(dataset)
    if threat is not None:
        require_attackable(dataset, encoder)
        encoder = "pixels" if dataset.modality == "images" else encoder
    encoder = encoder_name(dataset, encoder)
    if dataset.modality is None:
        raise InputError(
            "There are no features to train on. Name the input with --text, --image or "
            "--embeddings."
        )
    if votes is not None:
        read_clean = partial(_read_clean, clean, label, reading=reading) if labels_apart else None
        evidence, trusted = guarded_evidence(dataset, read_clean, encoder, seed, kinds or ())
        pool = gather(dataset, with_phrases(evidence.features), trusted, classes)
        return fit_pool(pool, evidence, vote_methods, metric)
    if fine_tune and encoder in (None, "tfidf", "pixels"):
        raise InputError("--fine-tune needs texts or images, and a pretrained encoder.")
    mask = None if mask is None else read_mask(mask, dataset.labels.classes)
    further_reading = reading_of(label, kinds, decimal, encoding, exact_labels)
    evidence = Evidence(
        dataset,
        encoder=encoder,
        seed=seed,
        keep=kinds or (),
        for_training=True,
        new=new,
        reading=further_reading,
    )
    if new is not None:
        evidence.new  # noqa: B018 (a bad file is refused before the long work)
    examples = None if outliers is None else read_outliers(outliers, evidence, further_reading)
    if len(np.unique(evidence.codes[evidence.judgeable])) < 2:
        raise InputError(
            f"Training needs two classes with at least {FEWEST_ROWS} distinct rows each."
        )

    if threat is not None:
        from trueup.workflows.hardening.arena import in_attack_units
        from trueup.workflows.hardening.compare import fit_defended

        evidence.features = in_attack_units(evidence.features, evidence.usable)

    if clean is None:
        trusted = None
        split = hold_out(evidence) if threat is None else hold_out(evidence, _MOST_ATTACKED)
    else:
        featuriser = evidence.features.featuriser
        trusted = _read_clean(clean, label, featuriser, reading, list(dataset.groups))
        if len(trusted.labels.classes) < 2:
            raise InputError("In the --clean set: the labels have only one class.")
        split = judge_on_trusted(evidence, featuriser.encode(trusted, has_content(trusted)))
    options: dict[str, Any] = {"metric": metric, "epochs": epochs, "mask": mask}
    if threat is not None:
        return fit_defended(evidence, split, stacks, threat, trusted, **options)
    chosen = None if method is None else stacks
    groundwork = fit_through_noise(evidence, split, chosen, fine_tune=fine_tune, **options)
    return _finish(groundwork, wanted, examples)


def _finish(
    groundwork: Groundwork, wanted: dict[str, Stacks | None], outliers: OutlierSet | None
) -> Model:
    """Run the stages that the options call for."""
    if groundwork.evidence.has_new:
        model = adapt(groundwork, wanted["--new"])
    elif groundwork.evidence.dataset.groups:
        model = make_fair(groundwork, wanted["--group"])
    else:
        model = groundwork.model
    if outliers is None:
        return model
    from trueup.workflows.exposing.stage import expose

    return expose(model, groundwork, outliers, wanted["--outliers"])


def _refuse_beside(option: str, others: dict[str, Any]) -> None:
    for name, given in others.items():
        if given is not None:
            raise InputError(f"{name} cannot be used with {option}.")


def _read_clean(
    clean: Any,
    label: Any,
    featuriser: Featuriser,
    reading: dict[str, Any],
    groups: Sequence[str] = (),
) -> Dataset:
    """Read the trusted set as the data was read."""
    if not isinstance(clean, tuple):
        clean = clean, label if isinstance(label, str) else None
    try:
        trusted = read_like(featuriser, *clean, **reading)
        trusted = with_context(trusted, list(groups), None, {}, optional=True)
        if not trusted.labels.classes:
            raise InputError("The labels are all empty.")
    except InputError as error:
        raise InputError(f"In the --clean set: {error}") from error
    return trusted
