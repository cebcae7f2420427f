"""The run of an attack over a data set, whatever the form of its rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trueup.errors import InputError
from trueup.models.adapter import take
from trueup.numerics.arrays import Flags, Ints, rank_within, sample_rows
from trueup.progress import progress_bar
from trueup.report.exhibits import Contrast, Listing
from trueup.robustness.result import Evaluation, Obstacle
from trueup.workflows.attacking.threat import Threat
from trueup.workflows.examples import shorten
from trueup.workflows.subject import Subject

_CORRUPTED_ROWS = 1_000
_EXAMPLES = 12


@dataclass(frozen=True)
class Step:
    """A budget on the way up to the whole threat. Each allows all that the one before does."""

    name: str
    radius: float
    swaps: int = 0


@dataclass
class Outcome:
    """What happened to the rows that were attacked.

    Attributes:
        rows: Their positions in the data set.
        truth: Their labels, as outputs of the model.
        prediction: The model's answer for each.
        mistaken: Its answer for the worst input found.
        survived: How many steps each withstood; -1 if it was wrong to begin with.
        certified: Whether each is proved to withstand the whole threat, if the model allows proof.
        changed: The input that broke each, as text, where it has such a form.
        examples: Some of the rows that were easiest to break.
        corrupted: By corruption and severity, whether each of ``corrupted_rows`` was still right.
        corrupted_rows: Positions in ``rows``.
    """

    rows: Ints
    truth: Ints
    prediction: Ints
    mistaken: Ints
    survived: Ints
    certified: Flags | None = None
    changed: list[str | None] = field(default_factory=list)
    examples: list[Contrast] = field(default_factory=list)
    corrupted: dict[str, dict[str, Flags]] = field(default_factory=dict)
    corrupted_rows: Ints = field(default_factory=lambda: np.zeros(0, int))
    obstacles: dict[str, Obstacle] = field(default_factory=dict)
    forward_passes: int = 0
    backward_passes: int = 0


class Attacker(ABC):
    """Attacks one form of rows. A subclass supplies only what depends on that form.

    Attributes:
        steps: The budgets of the curve; none if the threat allows no change.
        allowed: What the attacker may do, completing "when".
        method: How the attack searches, as a sentence.
        notes: What was decided on the way, as sentences.
        doubts: Why withstanding this attack would not be an all-clear, as actions.
        unprovable: Why the model cannot be certified, as a sentence; empty while it can.
        most_rows: How many rows to attack by default.
        chunk: How many rows to hold in memory at a time.
    """

    steps: list[Step]
    allowed: str
    method: str
    most_rows = 10_000
    chunk = 1 << 30

    def __init__(self, subject: Subject, threat: Threat) -> None:
        self.subject, self.threat = subject, threat
        self.notes: list[str] = []
        self.doubts: list[str] = []
        self.unprovable = "Certificates are for networks that take images or arrays of numbers."
        if subject.view.form != "table" and (threat.frozen or threat.column_bounds):
            raise InputError(
                f"--frozen and --bounds COL=LOW:HIGH are for tables; this model takes "
                f"{subject.view.form}."
            )

    @abstractmethod
    def evaluate(self, batch: Any, labels: Ints) -> tuple[Evaluation, Ints]:
        """Attack a batch; also return how many steps each correct row withstood."""

    @abstractmethod
    def corruptions(self, batch: Any, seed: int) -> Iterator[tuple[str, str, Any]]:
        """Yield each corruption's name, severity, and the batch under it."""

    @abstractmethod
    def contrast(self, before: Any, after: Any) -> dict[str, Any]:
        """The :class:`Contrast` fields that show a batch of one row before and after."""

    def certify(self, batch: Any, labels: Ints, robust: Flags) -> Flags | None:
        """Which rows are proved robust; ``None`` once :attr:`unprovable` says why none can be."""
        return None

    def written(self, before: Any, after: Any) -> list[str | None]:
        """Each changed row for ``rows.csv``."""
        return [None] * len(after)

    def listings(self) -> list[Listing]:
        """More to show about what the attacker could do."""
        return []

    def steps_below(self, result: Evaluation) -> Ints:
        """How many steps lie below the radius that broke each row."""
        return np.searchsorted([step.radius for step in self.steps], result.radius * (1 - 1e-6))

    def run(self) -> Outcome:
        """Attack a sample of the rows, and corrupt a sample of those."""
        subject, threat = self.subject, self.threat
        rows = np.flatnonzero(subject.truth >= 0)
        rows = rows[sample_rows(len(rows), threat.rows or self.most_rows, threat.seed)]
        outcome = Outcome(rows, subject.truth[rows], *np.zeros((3, len(rows)), int))
        outcome.changed = [None] * len(rows)
        outcome.certified = np.zeros(len(rows), bool)
        shown: dict[int, Contrast] = {}
        with progress_bar("Attacking", len(rows)) as advance:
            for part in self._chunks(np.arange(len(rows))):
                shown |= self._attack(outcome, part)
                shown = {at: shown[at] for at in _easiest(outcome, np.array(list(shown), int))}
                advance(len(part))
        outcome.examples = list(shown.values())
        self._corrupt(outcome)
        return outcome

    def _attack(self, outcome: Outcome, part: Ints) -> dict[int, Contrast]:
        batch, names = self.subject.inputs(outcome.rows[part]), self.subject.classes
        result, survived = self.evaluate(batch, outcome.truth[part])
        outcome.prediction[part] = result.prediction
        outcome.mistaken[part] = result.adversarial_prediction
        outcome.survived[part] = np.where(result.correct, survived, -1)
        outcome.forward_passes += result.forward_passes
        outcome.backward_passes += result.backward_passes
        outcome.obstacles = {o.kind: o for o in result.obstacles} | outcome.obstacles
        if outcome.certified is not None:
            if (proved := self.certify(batch, outcome.truth[part], result.robust)) is None:
                outcome.certified = None
            else:
                outcome.certified[part] = proved

        broken = np.flatnonzero(result.correct & ~result.robust) if self.steps else part[:0]
        written = self.written(take(batch, broken), take(result.adversarial, broken))
        for at, text in zip(part[broken], written, strict=True):
            outcome.changed[at] = text
        return {
            at: Contrast(
                int(outcome.rows[at]),
                shorten(names[outcome.truth[at]]),
                shorten(names[outcome.mistaken[at]]),
                **self.contrast(*(take(x, at - part[:1]) for x in (batch, result.adversarial))),
            )
            for at in _easiest(outcome, part[broken])
        }

    def _corrupt(self, outcome: Outcome) -> None:
        most = min(_CORRUPTED_ROWS, self.most_rows)
        outcome.corrupted_rows = sample_rows(len(outcome.rows), most, self.threat.seed)
        right: dict[tuple[str, str], list[Flags]] = defaultdict(list)
        with progress_bar("Corrupting", len(outcome.corrupted_rows)) as advance:
            for part in self._chunks(outcome.corrupted_rows):
                batch = self.subject.inputs(outcome.rows[part])
                for name, severity, damaged in self.corruptions(batch, self.threat.seed + part[0]):
                    predicted = self.subject.predictor.predict(damaged)
                    right[name, severity].append(predicted == outcome.truth[part])
                advance(len(part))
        for (name, severity), parts in right.items():
            outcome.corrupted.setdefault(name, {})[severity] = np.concatenate(parts)

    def _chunks(self, positions: Ints) -> list[Ints]:
        return np.array_split(positions, -(-len(positions) // self.chunk))


def quarters(eps: float) -> list[float]:
    """The radii of a curve up to ``eps``."""
    return [eps / 4, eps / 2, 3 * eps / 4, eps] if eps else []


def _easiest(outcome: Outcome, broken: Ints) -> list[int]:
    """Those that fell soonest, taking from each class in turn."""
    if not len(broken):
        return []
    classes, survived = outcome.truth[broken], outcome.survived[broken]
    turn = rank_within(classes, -survived.astype(float)) * np.bincount(classes)[classes]
    return broken[np.lexsort((survived, turn.round(1)))[:_EXAMPLES]].tolist()
