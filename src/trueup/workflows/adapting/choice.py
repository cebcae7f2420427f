"""Choose the remedy for a shift, or none, without the labels of the new rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trueup.numerics.arrays import Floats
from trueup.shift import NoOverlapError
from trueup.shift.alignment import WIDE
from trueup.shift.detection import ENOUGH_ROWS
from trueup.workflows.adapting.remedies import REMEDIES
from trueup.workflows.adapting.situation import Adapted, Situation

_LEAST_CLUSTERING = {True: 0.02, False: 0.15}  # for wide rows, and for narrow ones
_SHARP_CLUSTERING = 0.5
_LEAST_AGREEMENT = 0.85
_LEAST_RISK = 0.02
_ALONE = "so the model is left as it was."


@dataclass(frozen=True)
class Choice:
    """A remedy and what it made, or neither; and the reason, in a sentence."""

    reason: str
    name: str | None = None
    adapted: Adapted | None = None


def choose(situation: Situation) -> Choice:
    """The default: EM for label shift, weights for covariate shift, self-training for a domain."""
    found, metric = situation.diagnosis, situation.groundwork.verification.metric
    if len(situation.new_rows) < ENOUGH_ROWS:
        return Choice(f"Adapting takes at least {ENOUGH_ROWS} new rows, {_ALONE}")
    if found.kind == "none":
        return Choice(f"No remedy is called for, {_ALONE}")
    if found.kind == "label":
        if metric != "accuracy":
            return Choice(f"The model was made for {metric}, not for any class shares, {_ALONE}")
        corrected = REMEDIES["em"](situation)
        reason = "'em' corrected it for the new class shares."
        return Choice(reason + _risk(situation, corrected), "em", corrected)
    if not found.shift.separation.contained and _classes_moved(situation):
        reason = "'self-training' moved the classes to the clusters of the new rows."
        return Choice(reason, "self-training", REMEDIES["self-training"](situation))
    try:
        return _weighted_if_better(situation)
    except NoOverlapError:
        return Choice(
            "Importance weights are refused, since no old rows can stand for the new ones, and "
            f"nothing shows that self-training would do better, {_ALONE} Label some new rows."
        )


def choose_among(situation: Situation, names: list[str]) -> Choice:
    """The user's method; of several, the one whose estimated accuracy is highest."""
    made = {name: REMEDIES[name](situation) for name in names}
    if not made:
        return Choice(f"No method for it was asked for, {_ALONE}")
    if len(made) == 1:
        return Choice(f"'{names[0]}' was applied, as asked.", names[0], made[names[0]])
    best = max(made, key=lambda name: situation.estimate(made[name]))
    reason = f"Of the {len(made)} methods asked for, '{best}' has the best estimated accuracy."
    return Choice(reason, best, made[best])


def _risk(situation: Situation, corrected: Adapted) -> str:
    """What new class shares would cost, if they may be a mistake and it is much."""
    if not situation.diagnosis.may_be_selection:
        return ""
    probs, changed = situation.plain_probs, situation.new_logits(corrected).argmax(axis=1)
    loss = np.mean(probs.max(axis=1) - probs[np.arange(len(probs)), changed])
    return (
        " Rows that were selected by their features would look much the same, and it would then "
        f"lose about {100 * loss:.0f} points. Label a hundred new rows to tell."
    ) * bool(loss >= _LEAST_RISK)


def _weighted_if_better(situation: Situation) -> Choice:
    """Judge importance weights on the held-out rows, weighted to stand for the new ones."""
    if situation.diagnosis.kind == "domain":
        raise NoOverlapError(situation.diagnosis.shift.separation.overlap)
    weighted, truth = REMEDIES["importance"](situation), situation.groundwork.truth
    assert weighted.weights is not None
    rows, shares = np.arange(len(truth)), weighted.weights / weighted.weights.sum()
    ours, plain = (truth[rows, a.logits.argmax(axis=1)] for a in (weighted, situation.plain))
    gain = float(shares @ (ours - plain))
    if gain <= 2 * np.linalg.norm(shares * (ours - plain - gain)):  # standard errors
        return Choice(f"Importance weights did not clearly help on held-out rows, {_ALONE}")
    reason = f"'importance' weights gained {100 * gain:.1f} points on weighted held-out rows."
    return Choice(reason, "importance", weighted)


def _classes_moved(situation: Situation) -> bool:
    """Whether the old classes show as clusters among the new rows, and the model misses them.

    Otherwise the new rows may be older, or larger, under the same rule, and moving that rule would
    ruin it. In a table that is the likelier case by far, unless it is a table of embeddings.
    """
    table, wide = situation.groundwork.task.features.table, situation.new_points.shape[1] >= WIDE
    if table is not None and (table.categorical or not wide):
        return False
    if _mostly_flags(situation.new_points):
        return False
    transfer = situation.transfer
    if transfer.clustering <= _LEAST_CLUSTERING[wide]:
        return False
    # Self-training is at best as good as its own classifier is on the old rows.
    if transfer.accuracy > situation.kept_accuracy:
        return True
    # A model can be confidently wrong, but only sharp clusters may overrule it.
    agreement = np.mean(transfer.labels == situation.plain_probs.argmax(axis=1))
    return bool(transfer.clustering > _SHARP_CLUSTERING and agreement < _LEAST_AGREEMENT)


def _mostly_flags(points: Floats) -> bool:
    """Whether most columns that vary have two values, as where categories were made one-hot."""
    low, high = points.min(axis=0), points.max(axis=0)
    two = ((points == low) | (points == high)).all(axis=0)
    return bool(np.sum(two & (low < high)) > np.sum(~two))
