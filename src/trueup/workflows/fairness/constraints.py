"""Enforce equalised odds or demographic parity by a tilt, and verify it on other rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trueup.bias.groups import Groups
from trueup.bias.metrics import Gap, GroupMetrics
from trueup.bias.parity import TOLERANCES, Tilt, fit_tilt, with_combinations
from trueup.errors import InputError, listed
from trueup.numerics.arrays import Flags, Floats
from trueup.numerics.metrics import paired_scores
from trueup.report.result import count, percent
from trueup.report.verification import Stage
from trueup.workflows.fairness.account import (
    TITLE,
    describe,
    figures,
    group_table,
    measure,
    widest_gap,
)
from trueup.workflows.fairness.scores import Scores
from trueup.workflows.fitting.classifiers import Tilted
from trueup.workflows.fitting.stages import Groundwork
from trueup.workflows.model import Model

_DEFAULT = "equalized-odds"
_LEFT_OF_GAP = (0.0, 0.35, 0.65)  # what the default tries, until one is cheap enough
_FELT_RIPPLE = 0.2
_NOISY_FROM = 0.02
_COST_PER_ERROR, _COSTS = 0.1, (0.005, 0.02)


def enforce(groundwork: Groundwork, columns: list[Groups], constraint: str) -> Model:
    """Ship the constraint that the user named, whatever it costs."""
    trials = _Trials(Scores(groundwork, columns, constraint == "equalized-odds"), constraint)
    if np.isnan(trials.plain_gap.value):
        raise InputError(
            f"'{constraint}' has nothing to compare: no class has labelled rows in two groups of "
            f"{listed(groups.name for groups in columns)}."
        )
    return trials.ship(trials.run(TOLERANCES[constraint]))


def narrow_cheaply(groundwork: Groundwork, columns: list[Groups]) -> Model:
    """Narrow an equalised-odds gap that is surely there, as far as costs little."""
    trials = _Trials(Scores(groundwork, columns, needs_labels=True), _DEFAULT)
    gap, tolerance = trials.plain_gap, TOLERANCES[_DEFAULT]
    if gap.low <= tolerance:
        return trials.leave(
            f"The equalized-odds gap is {describe(gap)}. That is not enough evidence of one over "
            f"{100 * tolerance:.0f} points, so the model is unchanged."
        )
    for left in _LEFT_OF_GAP:
        outcome = trials.run(tolerance + left * (gap.low - tolerance))
        affordable = np.clip(_COST_PER_ERROR * (1 - outcome.score + outcome.gain), *_COSTS)
        if -outcome.gain <= affordable and outcome.gap.low < gap.low - (gap.low - tolerance) / 4:
            return trials.ship(outcome)
    return trials.leave(
        f"The equalized-odds gap is {describe(gap)}. It could not be narrowed for under "
        f"{100 * affordable:.1f} points of {groundwork.verification.metric}, so the model is "
        "unchanged. --method equalized-odds enforces it at any cost."
    )


@dataclass(frozen=True)
class _Outcome:
    """How tilts did on rows that they were not fitted to. ``gain`` is over the plain model."""

    tolerance: float
    logits: Floats
    measured: list[GroupMetrics]
    gap: Gap
    score: float
    gain: float
    margin: float


class _Trials:
    """Tries tolerances. Flags and arrays have an entry for each of the scored rows."""

    def __init__(self, scores: Scores, constraint: str) -> None:
        self._scores, self._work, self._constraint = scores, scores.groundwork, constraint
        self._divisions = with_combinations(scores.columns)
        self._folds = scores.folds[scores.rows]
        self._grouped = scores.rows < len(self._work.evidence.dataset)  # not the trusted rows
        # Copies of a row would make the intervals too narrow.
        stand_in = self._work.evidence.stand_in
        distinct = np.isin(scores.rows, np.flatnonzero(stand_in == np.arange(len(stand_in))))
        self._checked = distinct & (self._folds >= 0)

    @cached_property
    def plain(self) -> list[GroupMetrics]:
        return self._measure(self._scores.plain)

    @cached_property
    def plain_gap(self) -> Gap:
        return widest_gap(self.plain, self._constraint)

    def run(self, tolerance: float) -> _Outcome:
        """Tilt each fold as the others call for."""
        scores, work = self._scores, self._work
        logits = scores.logits.astype(np.float64)
        for fold in np.unique(self._folds[self._folds >= 0]):
            own = self._folds == fold
            tilt = self._fit(scores.logits, ~own, tolerance)
            logits[own] = tilt.logits(logits[own], scores.memberships[own], scores.phases[own])
        measured = self._measure(logits)
        (plain, score), margins = paired_scores(
            work.verification.metric,
            work.beliefs.given(scores.rows[self._checked]),
            [self.plain[0].predicted, measured[0].predicted],
            work.task.seed,
        )
        gap = widest_gap(measured, self._constraint)
        gain, margin = float(score - plain), float(margins[1])
        return _Outcome(tolerance, logits, measured, gap, float(score), gain, margin)

    def ship(self, outcome: _Outcome) -> Model:
        """The model with a tilt that is fitted to all scored rows."""
        scores, work, gain, margin = self._scores, self._work, outcome.gain, outcome.margin
        base = scores.base()
        tilt = self._fit(scores.of_refit(base), self._grouped, outcome.tolerance)
        verdict = (
            f"The {self._constraint} gap is now {describe(outcome.gap)}; without the constraint it "
            f"is {describe(self.plain_gap)}. {work.verification.metric.capitalize()} changes by "
            f"{100 * gain:+.1f} points ({100 * (gain - margin):+.1f} to "
            f"{100 * (gain + margin):+.1f})."
        )
        if outcome.tolerance > TOLERANCES[self._constraint]:
            verdict += " Narrowing it further costs more; --method equalized-odds does so anyway."
        elif outcome.gap.low > outcome.tolerance:
            verdict += f" The aim of {count(round(100 * outcome.tolerance), 'point')} was missed."
        elif outcome.gap.high > 0.1 + outcome.tolerance:
            verdict += " Some groups have too few rows to verify that it is small."
        verdict += self._noise_caveat()
        metrics = figures(outcome.measured) | figures(self.plain, "plain_")
        metrics |= {"method": self._constraint, "tolerance": outcome.tolerance}
        stage = Stage(
            TITLE,
            verdict,
            group_table({"plain": self.plain, "shipped": outcome.measured}),
            f"{self._basis()} {self._means(tilt)}",
            metrics,
        )
        judging = np.searchsorted(scores.rows, work.split.judging)
        classifier = Tilted(base, scores.readers(), tilt)
        return work.assemble(classifier, outcome.logits[judging].astype(np.float32), stage=stage)

    def leave(self, verdict: str) -> Model:
        """The model as it was, with its figures."""
        metrics = {"method": "plain"} | figures(self.plain)
        table = group_table({"plain": self.plain})
        verdict += self._noise_caveat()
        return self._work.unchanged(Stage(TITLE, verdict, table, self._basis(), metrics))

    def _fit(self, logits: Floats, among: Flags, tolerance: float) -> Tilt:
        scores, among = self._scores, among & self._grouped
        rows = scores.rows[among]
        return fit_tilt(
            logits[among],
            self._work.beliefs.labels[rows],
            scores.memberships[among],
            [groups.take(rows) for groups in self._divisions],
            self._constraint,
            tolerance=tolerance,
            phases=scores.phases[among],
        )

    def _measure(self, logits: Floats) -> list[GroupMetrics]:
        rows, predicted = self._scores.rows[self._checked], logits[self._checked].argmax(axis=1)
        return measure(self._work, self._divisions, rows, predicted)

    def _noise_caveat(self) -> str:
        noise = self._work.verification.noise_rate
        if self._constraint != "equalized-odds" or noise < _NOISY_FROM:
            return ""
        return (
            f" About {percent(noise)} of the labels seem wrong, and the gap is measured against "
            "them. Wrong labels alone open a gap where the groups' shares of a class differ."
        )

    def _basis(self) -> str:
        return (
            f"Percentages with 95% intervals, on {count(self._checked.sum(), 'row')} as labelled. "
            "Each was predicted by a model and thresholds that were fitted to other rows."
        )

    def _means(self, tilt: Tilt) -> str:
        pairs = list(zip(self._scores.columns, self._scores.lookups, strict=True))
        sentences = []
        if read := [groups.name for groups, lookup in pairs if lookup]:
            sentences.append(
                f"Thresholds depend on {listed(read)}; a new group gets those of empty cells, or "
                "else the plain ones."
            )
        if guessed := [groups.name for groups, lookup in pairs if not lookup]:
            sentences.append(
                f"Predicting does not need {listed(guessed)}: thresholds depend on each group's "
                "chance, given the features."
            )
        if tilt.ripples.max() > _FELT_RIPPLE:
            sentences.append(
                "Thresholds were not enough, so close calls in the better-served groups are "
                "deliberately made less accurate."
            )
        return " ".join(sentences)
