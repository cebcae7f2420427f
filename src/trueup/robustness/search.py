"""Spend the budget where a row may still break.

The search goes through stages of growing cost. For each row and rival class it knows the *gap*
that is left to close, and how much the attacks have *gained* so far. A stage takes on a row or
pair if ``gap <= reach * gained + patience * (gained in the last stage)``. That rule looks at no
other row and ignores the scale of the logits.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from trueup.robustness.attacks.base import Iterative, State, generator
from trueup.robustness.attacks.climb import Climb
from trueup.robustness.attacks.square import Square
from trueup.robustness.diagnosis import Diagnosis
from trueup.robustness.losses import Goal
from trueup.robustness.result import Obstacle
from trueup.robustness.secants import MOST_VALUES, with_secants
from trueup.robustness.session import recheck
from trueup.robustness.task import Task
from trueup.robustness.victim import Victim

RIVALS = 9  # the most classes that one row is attacked against, one by one


@dataclass(frozen=True)
class Stage:
    """One attack, and the rows that it takes on.

    Attributes:
        attack: What to run.
        reach: See the module's rule.
        patience: Likewise.
        aim: Against all classes at once; against each rival of the rows that pass the rule; or
            against the rivals that pass it themselves.
        start: At the centre, at random, or at the row's best point.
    """

    attack: Iterative
    reach: float = math.inf
    patience: float = 0.0
    aim: Literal["all", "each", "near"] = "all"
    start: Literal["centre", "random", "best"] = "centre"


GRADIENTS = (
    Stage(Climb(steps=4)),
    Stage(Climb(steps=10, softness=0.1), reach=4),
    Stage(Climb(steps=4), reach=1, patience=2, aim="each"),
    Stage(Climb(steps=15), reach=0.5, aim="near"),
    Stage(Climb(steps=40, softness=0.1), reach=0.2, patience=2, aim="near", start="random"),
    Stage(Climb(steps=40, softness=0.01, step_size=0.5, blur=0), 0.1, 2, start="best"),
)
SECANTS = (
    Stage(Climb(steps=4), reach=20),
    Stage(Climb(steps=3), reach=1, aim="each"),
    Stage(Climb(steps=10, step_size=0.5, blur=0), reach=0.1, patience=2, start="best"),
)
GLANCE = Stage(Square(steps=1))
FIRST_SCORES = Stage(Square(steps=100))
SCORES = (
    Stage(Square(steps=400), reach=5, patience=5),
    Stage(Square(steps=1500), reach=1, patience=4),
    Stage(Square(steps=3000, share=0.1), reach=0.3, patience=4, start="best"),
)
SECOND_OPINION = Stage(Square(steps=40, share=0.1), start="best")

MISLEADING = Obstacle(
    "misleading",
    "Changes made at random raised the loss where its gradients could not.",
    "Score-based search followed the gradient attacks.",
)


class Search:
    """The search of some correctly classified rows, a few batches of them, within one ball.

    Attributes:
        best: The worst input so far for each row.
        prediction: The real model's class for ``best``, once :meth:`run` has returned.
        misled: Whether score-based search showed up the gradients.
    """

    def __init__(self, diagnosis: Diagnosis, task: Task, rows: Tensor, seed: int) -> None:
        self.diagnosis, self.victim, self.task = diagnosis, diagnosis.view, task
        self.ball, self.goal, self.seed = task.ball(rows), task.goal[rows], seed
        self.best, self.prediction = self.ball.centre.clone(), self.goal.classes.clone()
        parts = self.ball.centre.split(task.batch_size)
        self.first = _leads(torch.cat([self.victim.logits(x) for x in parts]), self.goal)
        self.leads, self.earlier = self.first.clone(), self.first
        self.merit = self.first.amax(dim=1).to(self.best.dtype).clamp_max(0)
        self.misled = False

    @property
    def standing(self) -> Tensor:
        """The rows that have not been broken."""
        return self.prediction == self.goal.classes

    def run(self) -> None:
        """Go through the stages that the model calls for."""
        if self.diagnosis.has_gradient:
            for stage in GRADIENTS:
                self._play(stage, self.victim)
            self.misled = not self.diagnosis.needs_scores and self._scores_do_better()
        if self.misled or self.diagnosis.needs_scores:
            self._search_scores()
        self._confirm(self.standing)

    def _search_scores(self) -> None:
        if self.victim.random and self.diagnosis.has_gradient and not self.misled:
            return  # noise drowns the small changes that this search lives on
        values = self.best[0].numel()
        self._play(FIRST_SCORES, self.victim)
        if not self.diagnosis.has_gradient and values <= MOST_VALUES:
            for stage in SECANTS:
                self._play(stage, with_secants(self.victim, self.task))
        for stage in SCORES:
            steps = min(stage.attack.steps, 100 * values) // self.victim.draws
            self._play(replace(stage, attack=replace(stage.attack, steps=steps)), self.victim)

    def _scores_do_better(self) -> bool:
        """Whether one random try often beats the gradients, or a few improve on their best."""
        rows, before = self.standing, self.merit.clone()
        gained = before - self.first.amax(dim=1)
        if not rows.any():
            return False
        self._play(GLANCE, self.victim)
        beaten = (gained <= 0) | (self.merit > before + 2 * self.victim.slack)
        if beaten[rows].float().mean() > 0.1:
            return True
        closeness = (before / gained).where(self.standing & (gained > 0), -math.inf)
        nearest = closeness.topk(min(8, int((closeness > -math.inf).sum()))).indices
        self._attack(SECOND_OPINION, self.victim, nearest, None)
        improved = (self.merit - before > 0.05 * gained + 2 * self.victim.slack)[nearest]
        return bool(improved.sum() > len(nearest) / 4)

    def _play(self, stage: Stage, view: Victim) -> None:
        """Run a stage on the rows or pairs that pass its rule."""
        gained, lately = self.leads - self.first, self.leads - self.earlier
        gained, lately = gained.nan_to_num_(0), lately.nan_to_num_(0)  # in the row's own class
        if stage.aim != "near":  # what one class gained shows what another might
            gained, lately = gained.amax(dim=1, keepdim=True), lately.amax(dim=1, keepdim=True)
        near = -self.leads <= stage.reach * gained + stage.patience * lately
        if stage.reach == math.inf or isinstance(stage.attack, Square):
            near |= gained <= 0  # a plateau tells nothing of what lies beyond it
        near &= self.standing[:, None]
        self.earlier = self.leads.clone()
        if stage.aim == "all":
            self._attack(stage, view, near.any(dim=1).nonzero()[:, 0], None)
            return
        rivals = self.leads.topk(min(RIVALS, self.leads.shape[1] - 1)).indices
        chosen = near.gather(1, rivals) if stage.aim == "near" else near.any(dim=1, keepdim=True)
        ranks, rows = chosen.expand_as(rivals).T.nonzero().unbind(dim=1)  # likeliest rivals first
        self._attack(stage, view, rows, rivals[rows, ranks])

    def _attack(self, stage: Stage, view: Victim, rows: Tensor, rivals: Tensor | None) -> None:
        """Attack rows, which may repeat, a batch at a time."""
        self.seed += 1
        waiting = torch.arange(len(rows), device=rows.device)
        while len(waiting := waiting[self.standing[rows[waiting]]]):
            now, waiting = waiting[: self.task.batch_size], waiting[self.task.batch_size :]
            batch = rows[now]
            state = State(goal=self.goal[batch], ball=self.ball[batch], places=batch)
            state.random, state.observer = generator(self.seed), self._observe
            if rivals is not None:
                state.rival = rivals[now]
            if stage.start != "centre":
                random = stage.start == "random"
                state.point = state.ball.sample(state.random) if random else self.best[batch]
            self._keep(batch, *stage.attack.run(view, state))

    def _observe(self, state: State) -> None:
        leads = _leads(state.logits, state.goal)
        self.leads.scatter_reduce_(0, state.places[:, None].expand_as(leads), leads, "amax")

    def _keep(self, rows: Tensor, found: Tensor, merits: Tensor) -> None:
        """Keep each row's best find, and confirm those that claim to have broken it."""
        before = self.merit.clone()
        self.merit.scatter_reduce_(0, rows, merits, "amax")
        places = torch.arange(len(rows), device=rows.device).where(merits == self.merit[rows], -1)
        winner = torch.full_like(self.prediction, -1).scatter_reduce_(0, rows, places, "amax")
        better = self.merit > before
        self.best[better] = found[winner[better]]
        self._confirm(better & (self.merit >= 0))

    def _confirm(self, flagged: Tensor) -> None:
        if not flagged.any():
            return
        for rows in flagged.nonzero()[:, 0].split(self.task.batch_size):
            self.best[rows], self.prediction[rows] = recheck(
                self.victim, self.ball[rows], self.best[rows]
            )
        self.merit.clamp_max_(0)  # so that a claim that failed stands in the way of no other


def _leads(logits: Tensor, goal: Goal) -> Tensor:
    """By how much each class leads the row's own, which gets minus infinity."""
    own, others = goal.split(logits)
    return others.sub_(own[:, None])
