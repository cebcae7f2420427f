"""Choose the remedy for a shift, or none, without the labels of the new rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trueup.numerics.arrays import Floats
from trueup.shift import NoOverlapError
from trueup.shift.detection import ENOUGH_ROWS
from trueup.shift.self_training import WIDE
from trueup.workflows.adapting.remedies import REMEDIES
from trueup.workflows.adapting.situation import Adapted, Situation

_LEAST_CLUSTERING = {True: 0.0, False: 0.25}  # for wide rows, and for narrow ones
_FAR = 0.3  # the distance from which embeddings that overlap may still be another domain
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
        return Choice(
            "'em' corrected it for the new class shares.", "em", REMEDIES["em"](situation)
        )
    if found.kind == "domain":
        if not _classes_moved(situation):
            return Choice(
                "Importance weights are refused, since no old rows can stand for the new ones, and "
                f"nothing shows that the classes have moved together, {_ALONE} Label some new rows."
            )
        return _self_training(situation)
    return _for_covariate_shift(situation)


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


def _for_covariate_shift(situation: Situation) -> Choice:
    """Judge remedies on the held-out rows, weighted to stand for the new ones."""
    try:
        weighted = REMEDIES["importance"](situation)
    except NoOverlapError:  # all rows can show what the sample of the diagnosis left in doubt
        return Choice(f"Importance weights are refused, for lack of overlap, {_ALONE}")
    weights, far = weighted.weights, situation.diagnosis.shift.distance >= _FAR
    assert weights is not None
    if far and situation.new_points.shape[1] >= WIDE and _classes_moved(situation):
        # Its gain lies where old rows are thin, so they can only show that it does no harm.
        choice = _self_training(situation)
        assert choice.adapted is not None
        gain, error = _gain(situation, choice.adapted, weights)
        if gain >= -error:
            return choice
    gain, error = _gain(situation, weighted, weights)
    if gain > error:
        reason = f"'importance' weights gained {100 * gain:.1f} points on weighted held-out rows."
        return Choice(reason, "importance", weighted)
    return Choice(f"Importance weights did not clearly help on weighted held-out rows, {_ALONE}")


def _self_training(situation: Situation) -> Choice:
    reason = "'self-training' moved the classes to the clusters of the new rows."
    return Choice(reason, "self-training", REMEDIES["self-training"](situation))


def _classes_moved(situation: Situation) -> bool:
    """Whether the old classes show as clusters among the new rows.

    Otherwise the new rows may be older, or larger, under the same rule, and moving that rule would
    ruin it. In a table that is the likelier case by far, unless it is a table of embeddings.
    """
    table, wide = situation.groundwork.task.features.table, situation.new_points.shape[1] >= WIDE
    if table is not None and (table.categorical or not wide):
        return False
    return situation.transfer.clustering > _LEAST_CLUSTERING[wide]


def _gain(situation: Situation, adapted: Adapted, weights: Floats) -> tuple[float, float]:
    """Over the plain model on the weighted judging rows, with its standard error."""
    truth, rows = situation.groundwork.truth, np.arange(len(weights))
    ours, plain = (truth[rows, a.logits.argmax(axis=1)] for a in (adapted, situation.plain))
    shares = weights / weights.sum()
    gain = float(shares @ (ours - plain))
    return gain, float(np.linalg.norm(shares * (ours - plain - gain)))
