"""Train through what the audit finds, and verify that it helped."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from trueup.data import Dataset, read_dataset
from trueup.data.vote_classes import Classes
from trueup.errors import InputError
from trueup.labels.inputs import FEWEST_ROWS
from trueup.workflows.adapting.stage import adapt
from trueup.workflows.evidence import Evidence
from trueup.workflows.exposing.outliers import OutlierSet, read_outliers
from trueup.workflows.fairness.columns import group_columns
from trueup.workflows.fairness.stage import make_fair
from trueup.workflows.features import Featuriser, encoder_name, has_content, with_phrases
from trueup.workflows.fitting.compare import fit_through_noise
from trueup.workflows.fitting.split import Split, hold_out, judge_on_trusted
from trueup.workflows.fitting.stages import Groundwork
from trueup.workflows.fitting.trusted import read_mask
from trueup.workflows.from_votes.leaks import guarded_evidence
from trueup.workflows.from_votes.pool import gather
from trueup.workflows.hardening.plans import require_attackable
from trueup.workflows.model import Model
from trueup.workflows.new_data import read_new, read_trusted
from trueup.workflows.plan import Plan, make_plan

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
    given = {
        "--embeddings": embeddings,
        "--probs": probs,
        "--votes": votes,
        "--clean": clean,
        "--new": new,
        "--group": None if isinstance(group, list | tuple) and not group else group,
        "--outliers": outliers,
        "--eps": eps,
        "--mask": mask,
        "--fine-tune": fine_tune or None,
        "--epochs": epochs,
    }
    plan = make_plan(method, given, metric, norm)
    labels_apart = votes is not None and clean is not None  # any in the data are then not read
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
    encoder = _checked_encoder(dataset, encoder, plan, fine_tune)
    read_clean = None if clean is None else partial(read_trusted, clean, label, dataset, reading)
    if votes is not None:
        from trueup.workflows.from_votes.compare import fit_pool  # scikit-learn loads slowly

        evidence, trusted = guarded_evidence(dataset, read_clean, encoder, seed, kinds or ())
        pool = gather(dataset, with_phrases(evidence.features), trusted, classes)
        return fit_pool(pool, evidence, plan.vote_methods, metric)

    # Every file is read before the long work, so that a bad one is refused quickly.
    mask = None if mask is None else read_mask(mask, dataset.labels.classes)
    if dataset.groups:
        group_columns(dataset)
    evidence = Evidence(
        dataset,
        encoder=encoder,
        seed=seed,
        keep=kinds or (),
        for_training=True,
        new=None if new is None else read_new(new, dataset, encoder, label, **reading),
    )
    examples = None if outliers is None else read_outliers(outliers, evidence, label, reading)
    split, trusted = _split(evidence, read_clean, plan.threat is not None)
    options: dict[str, Any] = {"metric": metric, "epochs": epochs, "mask": mask}
    if plan.threat is not None:
        from trueup.workflows.hardening.compare import fit_defended

        return fit_defended(evidence, split, plan.stacks or [], plan.threat, trusted, **options)
    groundwork = fit_through_noise(evidence, split, plan.stacks, fine_tune=fine_tune, **options)
    return _finish(groundwork, plan, examples)


def _checked_encoder(dataset: Dataset, name: str | None, plan: Plan, fine_tune: bool) -> str | None:
    if plan.threat is not None:
        require_attackable(dataset, name)
        name = "pixels" if dataset.modality == "images" else name
    name = encoder_name(dataset, name)
    if dataset.modality is None:
        raise InputError(
            "There are no features to train on. Name the input with --text, --image or "
            "--embeddings."
        )
    if fine_tune and name in (None, "tfidf", "pixels"):
        raise InputError("--fine-tune needs texts or images, and a pretrained encoder.")
    return name


def _split(
    evidence: Evidence, read_clean: Callable[[Featuriser], Dataset] | None, attacked: bool
) -> tuple[Split, Dataset | None]:
    """Which rows train and which judge, and the trusted set if there is one."""
    if len(np.unique(evidence.codes[evidence.judgeable])) < 2:
        raise InputError(
            f"Training needs two classes with at least {FEWEST_ROWS} distinct rows each."
        )
    if attacked:
        from trueup.workflows.hardening.arena import in_attack_units

        evidence.features = in_attack_units(evidence.features, evidence.usable)
    if read_clean is None:
        return hold_out(evidence, _MOST_ATTACKED) if attacked else hold_out(evidence), None
    featuriser = evidence.features.featuriser
    trusted = read_clean(featuriser)
    if len(trusted.labels.classes) < 2:
        raise InputError("In the --clean set: the labels have only one class.")
    return judge_on_trusted(evidence, featuriser.encode(trusted, has_content(trusted))), trusted


def _finish(groundwork: Groundwork, plan: Plan, outliers: OutlierSet | None) -> Model:
    """Run the stages that the options call for."""
    if groundwork.evidence.has_new:
        model = adapt(groundwork, plan.stages["--new"])
    elif groundwork.evidence.dataset.groups:
        model = make_fair(groundwork, plan.stages["--group"])
    else:
        model = groundwork.model
    if outliers is None:
        return model
    from trueup.workflows.exposing.stage import expose

    return expose(model, groundwork, outliers, plan.stages["--outliers"])
