"""What ``fit`` tried, and how each did on held-out rows."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from trueup.errors import listed
from trueup.numerics.arrays import Floats
from trueup.report.result import count, percent


@dataclass(frozen=True)
class Trial:
    """One way of training.

    Attributes:
        name: The method, or ``plain``.
        score: The metric on held-out rows.
        gain: Over the first trial.
        low: The lower end of the gain's 95% interval.
        high: The upper end.
    """

    name: str
    score: float
    gain: float
    low: float
    high: float


def trials_of(names: list[str], scores: Floats, margins: Floats) -> list[Trial]:
    """Trials from their scores, and the margins of their gains over the first."""
    scores = scores - max(scores.max() - 1, 0)  # an estimate can pass 100% by chance
    gains = scores - scores[0]
    figures = np.column_stack([scores, gains, gains - margins, gains + margins]).clip(-1, 1)
    return [Trial(name, *line) for name, line in zip(names, figures.tolist(), strict=True)]


@dataclass(frozen=True)
class Stage:
    """The account of a step that follows training, such as adapting to new data.

    Attributes:
        title: The question that it answers.
        verdict: The outcome, in a sentence or two.
        table: Figures under a header; it may be empty.
        method: How they were obtained.
        metrics: The same for programs: numbers and names.
    """

    title: str
    verdict: str
    table: list[list[str]]
    method: str
    metrics: dict[str, float | str] = field(default_factory=dict)

    def __str__(self) -> str:
        parts = self.title, self.verdict, _aligned(self.table), self.method
        return "\n\n".join(filter(None, parts))


def _aligned(table: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)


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
        dropped = [f"Left out, since it restates the label: {name}" for name in self.left_out]
        return "\n".join([self.verdict, "", _aligned(self.table()), "", self.method, *dropped])


@dataclass(frozen=True)
class VoteVerification(Verification):
    """The evidence behind a model trained on votes. The first trial is the trusted rows alone.

    Attributes:
        uncovered: Rows without a vote, which nothing was trained on.
        shared: Rows that were left out because they copy a trusted row.
        lacking: The classes that no trusted row has.
        unplaced: Items with votes that the data lacks.
    """

    uncovered: int
    shared: int
    lacking: list[str]
    unplaced: int = 0

    @property
    def verdict(self) -> str:
        """The outcome in a sentence."""
        trial = self.shipped
        if not self.trusted:
            return (
                "Not verified: with no trusted rows, the score only shows how well the model "
                "agrees with the votes. Label a random 100 rows or more, and pass them as --clean."
            )
        if trial.name.startswith("clean"):
            besides = ", with stand-ins for the classes that they lack" * bool(self.lacking)
            return f"The votes did not clearly help. The model is of the trusted rows{besides}."
        sure = "" if trial.low > 0 else ", which could be chance"
        return (
            f"The model is '{trial.name}'. It scored {100 * trial.gain:+.1f} points of "
            f"{self.metric} against the trusted rows alone (95% interval "
            f"{100 * trial.low:+.1f} to {100 * trial.high:+.1f}){sure}."
        )

    @property
    def method(self) -> str:
        """How the figures were obtained."""
        sentences = [
            f"Each method was scored on {count(self.held_out, 'trusted row')}, a fifth at a time, "
            "by models made without that fifth. Of those within a standard error of the best, the "
            "one with the least log loss was refitted."
            if self.trusted
            else f"The score, confidences and prediction sets refer to the consensus on "
            f"{count(self.held_out, 'held-out row')}, not to true labels."
        ]
        if self.uncovered:
            sentences.append(f"No source votes on {count(self.uncovered, 'row')}.")
        if self.unplaced:
            sentences.append(f"The data lacks {count(self.unplaced, 'item')} that the votes name.")
        if self.shared:
            sentences.append(
                f"The data shares {count(self.shared, 'row')} with the trusted set; their votes "
                "were not trained on."
            )
        if self.lacking:
            sentences.append(
                f"The trusted set lacks {listed(self.lacking)}, so the scores and prediction sets "
                "say nothing about such rows. Every method learnt those classes from the votes."
            )
        return " ".join(sentences)


@dataclass(frozen=True)
class RobustVerification(Verification):
    """The evidence behind a model trained against an attack. Trials are scored under that attack.

    Attributes:
        threat: What the attack may do.
        clean: Each trial's score with no attack.
        certified: Each trial's score if only the rows with a proof count.
        constant: The score of always giving one answer, which no attack can change.
    """

    threat: str
    clean: list[float]
    certified: list[float]
    constant: float

    @property
    def verdict(self) -> str:
        """The outcome in a sentence or two."""
        trial, at = self.shipped, self.trials.index(self.shipped)
        text = (
            f"When {self.threat}, '{trial.name}' keeps at most {100 * trial.score:.1f}% "
            f"{self.metric}"
        )
        if at:
            text += (
                f", and plain training {100 * self.trials[0].score:.1f}%. Without an attack they "
                f"score {100 * self.clean[at]:.1f}% and {100 * self.clean[0]:.1f}%."
            )
        else:
            text += ". No defence did better, so the model is the plain one."
        if trial.score <= self.constant + 0.01:
            text += (
                " That is no better than always giving the same answer: the radius is too large "
                "for this data, or the rows too few."
            )
        return text

    @property
    def method(self) -> str:
        """How the figures were obtained."""
        labels = "as labelled. The true score under attack lies between certified and attacked"
        if self.corrected:
            labels = "whose labels were read as classes that they are not, so scores are noisy"
        basis = "trusted row" if self.trusted else "held-out row"
        return (
            f"Each network was trained on {self.rows:,} rows and scored on "
            f"{count(self.held_out, basis)}, {labels}. The model is the very network that was "
            "attacked."
        )

    def table(self) -> list[list[str]]:
        """The trials, under a header."""
        header, *lines = super().table()
        figures = zip(lines, self.clean, self.certified, strict=True)
        return [[header[0], "Clean", "Certified", "Attacked", *header[2:]]] + [
            [name, f"{100 * clean:.1f}", f"{100 * proved:.1f}", *rest]
            for (name, *rest), clean, proved in figures
        ]
