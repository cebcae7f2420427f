"""Train a network under a defence, on a schedule that suits the data."""

from __future__ import annotations

from importlib import import_module

import numpy as np
from torch import nn

from trueup.numerics.arrays import Floats, Ints
from trueup.robustness import trainers
from trueup.training import Method, train
from trueup.workflows.fitting.catalogue import DEFENCES
from trueup.workflows.fitting.remedies import loop_methods
from trueup.workflows.hardening.arena import Arena

_ROWS_SEEN = 300_000
_EPOCHS = (15, 60)
_STEPS_PER_EPOCH = 20
_BATCH = (16, 64)
_LEARNING_RATE = 1e-3
_PLAIN_SHARE = 3


def train_network(
    arena: Arena,
    plan: tuple[str, ...],
    training: tuple[Ints, Ints],
    picking: tuple[Ints, Ints],
    *,
    classes: int,
    complementary: bool,
    epochs: int | None,
    mask: Floats | None,
    seed: int,
) -> nn.Module:
    """Train on (rows, labels), and end at the epoch that does best on the ``picking`` ones.

    Args:
        arena: The inputs and the threat.
        plan: A defence and the methods stacked on it; empty for plain training.
        training: The rows to learn from.
        picking: Other rows.
        classes: How many there are.
        complementary: Whether the labels name classes that the rows are not.
        epochs: By default, enough to see 300,000 rows; a third of that for plain training.
        mask: For the masked methods.
        seed: For all randomness.
    """
    rows, labels = training
    validation = None if complementary else (arena.inputs[picking[0]], picking[1])
    methods: list[Method] = [trainers.ComplementaryLoss()] * (complementary and not plan)
    schedule = int(np.clip(_ROWS_SEEN / len(rows), *_EPOCHS))
    if plan:
        entry = DEFENCES[plan[0]]
        home, _, name = str(entry.in_loop).rpartition(".")
        defence = getattr(import_module(f"trueup.robustness.{home}"), name)
        methods = [*loop_methods(plan[1:], mask), defence(**arena.threat, **entry.options)]
        # A proof tightens to the end, after attacked accuracy has peaked.
        if validation is not None and plan[0] != "certified":
            methods.append(trainers.KeepMostRobust(validation, **arena.threat))
    network = arena.network(rows, classes, seed)
    train(
        network,
        (arena.inputs[rows], labels),
        methods,
        epochs=epochs or (schedule if plan else schedule // _PLAIN_SHARE),
        batch_size=int(np.clip(len(rows) // _STEPS_PER_EPOCH, *_BATCH)),
        learning_rate=_LEARNING_RATE,
        validation=None if plan else validation,
        precision="32-true",
        seed=seed,
    )
    return network.eval()
