"""Find out what stands between an attack and useful gradients, and how to get past it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from trueup.errors import listed
from trueup.numerics.ascent import Ball, length, unit
from trueup.robustness.attacks.base import Iterative, State, generator
from trueup.robustness.attacks.climb import Climb
from trueup.robustness.attacks.square import Square
from trueup.robustness.bridges import Bridge, BridgeCuts, BridgeEntry
from trueup.robustness.losses import Goal, margin
from trueup.robustness.result import Obstacle
from trueup.robustness.session import probe_rows
from trueup.robustness.task import Task
from trueup.robustness.victim import SATURATED, VOTES, NoGradientError, Victim

DRAWS = 10  # of a random model, per step


@dataclass(frozen=True)
class Diagnosis:
    """How to search a model.

    Attributes:
        view: The model, with BPDA and EOT where they are needed.
        obstacles: What was seen and done.
        has_gradient: Whether the view gives any.
        needs_scores: Whether its gradients are approximate, or absent.
        rigid: Whether softening its backward pass was tried and changed nothing.
    """

    view: Victim
    obstacles: tuple[Obstacle, ...]
    has_gradient: bool
    needs_scores: bool
    rigid: bool = False


def diagnose(victim: Victim, task: Task) -> Diagnosis:
    """Test a few rows for random, vanishing, shattered and missing gradients."""
    obstacles, (ball, goal, lead) = [], _pilot(victim, task)
    if victim.random:
        seen = "The same input gives different outputs from call to call."
        answer = (
            f"Gradients were averaged over {DRAWS} draws (EOT), and each prediction is the most "
            f"common of {VOTES} fresh draws."
        )
        obstacles.append(Obstacle("random", seen, answer))
    if victim.reading != "logits" or victim.source is not None:
        seen = "The model returns squashed scores, whose gradients vanish where it is sure."
        source = "logarithms of them" if victim.source is None else "logits before them"
        obstacles.append(Obstacle("vanishing", seen, f"The {source} were attacked."))
    elif (gap := -float(lead.median())) > SATURATED:
        seen = f"The top logit leads by about {gap:,.0f}, so cross-entropy has no gradient."
        obstacles.append(Obstacle("vanishing", seen, "The margin between logits was attacked."))
    view = replace(victim, draws=DRAWS if victim.random else 1)
    bridge, bridged = best_bridge(view, task)
    if bridge is not None:
        seen = f"The gradient is cut or scrambled inside the model, by {listed(sorted(bridged))}."
        then = "" if victim.random else ", and score-based search followed"
        obstacles.append(
            Obstacle("shattered", seen, f"It was passed straight through (BPDA){then}.")
        )
    elif _direction(view, ball, goal) is None:
        seen = "The model gives no gradient by its input, or only zeros."
        obstacles.append(Obstacle("missing", seen, "The search used its scores alone."))
        return Diagnosis(view, tuple(obstacles), has_gradient=False, needs_scores=True)
    view, approximate = replace(view, bridge=bridge), bridge is not None
    if approximate or victim.random:
        return Diagnosis(view, tuple(obstacles), has_gradient=True, needs_scores=approximate)
    exact, soft = (_gain(Climb(steps=5, softness=s), view, ball, goal, lead) for s in (0, 0.15))
    if soft > 1.05 * exact > 0:
        seen = f"An attack gets {soft / exact - 1:.0%} further if it sees past inactive units."
        answer = "Activations and poolings were smoothed in the backward pass."
        obstacles.append(Obstacle("misleading", seen, answer))
    return Diagnosis(view, tuple(obstacles), True, needs_scores=False, rigid=soft == exact)


def best_bridge(victim: Victim, task: Task) -> tuple[Callable[[Tensor], Bridge] | None, set[str]]:
    """The bridge under which a short attack gains most, if any helps, and what it bridges."""
    ball, goal, lead = _pilot(victim, task)
    single = replace(victim, draws=1)
    rivals, directions = {}, [_direction(single, ball, goal)]
    for kind in BridgeCuts, BridgeEntry:
        used: list[Bridge] = []
        direction = _direction(replace(single, bridge=_recorded(kind, used)), ball, goal)
        if direction is None or not used[0].bridged:
            continue
        if not any(_alike(direction, other) for other in directions):
            rivals[kind] = used[0].bridged
            directions.append(direction)

    if not rivals:
        return None, set()
    climb = Climb(steps=5, softness=0.06)
    plain = Square(steps=2) if directions[0] is None else climb  # what a bridge has to beat
    best, most = None, _gain(plain, victim, ball, goal, lead)
    for kind in rivals:
        gained = _gain(climb, replace(victim, bridge=kind), ball, goal, lead)
        if gained > 1.02 * most + victim.slack / len(lead):
            best, most = kind, gained
    return best, rivals[best] if best else set()


def _gain(attack: Iterative, victim: Victim, ball: Ball, goal: Goal, lead: Tensor) -> float:
    """By how much an attack, which no success ends, raises the mean margin."""
    state = State(goal=goal, ball=ball, random=generator(0))
    return float((attack.run(replace(victim, slack=math.inf), state)[1] - lead).mean())


def _pilot(victim: Victim, task: Task) -> tuple[Ball, Goal, Tensor]:
    """A few rows, the goal of changing their prediction, and their margins."""
    ball = task.ball(probe_rows(task, 24))
    if not 0 < task.eps < math.inf:
        radius = float(ball.distance(ball.centre + 0.05 * ball.scale)[0])
        ball = replace(ball, radius=radius)
    logits = victim.logits(ball.centre)
    goal = Goal(logits.argmax(dim=1))
    return ball, goal, margin(logits, goal)


def _direction(victim: Victim, ball: Ball, goal: Goal) -> Tensor | None:
    """The unit gradient of the margin, unless no row has one. A random model draws the same."""
    device = ball.centre.device
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            gradient = victim.loss_gradient(ball.centre, margin, goal)
    except NoGradientError:
        return None
    return unit(gradient) if gradient.any() else None


def _alike(direction: Tensor, other: Tensor | None) -> bool:
    return other is not None and bool(length(direction - other).mean() < 0.1)


def _recorded(kind: type[Bridge], used: list[Bridge]) -> Callable[[Tensor], Bridge]:
    def build(source: Tensor) -> Bridge:
        used.append(kind(source))
        return used[-1]

    return build
