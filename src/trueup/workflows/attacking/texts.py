"""Attack texts."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from trueup.errors import InputError
from trueup.numerics.arrays import Ints
from trueup.report.result import count
from trueup.robustness.corruptions import SEVERITIES, corrupt_texts
from trueup.robustness.result import Evaluation
from trueup.robustness.text import attack_text
from trueup.workflows.attacking.attacker import Attacker, Step, quarters
from trueup.workflows.attacking.threat import Threat
from trueup.workflows.subject import Subject

_ROWS, _PRETRAINED_ROWS = 2_000, 200
_CONTEXT = 70
_MOST_TOKENS, _MOST_PASSAGES = 4_000, 41


class TextAttacker(Attacker):
    """Makes typos and word edits."""

    method = "Greedy search among typos and word edits, by the model's scores."

    def __init__(self, subject: Subject, threat: Threat) -> None:
        super().__init__(subject, threat)
        if threat.bounds or threat.norm != "linf":
            raise InputError("--bounds and --norm are not for texts, where --eps counts edits.")
        if threat.percentage and threat.eps >= 1:
            raise InputError("For texts, give a share under 100%, or a number of edits.")
        self.most_rows = _PRETRAINED_ROWS if subject.view.pretrained else _ROWS
        eps = threat.eps
        if eps < 1:
            self.steps = [Step(f"{100 * radius:.3g}%", radius) for radius in quarters(eps)]
            self.allowed = f"{100 * eps:.3g}% of the words, rounded up, may be edited"
        else:
            counts = sorted({min(math.ceil(radius), eps) for radius in quarters(eps)})
            self.steps = [Step(count(edits, "edit"), edits) for edits in counts]
            self.allowed = f"{count(eps, 'word')} may be edited"

    def evaluate(self, batch: list[str], labels: Ints) -> tuple[Evaluation, Ints]:
        """One search gives the whole curve."""
        result = attack_text(
            self.subject.predictor,
            batch,
            labels,
            eps=self.threat.eps,
            radii=[step.radius for step in self.steps],
            seed=self.threat.seed,
        )
        return result, self.steps_below(result)

    def corruptions(self, batch: list[str], seed: int) -> Iterator[tuple[str, str, Any]]:
        """Typos at random."""
        for severity in SEVERITIES:
            yield "typos", severity, corrupt_texts(batch, severity, seed=seed)

    def contrast(self, before: list[str], after: list[str]) -> dict[str, Any]:
        """The edited words, with some of the text around them."""
        old, new = (re.findall(r"\w+|\W", texts[0])[:_MOST_TOKENS] for texts in (before, after))
        passages = []
        for _, start, end, first, last in SequenceMatcher(None, old, new, False).get_opcodes():
            pair = _abridged("".join(old[start:end])), _abridged("".join(new[first:last]))
            passages.append(pair)
        return {"passages": passages[:_MOST_PASSAGES]}

    def written(self, before: list[str], after: list[str]) -> list[str | None]:
        """The edited texts."""
        return list(after)


def _abridged(text: str) -> str:
    return text if len(text) < 3 * _CONTEXT else f"{text[:_CONTEXT]} … {text[-_CONTEXT:]}"
