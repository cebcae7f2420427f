"""What ``fit`` tried, and how each did on held-out rows."""

from __future__ import annotations

from dataclasses import dataclass

from trueup.report.result import count, percent


@dataclass(frozen=True)
class Trial:
    """One way of training.

    Attributes:
        name: The method, or ``plain``.
        score: The metric on held-out rows.
        gain: Over plain training.
        low: The lower end of the gain's 95% interval.
        high: The upper end.
    """

    name: str
    score: float
    gain: float
    low: float
    high: float


@dataclass(frozen=True)
class Verification:
    """The evidence behind a model.

    Attributes:
        metric: What was maximised.
        chosen: The trial that was refitted on all rows.
        trials: Plain training first.
        learner: What plain training trains.
        rows: Rows that the final model was trained on.
        held_out: Rows that the trials were scored on.
        trusted: Whether those were the ``clean`` rows.
        corrected: Whether the scores allow for wrong labels among them.
        noise_rate: The estimated share of wrong training labels.
        left_out: Columns that restate the label.
    """

    metric: str
    chosen: str
    trials: list[Trial]
    learner: str
    rows: int
    held_out: int
    trusted: bool
    corrected: bool
    noise_rate: float
    left_out: list[str]

    @property
    def shipped(self) -> Trial:
        """The chosen trial."""
        return next(trial for trial in self.trials if trial.name == self.chosen)

    @property
    def verdict(self) -> str:
        """The outcome in a sentence."""
        trial = self.shipped
        if len(self.trials) == 1:
            return "No remedy was called for, so the model is the plain one."
        if trial is self.trials[0]:
            return "No remedy beat plain training, so the model is the plain one."
        sure = "" if trial.low > 0 else ", which could be chance"
        return (
            f"'{trial.name}' beat plain training by {100 * trial.gain:.1f} points of {self.metric} "
            f"(95% interval {100 * trial.low:+.1f} to {100 * trial.high:+.1f}){sure}."
        )

    @property
    def method(self) -> str:
        """How the figures were obtained."""
        basis = "trusted row" if self.trusted else "held-out row"
        correction = ", allowing for their wrong labels" if self.corrected else ""
        if not (self.trusted or self.corrected):
            correction = " as labelled, since this data cannot tell which of those labels are wrong"
        return (
            f"An estimated {percent(self.noise_rate)} of the labels are wrong. Each method was "
            "scored on "
            f"{count(self.held_out, basis)}{correction}; the chosen one was then refitted on all "
            f"{self.rows:,}."
        )

    def table(self) -> list[list[str]]:
        """The trials, under a header."""
        return [["Method", self.metric.capitalize(), "Gain", "95% interval"]] + [
            [t.name, f"{100 * t.score:.1f}"]
            + (
                [f"{100 * t.gain:+.1f}", f"{100 * t.low:+.1f} to {100 * t.high:+.1f}"]
                if at
                else ["", ""]
            )
            for at, t in enumerate(self.trials)
        ]

    def __str__(self) -> str:
        table = self.table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]
        dropped = [f"Left out, since it restates the label: {name}" for name in self.left_out]
        return "\n".join([self.verdict, "", *lines, "", self.method, *dropped])
