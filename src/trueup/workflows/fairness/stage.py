"""Take a trained model on to one that serves the groups alike."""

from __future__ import annotations

from collections.abc import Sequence

from trueup.bias.parity import MOST_GROUPS
from trueup.report.verification import Stage
from trueup.workflows.fairness.account import (
    TITLE,
    describe,
    figures,
    group_table,
    measure,
    widest_gap,
)
from trueup.workflows.fairness.catalogue import CONSTRAINTS, group_methods
from trueup.workflows.fairness.columns import group_column, group_columns
from trueup.workflows.fairness.constraints import enforce, narrow_cheaply
from trueup.workflows.fairness.worst_group import lift_worst_group
from trueup.workflows.fitting.classifiers import FineTuned
from trueup.workflows.fitting.stages import Groundwork
from trueup.workflows.model import Model


def make_fair(groundwork: Groundwork, stacks: Sequence[Sequence[str]] | None) -> Model:
    """Apply the methods that the user named; by default, narrow the gaps where that is cheap."""
    names, dataset = group_methods(stacks or ()), groundwork.evidence.dataset
    fine_tuned = isinstance(groundwork.trained, FineTuned)
    if CONSTRAINTS.keys() & names or (stacks is None and not fine_tuned):
        columns = [groups.largest(MOST_GROUPS) for groups in group_columns(dataset)]
        return (
            enforce(groundwork, columns, *names) if names else narrow_cheaply(groundwork, columns)
        )

    columns = [  # these cover any trusted rows too, since those may be the ones that judge
        group_column(dataset, name, cells).largest(MOST_GROUPS)
        for name, cells in groundwork.split.features.dataset.groups.items()
    ]
    if names:
        return lift_worst_group(groundwork, columns, names)
    rows, predicted = groundwork.split.judging, groundwork.logits.argmax(axis=1)
    measured = measure(groundwork, columns, rows, predicted)
    verdict = (
        f"The equalized-odds gap is {describe(widest_gap(measured, 'equalized-odds'))}. A "
        f"{'fine-tuned' if fine_tuned else 'plain'} model is measured but not adjusted."
    )
    table, method = group_table({"plain": measured}), "Percentages with 95% intervals, held out."
    metrics = {"method": "plain"} | figures(measured)
    return groundwork.unchanged(Stage(TITLE, verdict, table, method, metrics))
