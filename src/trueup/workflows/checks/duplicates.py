"""The ``duplicates`` check: exact and near copies, and copies whose labels disagree."""

from __future__ import annotations

import numpy as np
import pandas as pd

from trueup.numerics.arrays import Flags, Ints
from trueup.report import CheckResult, Status
from trueup.report.exhibits import Examples, Exhibit
from trueup.report.result import count, percent
from trueup.workflows.evidence import NEEDS_FEATURES, Evidence
from trueup.workflows.examples import example

_FAILING_SHARE = 0.1
_SHOWN_SETS, _SHOWN_ROWS = 12, 4


def check_duplicates(evidence: Evidence) -> CheckResult:
    """Fail if a tenth of the rows are spare copies; warn if any is."""
    if evidence.dataset.modality is None:
        return CheckResult(Status.SKIPPED, NEEDS_FEATURES)
    sets, rows = evidence.duplicates, len(evidence.dataset)
    sizes = np.bincount(sets, minlength=rows)  # like the next two, indexed by a set's first row
    near = np.bincount(sets[evidence.distinct], minlength=rows) > 1
    labelled = evidence.codes >= 0
    labels_in_set = pd.DataFrame({"set": sets, "label": evidence.codes})[labelled].drop_duplicates()
    conflict = np.bincount(labels_in_set["set"], minlength=rows) > 1

    real = (sizes > 1) & ~evidence.coincident
    spare, conflicts = int((sizes[real] - 1).sum()), int((conflict & real).sum())
    summary, actions = "No row is a copy of another.", []
    if spare:
        summary = (
            f"{count(sizes[real].sum(), 'row')} form {count(real.sum(), 'set')} of copies "
            f"({(real & ~near).sum():,} exact, {(real & near).sum():,} near); {conflicts:,} with "
            "conflicting labels."
        )
        if conflicts:
            actions.append(
                f"Settle the labels of the {count(conflicts, 'set')} with duplicate_conflict in "
                "rows.csv."
            )
        actions.append(
            f"Keep one row of each duplicate_set ({count(spare, 'row')} fewer, "
            f"{percent(spare / rows)}), or split "
            "by set: copies on both sides of a split inflate test scores."
        )
    if coincident := int(evidence.coincident.sum()):
        chance = (
            f"{count(coincident, 'row')} repeat only as often as columns with so few values "
            "would by chance."
        )
        summary = f"{summary} Besides, {chance}" if spare else chance

    in_set = sizes[sets] > 1
    number = np.cumsum(sizes > 1) - 1
    metrics = {
        "sets": int((sizes > 1).sum()),
        "rows": int(in_set.sum()),
        "exact_sets": int(((sizes > 1) & ~near).sum()),
        "near_sets": int(near.sum()),
        "conflicting_sets": int(conflict.sum()),
        "spare_rows": spare,
        "chance_rows": coincident,
        "neighbour_recall": evidence.graph.recall,
    }
    columns = {
        "duplicate_set": pd.Series(number[sets], dtype="Int64").where(in_set),
        "duplicate_conflict": conflict[sets],
    }
    status = (
        Status.FAIL if spare >= _FAILING_SHARE * rows else Status.WARN if spare else Status.PASS
    )
    return CheckResult(
        status, summary, metrics, actions, _exhibits(evidence, real, sizes, near, conflict), columns
    )


def _exhibits(
    evidence: Evidence, real: Flags, sizes: Ints, near: Flags, conflict: Flags
) -> list[Exhibit]:
    firsts = np.flatnonzero(real)
    groups, headings = [], []
    for first in firsts[np.lexsort((-sizes[firsts], ~conflict[firsts]))][:_SHOWN_SETS]:
        members = pd.Series(evidence.codes)[evidence.duplicates == first]
        each_label_first = members.groupby(members).cumcount().sort_values(kind="stable").index
        groups.append([example(evidence.dataset, row) for row in each_label_first[:_SHOWN_ROWS]])
        kind = "near" if near[first] else "exact"
        headings.append(
            f"{sizes[first]:,} {kind} copies" + ", labels conflict" * bool(conflict[first])
        )
    return [Examples("Sets of copies, conflicts first", groups, headings)] if groups else []
