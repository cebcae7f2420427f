"""The ``labels`` check: which labels are wrong, and what they should be."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from trueup.errors import listed
from trueup.labels.inputs import FEWEST_ROWS
from trueup.numerics.arrays import Flags, Floats, Ints
from trueup.report import CheckResult, Status
from trueup.report.exhibits import Bars, Examples, Exhibit, Heatmap, Histogram
from trueup.report.result import count, percent
from trueup.workflows.evidence import Evidence, Verdict
from trueup.workflows.examples import class_name, class_names, example, strongest

_FAILING_RATE = 0.05
_TOO_MUCH_OVERLAP = 0.1
_TOO_MANY_MODEL_ERRORS = 0.2
_LEAST_EXPLAINED = 0.02
_ODDS_PER_COPY = 9.0  # each label on an identical row is taken to be right nine times in ten
_LARGEST_SAVED_MATRIX = 200
_LARGEST_SHOWN_MATRIX = 12


@dataclass(frozen=True)
class _RowFindings:
    """The verdict for every row of the data set; the score is NaN where a row was not judged."""

    scores: Floats
    flagged: Flags
    suggested: Ints

    @property
    def judged(self) -> Flags:
        return ~np.isnan(self.scores)


def check_labels(evidence: Evidence) -> CheckResult:
    """Fail if 5% of labels are wrong; warn if any is flagged, or if errors could be hiding."""
    verdict = evidence.verdict
    if verdict is None:
        return _without_verdict(evidence)
    found = _for_every_row(evidence, verdict)
    flagged, judged = int(found.flagged.sum()), int(found.judged.sum())
    rate = float(np.nanmean(found.scores))
    # At worst the model is always right, and every label that it disagrees with is wrong.
    ceiling = max(
        rate,
        float(np.mean(verdict.classes[verdict.errors.predicted] != evidence.codes[verdict.rows])),
    )
    confusions = _confusions(evidence, found)

    summary, actions = _describe(found, rate, ceiling, confusions)
    doubts = _doubts(evidence, verdict, ceiling - rate)
    if doubts:
        summary = " ".join(doubts + [summary] * bool(flagged))
        actions.append("Check a random sample of labels yourself: this data cannot vouch for them.")
    if evidence.in_sample and evidence.in_sample.certain:
        summary += " The given probabilities were set aside for cross-validated ones (see leakage)."
    if unjudged := len(found.scores) - judged:
        summary += f" {count(unjudged, 'row')} could not be judged (see label_note in rows.csv)."

    status = (
        Status.FAIL
        if rate >= _FAILING_RATE and flagged and not doubts
        else Status.WARN
        if flagged or doubts
        else Status.PASS
    )
    metrics = {
        "flagged": flagged,
        "judged": judged,
        "noise_rate": rate,
        "noise_rate_ceiling": ceiling,
        "conclusive": not doubts,
        "confusions": confusions,
        **_transition_metrics(evidence, verdict, found),
    }
    columns = {
        "label_error": found.flagged,
        "label_error_score": found.scores,
        "suggested_label": evidence.dataset.labels.decode(found.suggested),
        "label_note": _notes(evidence, found),
    }
    return CheckResult(
        status, summary, metrics, actions, _exhibits(evidence, verdict, found, confusions), columns
    )


def _without_verdict(evidence: Evidence) -> CheckResult:
    if (evidence.codes < 0).all():
        return CheckResult(Status.SKIPPED, "Needs labels.")
    if evidence.dataset.modality is None and evidence.dataset.probs is None:
        return CheckResult(
            Status.SKIPPED, "Needs feature columns, --text, --image, --embeddings or --probs."
        )
    return CheckResult(
        Status.SKIPPED,
        f"Needs two classes with at least {FEWEST_ROWS} distinct rows each.",
        actions=[
            f"Add rows: no label was checked, as that takes two classes of {FEWEST_ROWS} "
            "distinct rows."
        ],
    )


def _for_every_row(evidence: Evidence, verdict: Verdict) -> _RowFindings:
    """Spread the verdict from the analysed rows to their copies, and let copies outvote a label."""
    codes, errors = evidence.codes, verdict.errors
    scores, flagged, suggested = (
        np.full(len(codes), np.nan),
        np.zeros(len(codes), bool),
        codes.copy(),
    )
    scores[verdict.rows], flagged[verdict.rows] = errors.scores, errors.flagged
    suggested[verdict.rows] = verdict.classes[errors.suggested]
    stand_in = evidence.stand_in
    scores, flagged, suggested = scores[stand_in], flagged[stand_in], suggested[stand_in]
    if evidence.dataset.modality is not None:
        rows, lead, rival = _disputed_copies(evidence, ~np.isnan(scores))
        scores[rows] = expit(
            logit(scores[rows].clip(1e-6, 1 - 1e-6)) + (1 - lead) * np.log(_ODDS_PER_COPY)
        )
        flagged[rows] = scores[rows] > 0.5
        suggested[rows] = np.where(flagged[rows], rival, codes[rows])
    return _RowFindings(scores, flagged, suggested)


def _disputed_copies(evidence: Evidence, judged: Flags) -> tuple[Ints, Ints, Ints]:
    """Identical rows whose labels differ, the votes by which each label leads, and its rival."""
    rows = pd.DataFrame({"set": evidence.features.copies, "label": evidence.codes})[
        judged & ~evidence.coincident
    ]
    rows = rows[rows["set"].duplicated(keep=False)]
    votes = rows.value_counts().rename("votes").reset_index()
    pairs = votes.merge(votes, on="set", suffixes=("", "_rival")).query("label != label_rival")
    best = pairs.sort_values("votes_rival", ascending=False, kind="stable").drop_duplicates(
        ["set", "label"]
    )
    found = rows.reset_index().merge(best, on=["set", "label"])
    return (
        found["index"].to_numpy(),
        (found["votes"] - found["votes_rival"]).to_numpy(),
        found["label_rival"].to_numpy(),
    )


def _describe(
    found: _RowFindings, rate: float, ceiling: float, confusions: list[dict[str, Any]]
) -> tuple[str, list[str]]:
    flagged = int(found.flagged.sum())
    if not flagged:
        summary = f"None of {count(found.judged.sum(), 'label')} stands out as wrong."
        if ceiling >= 0.01:
            summary += (
                f" The model disagrees with {percent(ceiling)}, as class overlap would have it."
            )
        return summary, []
    summary = (
        f"{count(flagged, 'label')} of {found.judged.sum():,} {'is' if flagged == 1 else 'are'} "
        "probably wrong. "
        f"The estimated noise rate is {percent(rate)} (at most about {percent(ceiling)})."
    )
    actions = [
        f"Review the {count(flagged, 'row')} with label_error in rows.csv, highest score first. "
        "Expect about "
        f"{percent(found.scores[found.flagged].mean())} to be real errors; suggested_label has "
        "the likely fix."
    ]
    top = confusions[0]
    if top["rows"] >= max(10, flagged / 10):
        actions.append(
            f"Check the labelling guidelines for '{top['suggested']}' and '{top['given']}': "
            f"{count(top['rows'], 'row')} of the first seem to be labelled as the second."
        )
    return summary, actions


def _doubts(evidence: Evidence, verdict: Verdict, model_errors: float) -> list[str]:
    """Reasons not to rely on the verdict."""
    errors, doubts = verdict.errors, []
    if errors.explained < _LEAST_EXPLAINED:
        doubts.append("Inconclusive: the features say almost nothing about the labels.")
    elif errors.could_hide > _TOO_MUCH_OVERLAP:
        doubts.append(
            "Inconclusive: class overlap explains the disagreements with the model, but it is so "
            "wide "
            f"that up to {percent(errors.could_hide)} of labels could be wrong unseen."
        )
    elif model_errors > _TOO_MANY_MODEL_ERRORS and errors.flagged.any():
        doubts.append(
            "Inconclusive: the model is weak on these features, so many flags may be its own "
            "mistakes."
        )
    if evidence.in_sample and not evidence.in_sample.certain:
        doubts.append("If the probabilities are in-sample, they hide wrong labels (see leakage).")
    used = {column.name for column in evidence.dataset.feature_columns} - evidence.left_out
    if leaking := used.intersection(evidence.giveaways or ()):
        doubts.append(f"Wrong labels could hide behind {listed(sorted(leaking))} (see leakage).")
    return doubts


def _confusions(evidence: Evidence, found: _RowFindings) -> list[dict[str, Any]]:
    pairs = pd.DataFrame({"given": evidence.codes, "suggested": found.suggested})[found.flagged]
    top = pairs.value_counts().rename("rows").reset_index().head(10)
    return [
        {
            "given": class_name(evidence.dataset, given),
            "suggested": class_name(evidence.dataset, true),
            "rows": int(rows),
        }
        for given, true, rows in top.to_numpy()
    ]


def _transition_metrics(
    evidence: Evidence, verdict: Verdict, found: _RowFindings
) -> dict[str, Any]:
    """The matrix over all classes, with None for those that no judged row is labelled as."""
    classes = len(evidence.dataset.labels.classes)
    if classes > _LARGEST_SAVED_MATRIX:
        return {"classes": None, "transition_matrix": None}
    matrix = np.zeros((classes, classes))
    matrix[np.ix_(verdict.classes, verdict.classes)] = verdict.errors.transition
    seen = np.bincount(evidence.codes[found.judged], minlength=classes) > 0
    return {
        "classes": [str(label) for label in evidence.dataset.labels.classes],
        "transition_matrix": [
            row.round(8).tolist() if ok else [None] * classes
            for row, ok in zip(matrix, seen, strict=True)
        ],
    }


def _notes(evidence: Evidence, found: _RowFindings) -> pd.Series:
    notes = pd.Series(None, index=range(len(found.scores)), dtype="str")
    notes[~found.judged] = "too rare to judge"
    notes[~evidence.usable] = (
        "unreadable image" if evidence.dataset.modality == "images" else "no content"
    )
    notes[evidence.codes < 0] = "unlabelled"
    return notes


def _exhibits(
    evidence: Evidence, verdict: Verdict, found: _RowFindings, confusions: list[dict[str, Any]]
) -> list[Exhibit]:
    dataset = evidence.dataset
    if not found.flagged.any():
        return []
    first_of_copies = evidence.stand_in == np.arange(len(dataset))
    shown = [
        example(
            dataset,
            row,
            suggested=class_name(dataset, found.suggested[row]),
            score=percent(min(found.scores[row], 0.99)),
        )
        for row in strongest(found.scores, found.flagged & first_of_copies, 32)
    ]
    transition = verdict.errors.transition
    kept = np.arange(len(transition))
    title = "Transition matrix: % of each true class, by given label"
    if len(kept) > _LARGEST_SHOWN_MATRIX:
        pairs = np.column_stack([evidence.codes, found.suggested])[found.flagged]
        involved = np.bincount(pairs.ravel(), minlength=verdict.classes[-1] + 1)[verdict.classes]
        kept = np.sort(np.argsort(-involved, kind="stable")[:_LARGEST_SHOWN_MATRIX])
        title += f" (the {len(kept)} most affected classes)"
    bars = [
        (f"{c['given']} → {c['suggested']}", float(c["rows"]), f"{c['rows']:,}") for c in confusions
    ]
    return [
        Examples(
            "The likeliest errors, with the chance that the label is wrong",
            [shown],
            score_name="Chance",
        ),
        Heatmap(
            title,
            class_names(dataset, verdict.classes[kept]),
            transition[np.ix_(kept, kept)].tolist(),
        ),
        Bars("Commonest corrections (given → suggested)", bars),
        Histogram.of(
            "Rows by the chance that their label is wrong", found.scores, found.flagged, (0, 1)
        ),
    ]
