"""The evidence behind a model that was trained for the sake of rare rows."""

from __future__ import annotations

from dataclasses import dataclass

from trueup.report.result import count
from trueup.report.verification import Trial, Verification


@dataclass(frozen=True)
class RareVerification(Verification):
    """Each trial is also scored on the rows that the user's method is for.

    Attributes:
        rare: The trials again, by their mean recall of the classes on those rows.
        rare_rows: How many rows those are: all the held-out ones, or each class's most unusual.
        asked: The best of the user's methods for rare rows.
    """

    rare: list[Trial]
    rare_rows: int
    asked: str

    @property
    def verdict(self) -> str:
        """The outcome, and what it costs."""
        at = [trial.name for trial in self.trials].index(self.asked)
        where = " on the rarest rows" * self._sliced
        figures = (
            f"Against plain training, it changes balanced accuracy{where} by "
            f"{_change(self.rare[at])}, and {self.metric} on all rows by "
            f"{_change(self.trials[at])}."
        )
        if self.chosen == self.asked:
            vain = self.rare[at].gain <= 0 and self.trials[at].gain <= 0
            doubt = " Nothing here shows that it helps." * vain
            return f"The model is '{self.asked}', as asked. {figures}{doubt}"
        return (
            f"'{self.asked}' clearly lost more than it won, so the model is '{self.chosen}'. "
            f"{figures}"
        )

    @property
    def method(self) -> str:
        """How the figures were obtained."""
        if not self._sliced:
            return super().method
        return (
            f"{super().method} The rarest are the {count(self.rare_rows, 'row')} farthest from "
            "their class, as labelled. They only stand in for hidden groups: to measure a group "
            "that you know, name it with --group."
        )

    def table(self) -> list[list[str]]:
        """The trials, under a header."""
        rare = ["Rarest rows" if self._sliced else "Balanced"]
        rare += [f"{100 * trial.score:.1f}" for trial in self.rare]
        return [[*line, cell] for line, cell in zip(super().table(), rare, strict=True)]

    @property
    def _sliced(self) -> bool:
        return self.rare_rows < self.held_out


def _change(trial: Trial) -> str:
    if trial.low == trial.high == 0:  # an interval of no width would claim too much
        return "nothing (the same rows are right)"
    gain, low, high = (f"{100 * value:+.1f}" for value in (trial.gain, trial.low, trial.high))
    return f"{gain} points (95% interval {low} to {high})"
