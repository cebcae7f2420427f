"""Spend the budget where a row may still break: the search behind ``evaluate``."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from trueup.robustness import stages
from trueup.robustness.attacks.base import Iterative, State, generator
from trueup.robustness.diagnosis import Diagnosis
from trueup.robustness.losses import Goal
from trueup.robustness.result import Obstacle
from trueup.robustness.secants import MOST_VALUES, with_secants
from trueup.robustness.session import recheck
from trueup.robustness.stages import Stage
from trueup.robustness.task import Task
from trueup.robustness.victim import Victim

RIVALS = 9  # the most classes that one row is attacked against, one by one

_BY_SCORES = "Score-based search followed the gradient attacks."
BEATEN = Obstacle("misleading", "Random changes got further than the gradients did.", _BY_SCORES)
RUGGED = Obstacle("misleading", "The loss is rugged, so ascent was slow to settle.", _BY_SCORES)
PEAKS = Obstacle(
    "misleading",
    "Gradients led to low peaks of the loss, and other starts to much higher ones.",
    "More rows were restarted, also from where score-based search ended.",
)
FLAT = Obstacle(
    "missing",
    "Around some rows the scores hardly changed, as with a model that returns only 0 and 1.",
    "Those rows were searched at random, so they may be less robust than they seem.",
)


class Search:
    """The search of a few batches of correctly classified rows, within one radius.

    Attributes:
        best: The worst input so far for each row.
        prediction: The real model's class for ``best``, once :meth:`run` has returned.
        obstacles: What the search itself ran into.
        leads: The highest lead seen for each row and class; ``first`` holds the untouched rows'.
        merit: The margin of ``best``.
    """

    def __init__(self, diagnosis: Diagnosis, task: Task, rows: Tensor, seed: int) -> None:
        self.diagnosis, self.victim, self.task = diagnosis, diagnosis.view, task
        self.ball, self.goal, self.seed = task.ball(rows), task.goal[rows], seed
        self.best, self.prediction = self.ball.centre.clone(), self.goal.classes.clone()
        parts = self.ball.centre.split(task.batch_size)
        self.first = _leads(torch.cat([self.victim.logits(x) for x in parts]), self.goal)
        self.leads, self.earlier = self.first.clone(), self.first.amax(dim=1)
        self.merit = self.earlier.to(self.best.dtype).clamp_max(0)
        self.obstacles: list[Obstacle] = []
        gap, spread = -self.earlier, self.earlier.quantile(0.75) - self.earlier.quantile(0.25)
        # Where all rows have the same gap, the output moves in steps and small gains mean nothing.
        self._negligible = 0.05 * gap * (len(gap) > 3 and bool(spread < 0.02 * gap.median()))

    @property
    def standing(self) -> Tensor:
        """The rows that have not been broken."""
        return self.prediction == self.goal.classes

    def run(self) -> None:
        """Go through the stages that the model calls for."""
        doubted = self._follow_gradients() if self.diagnosis.has_gradient else self.standing
        if doubted.any():
            self._follow_scores(doubted)
        self._confirm(self.standing)

    def _follow_gradients(self) -> Tensor:
        """Run the gradient stages, and return the rows on which they are not to be trusted."""
        self._play(*stages.OPENING)
        opening = self.leads.amax(dim=1)
        self._play(*stages.OTHER_STARTS)
        late = (self.leads.amax(dim=1) - opening) / self._gained()
        rugged = self.diagnosis.rigid and late[self.standing].nanmedian() > 0.05
        self._play(*stages.AIMED, stages.RESTARTS[0])
        peaks = self._surprised()
        if peaks:
            self._restart()
        self._play(*stages.POLISH)
        if self.diagnosis.needs_scores and not self.victim.random:  # noise drowns a blind search
            return self.standing
        doubted, improvable = self._beaten(), self._improvable()
        if improvable and not peaks:
            self._restart()
            self._play(*stages.POLISH)
        if improvable or doubted.sum() > max(0.1 * len(doubted[self.standing]), 1):
            self.obstacles.append(BEATEN)
        elif rugged:
            self.obstacles.append(RUGGED)
        return self.standing if {BEATEN, RUGGED} & set(self.obstacles) else doubted

    def _restart(self) -> None:
        self.obstacles.append(PEAKS)
        for stage in stages.RESTARTS[1:]:
            self._play(stage)
            if not self._surprised():
                break

    def _surprised(self) -> bool:
        """Whether the last stage made large gains on more than a few rows."""
        return int((self._progress() > 0.1 + self._noise()).sum()) > max(len(self.best) / 200, 1)

    def _beaten(self) -> Tensor:
        """The rows where gradients gained nothing, or less than one random try."""
        self._play(stages.GLANCE)
        return self.standing & ~(self._progress() <= self._noise().where(~self._flat(), -1))

    def _improvable(self) -> bool:
        """Whether score-based search does better on the rows where gradients tried hardest."""
        self.earlier = self.leads.amax(dim=1)
        eligible = self.standing & (self._gained() > 0)
        nearness = (self.earlier / self._gained()).where(eligible, -math.inf)
        nearest = nearness.topk(min(8, int(eligible.sum()))).indices
        for stage in stages.SECOND_OPINIONS:
            self._attack(stage, replace(self.victim, slack=math.inf), nearest, None)
        improved = (self._progress() > 0.06 + self._noise())[nearest]
        return int(improved.sum()) > len(nearest) / 4

    def _follow_scores(self, among: Tensor) -> None:
        self._play(stages.FIRST_SCORES, among=among)
        values, ahead = self.best[0].numel(), not self.diagnosis.has_gradient or self._surprised()
        blind = BEATEN in self.obstacles or (ahead and self.diagnosis.needs_scores)
        if blind and ahead and values <= MOST_VALUES:
            self._play(*stages.SECANTS, view=with_secants(self.victim, self.task), among=among)
        for stage in stages.SCORES:
            steps = min(stage.attack.steps, 500 + 100 * values) // self.victim.draws
            reach = stage.reach if blind else stage.reach / 4  # gradients have made a good start
            stage = replace(stage, attack=replace(stage.attack, steps=steps), reach=reach)
            self._play(stage, among=among, plateaus=blind)
        if (self.standing & self._flat()).any():
            self.obstacles.append(FLAT)

    def _gained(self) -> Tensor:
        """The most that any rival of each row has gained, which shows what another might."""
        return (self.leads - self.first).nan_to_num_(0).amax(dim=1)

    def _flat(self) -> Tensor:
        """The rows whose scores have told nothing so far."""
        return self._gained() <= self._negligible

    def _narrowed(self) -> Tensor:
        return self.leads.amax(dim=1) - self.earlier

    def _progress(self) -> Tensor:
        """What the last stage did, as a share of what all did."""
        return self._narrowed() / self._gained()

    def _noise(self) -> Tensor:
        """The progress that rounding, or a random model's luck, could feign."""
        return 2 * self.victim.slack / self._gained()

    def _play(
        self,
        *plan: Stage,
        view: Victim | None = None,
        among: Tensor | None = None,
        plateaus: bool = False,
    ) -> None:
        """Run each stage where its rule holds, and on ``plateaus`` where nothing was gained."""
        for stage in plan:
            gained = self._gained()[:, None]
            near = -self.leads <= stage.reach * gained + stage.patience * self._narrowed()[:, None]
            if plateaus or stage.reach == math.inf:
                near |= self._flat()[:, None]
            near &= (self.standing if among is None else self.standing & among)[:, None]
            self.earlier = self.leads.amax(dim=1)
            if stage.aimed:
                rivals = self.leads.topk(min(RIVALS, self.leads.shape[1] - 1)).indices
                ranks, rows = near.gather(1, rivals).T.nonzero().unbind(dim=1)  # likeliest first
                self._attack(stage, view or self.victim, rows, rivals[rows, ranks])
            else:
                self._attack(stage, view or self.victim, near.any(dim=1).nonzero()[:, 0], None)

    def _attack(self, stage: Stage, view: Victim, rows: Tensor, rivals: Tensor | None) -> None:
        """Attack rows, which may repeat, a batch at a time."""
        self.seed += 1
        waiting = torch.arange(len(rows), device=rows.device)
        while len(waiting := waiting[self.standing[rows[waiting]]]):
            now, waiting = waiting[: self.task.batch_size], waiting[self.task.batch_size :]
            state = self._begin(stage, view, rows[now])
            state.places, state.observer = rows[now], self._observe
            if rivals is not None:
                state.rival = rivals[now]
            self._keep(rows[now], *stage.attack.run(view, state))

    def _begin(self, stage: Stage, view: Victim, rows: Tensor) -> State:
        ball, goal, random = self.ball[rows], self.goal[rows], generator(self.seed)
        state = State(goal=goal, ball=ball, random=random)
        if isinstance(stage.start, Iterative):
            state.point = stage.start.search(replace(view, draws=1), goal, ball, random)
        elif stage.start == "best":
            state.point = self.best[rows]
        elif stage.start != "own":
            way = torch.randn(ball.centre.shape[1:], generator=random).to(ball.centre)
            if stage.start != "corner":
                way.fill_(1 if stage.start == "raised" else -1)
            state.point = ball.ascend(ball.centre, way.expand_as(ball.centre), ball.radius)
        return state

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
            checked = recheck(self.victim, self.ball[rows], self.best[rows])
            self.best[rows], self.prediction[rows] = checked
        self.merit.clamp_max_(-1e-30)  # so that a claim that failed stands in the way of no other


def _leads(logits: Tensor, goal: Goal) -> Tensor:
    """By how much each class leads the row's own, which gets minus infinity."""
    own, others = goal.split(logits)
    return others.sub_(own[:, None])
