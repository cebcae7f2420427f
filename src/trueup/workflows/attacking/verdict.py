"""Turn the outcome of an attack into a check's result."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from trueup.data import Labels
from trueup.numerics.arrays import Flags
from trueup.numerics.intervals import share_interval
from trueup.report import CheckResult, Status
from trueup.report.exhibits import Bars, Contrasts, Curve, Exhibit, Listing
from trueup.report.result import count, percent
from trueup.robustness.corruptions import SEVERITIES
from trueup.workflows.attacking.arrays import ImageAttacker, VectorAttacker
from trueup.workflows.attacking.attacker import Attacker, Outcome
from trueup.workflows.attacking.tables import TableAttacker
from trueup.workflows.attacking.texts import TextAttacker
from trueup.workflows.attacking.threat import Threat
from trueup.workflows.examples import shorten
from trueup.workflows.subject import Subject

_ATTACKERS: dict[str, type[Attacker]] = {
    "table": TableAttacker,
    "text": TextAttacker,
    "images": ImageAttacker,
    "embeddings": VectorAttacker,
}
_REMEDIES = {
    "table": "Name the columns that nobody can change with --frozen, and check the others at "
    "their source.",
    "text": "Correct spelling before the model sees a text, or train it on texts with typos.",
    "images": "If inputs can be tampered with, train at this radius or more: trueup fit --eps.",
    "embeddings": "If inputs can be tampered with, regularise the model more, or train at this "
    "radius: trueup fit --eps.",
}
_FAILING_LOSS, _WARNING_LOSS = 0.5, 0.1
_FEWEST_ROWS = 30
_CLASSES_SHOWN = 12


def judge_robustness(subject: Subject, threat: Threat) -> CheckResult:
    """Attack; fail if half of the right answers are lost, and warn if a tenth are."""
    attacker = _ATTACKERS[subject.view.form](subject, threat)
    outcome = attacker.run()
    correct, robust = outcome.survived >= 0, outcome.survived >= len(attacker.steps)
    metrics = _metrics(attacker, outcome, correct, robust)
    lost = 1 - robust.sum() / max(correct.sum(), 1)
    doubts = _doubts(attacker, outcome, correct, metrics)

    rows = count(len(correct), "row")
    if len(correct) < (available := int((subject.truth >= 0).sum())):
        rows = f"{rows} drawn from {available:,}"
    summary = (
        f"On {rows}, accuracy is {_with_interval(correct)}. It is at most "
        f"{_with_interval(robust)} when {attacker.allowed}{_lower_end(outcome, robust)}."
    )
    actions = []
    if not correct.any():
        summary = f"The model is wrong on all {rows} before any attack, so none was made."
    elif lost >= _WARNING_LOSS:
        actions.append(
            f"The attack overturned {percent(lost)} of the right answers; they have a broken_at "
            f"in rows.csv. {_REMEDIES[subject.view.form]}"
        )
    if (weak := _weak_class(outcome, correct, robust, lost)) is not None:
        own = correct & (outcome.truth == weak)
        actions.append(
            f"Look at the class '{shorten(subject.classes[weak])}', where the attack overturned "
            f"{percent(1 - _mean(robust[own]))} of the right answers."
        )
    status = Status.FAIL if lost >= _FAILING_LOSS else Status.WARN
    return CheckResult(
        status if actions or doubts else Status.PASS,
        summary,
        metrics,
        actions + doubts,
        _exhibits(attacker, outcome, metrics),
        _columns(attacker, outcome, robust),
    )


def _lower_end(outcome: Outcome, robust: Flags) -> str:
    """What is proved, to follow the upper bound in a sentence."""
    if outcome.certified is None or not outcome.certified.any():
        return "; a stronger attack may find more"
    if outcome.certified.sum() == robust.sum():
        return ", and certified to be no less"
    return f", and certified to be at least {_with_interval(outcome.certified)}"


def _weak_class(outcome: Outcome, correct: Flags, robust: Flags, lost: float) -> int | None:
    """The class that surely loses most, if that is a tenth and is not just the general trend."""
    notable = _WARNING_LOSS if lost < _WARNING_LOSS else 2 * lost
    least_lost = {
        int(code): _interval(~robust[correct & (outcome.truth == code)])[0]
        for code in np.unique(outcome.truth[correct])
    }
    weak = {code: share for code, share in least_lost.items() if share >= notable}
    return max(weak, key=weak.__getitem__, default=None)


def _doubts(
    attacker: Attacker, outcome: Outcome, correct: Flags, metrics: dict[str, Any]
) -> list[str]:
    """Why a high robust accuracy would not be an all-clear."""
    doubts = []
    commonest = np.bincount(outcome.truth).max() / len(correct)
    if not correct.any() or _interval(correct)[0] <= commonest < 1:
        doubts.append(
            "The model is not clearly better than always naming the commonest class, so its "
            "robustness means little. Check that the labels, and the order and scale of the "
            "inputs, are the model's."
        )
    if not attacker.steps:
        doubts.append("With --eps 0 nothing may change. Give a radius to test robustness.")
    if len(correct) < _FEWEST_ROWS:
        doubts.append(f"Attack at least {_FEWEST_ROWS} rows: with fewer the figures say little.")
    if outcome.obstacles and metrics["robust_accuracy"] > (metrics["certified_accuracy"] or 0):
        doubts.append(
            f"The model's gradients are {' and '.join(outcome.obstacles)}, which hinders attacks "
            "and is no defence, so the true figure may be lower. "
            + " ".join(obstacle.answer for obstacle in outcome.obstacles.values())
        )
    untouched = correct[outcome.corrupted_rows]
    if falls := [
        f"{percent(_mean(levels['mild']))} under mild {name}"
        for name, levels in outcome.corrupted.items()
        if _plainly_worse(untouched, levels["mild"])
    ]:
        doubts.append(
            f"With no attacker, accuracy falls from {percent(_mean(untouched))} to "
            f"{' and '.join(falls)}. Add such rows to the training data."
        )
    return doubts + attacker.doubts


def _plainly_worse(before: Flags, after: Flags) -> bool:
    """Whether a tenth of the right answers are lost, by more than chance (McNemar's test)."""
    fall, changed = int(before.sum() - after.sum()), int((before != after).sum())
    return fall > max(_WARNING_LOSS * before.sum(), 2 * changed**0.5)


def _metrics(attacker: Attacker, outcome: Outcome, correct: Flags, robust: Flags) -> dict[str, Any]:
    subject, threat = attacker.subject, attacker.threat
    certified = outcome.certified
    untouched = {"none": correct[outcome.corrupted_rows]}
    return {
        **_accuracies(correct, robust),
        "certified_accuracy": None if certified is None else _mean(certified),
        "certified_interval": None if certified is None else list(_interval(certified)),
        "not_certified_because": attacker.unprovable or None,
        "eps": threat.eps,
        "norm": None if subject.view.form == "text" else threat.norm,
        "curve": [
            {"radius": step.radius, "swaps": step.swaps, "accuracy": _mean(outcome.survived > at)}
            for at, step in enumerate(attacker.steps)
        ],
        "classes": {
            str(subject.classes[code]): _accuracies(correct[rows], robust[rows])
            for code in np.unique(outcome.truth)
            for rows in [outcome.truth == code]
        },
        "corruptions": {
            name: {severity: _mean(right) for severity, right in (untouched | levels).items()}
            for name, levels in outcome.corrupted.items()
        },
        "obstacles": [asdict(obstacle) for obstacle in outcome.obstacles.values()],
        "forward_passes": int(outcome.forward_passes),
        "backward_passes": int(outcome.backward_passes),
        "notes": subject.notes + attacker.notes,
    }


def _accuracies(correct: Flags, robust: Flags) -> dict[str, Any]:
    return {
        "clean_accuracy": _mean(correct),
        "clean_interval": list(_interval(correct)),
        "robust_accuracy": _mean(robust),
        "robust_interval": list(_interval(robust)),
        "rows": len(correct),
    }


def _exhibits(attacker: Attacker, outcome: Outcome, metrics: dict[str, Any]) -> list[Exhibit]:
    names = ["untouched", *(step.name for step in attacker.steps)]
    standing = [outcome.survived >= at for at in range(len(names))]
    points = [(name, _mean(s), *_interval(s)) for name, s in zip(names, standing, strict=True)]
    weakest = sorted(metrics["classes"].items(), key=lambda item: item[1]["robust_interval"][1])
    bars = [
        (
            shorten(name),
            found["robust_accuracy"],
            f"{found['robust_accuracy']:.0%} of {found['rows']:,} "
            f"({found['clean_accuracy']:.0%} untouched)",
        )
        for name, found in sorted(
            weakest[:_CLASSES_SHOWN], key=lambda item: item[1]["robust_accuracy"]
        )
    ]
    which = "by class" if len(bars) == len(weakest) else "of the weakest classes"
    exhibits: list[Exhibit] = [
        Curve("Accuracy as the attacker's budget grows, with 95% intervals", points),
        Bars(f"Accuracy under attack, {which}", bars, full=1),
    ]
    if outcome.certified is not None:
        ends = {"Certified": outcome.certified, "Under attack": standing[-1]}
        bracket = [(name, _mean(flags), _with_interval(flags)) for name, flags in ends.items()]
        exhibits.insert(0, Bars("The true robust accuracy lies between these", bracket, full=1))
    if outcome.examples:
        exhibits.append(Contrasts("Some of the rows that broke most easily", outcome.examples))
    if corruptions := metrics["corruptions"]:
        rows = count(len(outcome.corrupted_rows), "row")
        exhibits.append(
            Listing(
                f"Accuracy under ordinary corruptions, on {rows}",
                ["Corruption", "None", *map(str.capitalize, SEVERITIES)],
                [[name, *(f"{s:.1%}" for s in by.values())] for name, by in corruptions.items()],
            )
        )
    work = f"{count(outcome.forward_passes, 'input')} scored"
    work += f" and {outcome.backward_passes:,} differentiated" * bool(outcome.backward_passes)
    story = [
        ["Attack", f"{attacker.method} Every example was checked again on the model."],
        *(
            [f"{o.kind.capitalize()} gradients", f"{o.seen} {o.answer}"]
            for o in outcome.obstacles.values()
        ),
        ["Certificate", _proof(attacker, outcome)],
        ["Work", f"{work}."],
        *(["Note", note] for note in metrics["notes"]),
    ]
    return [
        *exhibits,
        Listing("What was seen and done", ["About", "Detail"], story),
        *attacker.listings(),
    ]


def _proof(attacker: Attacker, outcome: Outcome) -> str:
    if outcome.certified is None:
        return f"None. {attacker.unprovable}"
    return (
        f"Bounds on the network prove {count(int(outcome.certified.sum()), 'row')} safe from any "
        "attack within the radius. They are loose unless the network was trained for them."
    )


def _columns(attacker: Attacker, outcome: Outcome, robust: Flags) -> dict[str, Any]:
    """Each is empty for the rows that were not attacked."""
    subject = attacker.subject
    labels, broken = Labels(outcome.truth, subject.classes), (outcome.survived >= 0) & ~robust
    radii = np.array([*(step.radius for step in attacker.steps), np.nan, 0])  # the last for -1

    def spread(values: Any, missing: Any) -> Any:
        column = np.full(len(subject.truth), missing)
        column[outcome.rows] = values
        return column

    def verdicts(flags: Flags) -> pd.Series:
        column = pd.Series(spread(flags, None))
        return column.astype("boolean" if column.hasnans else "bool")

    columns = {
        "prediction": labels.decode(spread(outcome.prediction, -1)),
        "robust": verdicts(robust),
        "broken_at": spread(radii[outcome.survived], np.nan),
        "adversarial_prediction": labels.decode(spread(np.where(broken, outcome.mistaken, -1), -1)),
    }
    if outcome.certified is not None:
        columns["certified"] = verdicts(outcome.certified)
    if subject.view.form in ("table", "text"):
        columns["adversarial"] = pd.Series(spread(outcome.changed, None), dtype="str")
    return columns


def _mean(flags: Flags) -> float:
    return float(flags.mean())


def _interval(flags: Flags) -> tuple[float, float]:
    return share_interval(int(flags.sum()), len(flags))


def _with_interval(flags: Flags) -> str:
    low, high = _interval(flags)
    return f"{flags.mean():.1%} ({low:.1%} to {high:.1%})"
