"""What every attack starts and ends with: meeting the model, and rechecking the examples."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trueup.errors import InputError
from trueup.models.lending import catching_modules, frozen, seed_all
from trueup.models.outputs import (
    SquashWatch,
    looks_like_probabilities,
    read_logits,
    read_prediction,
    scores_of,
)
from trueup.numerics.ascent import Ball, choose
from trueup.robustness.losses import Goal, margin
from trueup.robustness.task import Task, checked_task
from trueup.robustness.victim import SATURATED, Victim


@contextmanager
def session(
    net: Callable[[Tensor], Any], x: Any, y: Any, *, seed: int, **threat: Any
) -> Iterator[tuple[Victim, Task]]:
    """Check the arguments, and borrow the network in eval mode with seeded generators."""
    if not callable(net):
        raise InputError(f"The model must be a torch.nn.Module, not a {type(net).__name__}.")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be a whole number of at least 0, not {seed!r}.")
    module = net if isinstance(net, nn.Module) else _Function(net)
    weights = (w for w in chain(module.parameters(), module.buffers()) if w.is_floating_point())
    sample = next(weights, x if isinstance(x, Tensor) else torch.empty(0))
    dtype = sample.dtype if sample.is_floating_point() else torch.float32
    with frozen(module, sample.device), ExitStack() as caught:
        task = checked_task(x, y, device=sample.device, **threat)
        seed_all(seed)
        with catching_modules(module, caught):
            victim = _meet(Victim(module, dtype), task)
        yield victim, task


def recheck(victim: Victim, ball: Ball, candidate: Tensor) -> tuple[Tensor, Tensor]:
    """Make each candidate valid and within budget, and ask the real model for its class.

    Every example that trueup returns passes through here, whatever the attack claimed.
    """
    point = ball.clip(ball.project(candidate.nan_to_num(0, 0, 0)))
    outside = ball.distance(point) > ball.radius * (1 + 1e-6)  # by rounding, next to large values
    if outside.any():
        point = choose(outside, point.nextafter(ball.centre), point)
    return point, victim.predict(point)


def probe_rows(task: Task, most: int) -> Tensor:
    """A few rows from all over the data."""
    count = min(len(task), task.batch_size, most)
    return (torch.arange(count) * len(task) // count).to(task.labels.device)


def _meet(victim: Victim, task: Task) -> Victim:
    """Find out what the network returns, whether it is random, and how it runs fastest."""
    x = task.inputs(probe_rows(task, 8))
    try:
        with SquashWatch() as watch:
            output = victim.call(x)
    except Exception as error:
        raise InputError(
            f"The model fails on inputs of shape {tuple(x.shape)}: {error!r}"
        ) from error
    scores = scores_of(output, x).detach()
    victim = replace(victim, classes=max(scores.shape[1], 2))
    source = len(watch.sources) - 1 if watch.undoes(output) else None
    if source is not None:
        victim = replace(victim, reading="squashed")
    elif _gives_probabilities(victim, task, x, scores):
        victim = replace(victim, reading="probabilities")
    if len(watch.sources) > (source is not None):
        source = _source_of_steps(victim, task, source)
    if source is not None:
        victim = replace(victim, source=source)
    for name, classes in ("y", task.labels), ("target", task.goal.classes):
        if classes.max() >= victim.classes:
            raise InputError(
                f"{name} holds class {int(classes.max())}, but the model has only "
                f"{victim.classes} classes, counted from 0."
            )
    logits = read_logits(scores, victim.reading) if source is None else watch.logits(source, x)
    coarse = x.is_cuda or victim.dtype.itemsize < 4  # GPUs round products to 10 bits
    slack = (2e-3 if coarse else 5e-5) * float(logits.abs().amax(dim=1).median())
    victim = replace(victim, slack=slack)

    def repeats(view: Victim) -> bool:
        return bool((view.logits(x) - logits).abs().max() <= slack / 2)

    if x.ndim == 4 and x.is_cpu:
        with suppress(RuntimeError, ValueError):  # such as from view(), which needs the usual one
            if repeats(faster := replace(victim, layout=torch.channels_last)):
                return faster
    if repeats(victim):
        return victim
    leads = torch.stack([margin(victim.logits(x), Goal(logits.argmax(dim=1))) for _ in range(8)])
    return replace(victim, random=True, slack=slack + float(leads.std(dim=0).median()))


def _source_of_steps(victim: Victim, task: Task, final: int | None) -> int | None:
    """Which inner logits decide the class, if the output only jumps from one class to the next.

    An honest margin shrinks between rows of different classes. One that does not has been through
    a saturated softmax or the like. Otherwise the answer is ``final``.
    """
    x = task.inputs(probe_rows(task, 32))
    blends = [x.lerp(x.roll(shift, 0), share) for shift, share in ((1, 0.4), (2, 0.5), (3, 0.6))]
    gaps, deciding, classes = [], [], set[int]()
    for points in x, *blends:
        with SquashWatch() as watch:
            output = victim.call(points)
        scores = scores_of(output, points).detach()
        prediction = read_prediction(scores, victim.reading)
        logits = read_logits(scores, victim.reading)
        logits = logits if final is None else watch.logits(final, points)
        gaps.append(-margin(logits, Goal(prediction)))
        deciding.append(watch.deciding(prediction, victim.classes))
        classes.update(prediction.tolist())
    usual, always = gaps[0].median(), set.intersection(*deciding)
    stepped = torch.cat(gaps[1:]).quantile(0.15) > 0.6 * usual
    saturated = final is None and usual > SATURATED
    return min(always) if (stepped or saturated) and always and len(classes) > 1 else final


def _gives_probabilities(victim: Victim, task: Task, x: Tensor, scores: Tensor) -> bool:
    if looks_like_probabilities(scores) and scores.shape[1] == 1:
        # A logit may lie in [0, 1] on these rows by chance, but hardly far away from them too.
        reach = 4 * x.abs().max().clamp_min(1)
        for _ in range(16):
            far = (x + reach * torch.randn_like(x)).clamp(task.low, task.high)
            scores = torch.cat([scores, victim.output(far)])
    return looks_like_probabilities(scores)


class _Function(nn.Module):
    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.function = function
        self.owner = getattr(function, "__self__", None)  # registers the network of a bound method

    def forward(self, x: Tensor) -> Any:
        return self.function(x)
