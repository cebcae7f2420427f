"""Turn method names into things to train."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from trueup.errors import InputError, require_deep, unknown_name
from trueup.models.encoders import THUMBNAIL, embed_images
from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.likelihood import forward_loss
from trueup.workflows.features import Features
from trueup.workflows.fitting.beliefs import Beliefs
from trueup.workflows.fitting.catalogue import DEFENCES, METHODS, VOTE_METHODS
from trueup.workflows.fitting.classifiers import Classifier
from trueup.workflows.fitting.learners import Learner, LinearLearner, Task, TreeLearner

_FINE_TUNE = "fine-tune"


@dataclass(frozen=True)
class Candidate:
    """A learner, and the methods that shape its targets."""

    parts: tuple[str, ...]
    learner: Learner
    forward: bool = False

    @property
    def name(self) -> str:
        """As the user would write it."""
        return "+".join(self.parts) or "plain"

    def train(self, rows: Ints, beliefs: Beliefs) -> tuple[Classifier, Floats]:
        """Return the classifier, and the offsets to add to its logits."""
        rows, targets = shape_targets(self.parts, rows, beliefs, forward=self.forward)
        sizes = beliefs.posterior[rows].sum(axis=0) + 1
        # A network that was trained on even classes must not be corrected a second time.
        evening = favouring(self.parts, "classes")
        offsets = -np.log(sizes / sizes.mean()) * (evening == {"balanced"})
        return self.learner.fit(rows, targets), offsets.astype(np.float32)


def favouring(parts: Iterable[str], *rare: str) -> set[str]:
    """Those of the methods that are for rare ``classes``, or for rare ``groups``."""
    return {name for name in parts if name in METHODS and METHODS[name].for_rare in rare}


def shape_targets(
    parts: tuple[str, ...], rows: Ints, beliefs: Beliefs, *, forward: bool = False
) -> tuple[Ints, Floats]:
    """The rows that some methods keep, and the (rows, classes) targets that they give them."""
    if "prune" in parts:
        rows = rows[beliefs.posterior[rows, beliefs.labels[rows]] >= 0.5]
    if "relabel" in parts:
        return rows, beliefs.posterior[rows]
    return rows, beliefs.emission(rows) if forward else beliefs.given(rows)


def loop_methods(
    parts: tuple[str, ...], mask: Floats | None, cues: Callable[[str], Floats] | None = None
) -> list[Any]:
    """Fresh objects for those of the methods that act in the training loop."""
    methods = []
    for entry in (METHODS[name] for name in parts):
        if entry.in_loop:
            kind = getattr(import_module(f"trueup.{entry.home}"), entry.in_loop)
            shown = {"cues": cues(entry.cues)} if cues and entry.cues else {}
            methods.append(kind(*[mask] * entry.mask, **entry.options, **shown))
    return methods


def _cues(features: Features, rows: Ints, kind: str) -> Floats:
    """The rows' points, or the thumbnails that give their ``colours``."""
    if kind == "points":
        return features.points[rows]
    if (images := features.dataset.images) is None:
        raise InputError(
            "The method 'rebias' keeps a model from leaning on colour, so it needs images. For "
            "other data use 'jtt', or name the shortcut with --group."
        )
    pixels = embed_images(images, rows.tolist(), "pixels")
    return np.moveaxis(pixels.reshape(len(rows), THUMBNAIL, THUMBNAIL, 3), 3, 1)


def parse_methods(methods: str | Iterable[str], mask: Any) -> list[tuple[str, ...]]:
    """Check the user's methods. Each is one name, or several joined by ``+`` to stack them."""
    given = [methods] if isinstance(methods, str) else methods
    stacks = [
        tuple(name.strip().lower() for name in stack.split("+"))
        for stack in given
        if stack.lower() != "plain"
    ]
    for stack in stacks:
        for name in stack:
            if name in VOTE_METHODS:
                raise InputError(f"The method '{name}' needs --votes.")
            if name in DEFENCES:
                raise InputError(f"The method '{name}' needs --eps.")
            if name not in METHODS:
                raise unknown_name("method", name, [*METHODS, *DEFENCES])
            if not METHODS[name].base:
                require_deep(f"The method '{name}'")
            if METHODS[name].mask and mask is None:
                raise InputError(
                    f"The method '{name}' needs --mask, a table of the possible flips."
                )
        if {"relabel", "forward"} <= set(stack):
            raise InputError("'relabel' and 'forward' would correct the same noise twice. Use one.")
    if mask is not None and not any(METHODS[name].mask for stack in stacks for name in stack):
        raise InputError("--mask is for --method masking or masked-adaptation.")
    return stacks


def called_for(noisy: bool, metric: str) -> list[tuple[str, ...]]:
    """The remedies that the audit's findings and the metric call for."""
    remedies: list[tuple[str, ...]] = [("relabel",), ("forward",)] if noisy else []
    if metric != "accuracy":
        remedies += [(*stack, "balanced") for stack in [(), *remedies]]
    return remedies


def make_candidate(
    parts: tuple[str, ...],
    task: Task,
    plain: type[LinearLearner | TreeLearner],
    *,
    fine_tune: bool = False,
    epochs: int | None = None,
    mask: Floats | None = None,
) -> Candidate:
    """Use the plain learner where the methods allow it, and a network where they need one."""
    if not fine_tune and all(METHODS[name].base for name in parts):
        forward = "forward" in parts
        return Candidate(
            parts, LinearLearner(task, forward_loss) if forward else plain(task), forward
        )

    require_deep("Fine-tuning")
    from trueup.workflows.fitting.neural import FineTuneLearner, HeadLearner

    def stack(rows: Ints) -> list[Any]:
        return loop_methods(parts, mask, partial(_cues, task.features, rows))

    if fine_tune:
        return Candidate(
            (_FINE_TUNE, *parts), FineTuneLearner(task, stack, epochs, LinearLearner(task).fit)
        )
    return Candidate(parts, HeadLearner(task, stack, epochs))
