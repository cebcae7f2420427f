"""A verdict on a network's robustness that masked gradients do not fool."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch

from trueup.errors import InputError
from trueup.numerics.ascent import Bounds
from trueup.progress import progress_bar
from trueup.robustness.attacks.base import Network
from trueup.robustness.diagnosis import diagnose
from trueup.robustness.result import Evaluation
from trueup.robustness.search import Search
from trueup.robustness.session import session
from trueup.robustness.task import Task, checked_radius

_POOLED_BATCHES = 16  # searched together, so that the late stages' few rows still fill a batch
_POOLED_VALUES = 2**23


def evaluate(
    net: Network,
    x: Any,
    y: Any,
    *,
    eps: float,
    norm: str = "linf",
    bounds: Bounds = (0, 1),
    radii: Iterable[float] = (),
    batch_size: int = 256,
    seed: int = 0,
) -> Evaluation:
    """Search for a misclassified input within ``eps`` of each row.

    Rows get more steps the nearer they come to breaking. Shattered, random, vanishing and missing
    gradients are detected, and answered with BPDA, EOT or score-based search. What is left
    standing is an upper bound on the robust accuracy.

    Args:
        net: Returns logits, probabilities or a single logit. It runs in eval mode on its own
            device, needs no gradients, and is left as it was.
        x: Shape ``(rows, ...)``, a tensor or a NumPy array.
        y: The true class numbers.
        eps: The radius, in the units of ``x``.
        norm: ``"linf"`` or ``"l2"``.
        bounds: The valid range: numbers, arrays that broadcast to one row, or ``None``.
        radii: Smaller radii at which to attack the broken rows again, for
            :meth:`Evaluation.accuracy_at`.
        batch_size: The most rows that go through the network at once.
        seed: Seeds the search and a random network.

    Raises:
        InputError: If the arguments or the network's output cannot be used.

    Examples:
        >>> net = torch.nn.Linear(1, 1)  # class 1 above 0.5
        >>> _ = net.weight.data.fill_(1), net.bias.data.fill_(-0.5)
        >>> evaluate(net, [[0.1], [0.45], [0.9]], [0, 0, 1], eps=0.1).robust.tolist()
        [True, False, True]
    """
    eps = checked_radius(eps, "eps")
    smaller = sorted({checked_radius(radius, "Each of radii") for radius in radii} - {0, eps})
    if smaller and smaller[-1] > eps:
        raise InputError(f"radii must not exceed eps={eps:g}, but one is {smaller[-1]:g}.")
    threat = {"eps": eps, "norm": norm, "bounds": bounds, "batch_size": batch_size}
    with (
        session(net, x, y, seed=seed, **threat) as (victim, task),
        progress_bar("Attacking", len(task)) as advance,
    ):
        adversarial, prediction = task.blank(), torch.empty_like(task.labels)
        for rows in task.batches():
            adversarial[rows] = inputs = task.inputs(rows)
            prediction[rows] = victim.predict(inputs)
        correct, attacked = prediction == task.labels, prediction.clone()
        broken_at = torch.where(correct, math.inf, 0).double()
        diagnosis = diagnose(victim, task) if eps and correct.any() else None
        obstacles = dict.fromkeys(diagnosis.obstacles if diagnosis else ())
        for pool in torch.arange(len(task), device=correct.device).split(_pool_size(task)):
            left = pool[correct[pool]]
            for radius in eps, *reversed(smaller):
                if diagnosis and len(open_rows := left[broken_at[left] > radius]):
                    search = Search(diagnosis, replace(task, eps=radius), open_rows, seed)
                    search.run()
                    obstacles |= dict.fromkeys(search.obstacles)
                    broken, distance = ~search.standing, search.ball.distance(search.best)
                    broken_at[open_rows[broken]] = distance[broken].double().clamp_max(radius)
                    keep = broken | (radius == eps)
                    kept = open_rows[keep]
                    adversarial[kept.to(adversarial.device)] = search.best[keep].to(adversarial)
                    attacked[kept] = search.prediction[keep]
                left = left[broken_at[left] <= radius]
            advance(len(pool))
    return Evaluation(
        robust=task.export(attacked == task.labels),
        adversarial=task.export(adversarial),
        correct=task.export(correct),
        prediction=task.export(prediction),
        adversarial_prediction=task.export(attacked),
        radius=task.export(broken_at),
        forward_passes=victim.passes.forward,
        backward_passes=victim.passes.backward,
        obstacles=tuple(obstacles),
    )


def _pool_size(task: Task) -> int:
    batches = _POOLED_VALUES // (task.batch_size * math.prod(task.x.shape[1:]))
    return task.batch_size * min(max(batches, 1), _POOLED_BATCHES)
