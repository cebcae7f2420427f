"""The ``votes`` check: which sources to trust, what they miss, and what to label next."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from trueup.errors import MissingExtraError, listed
from trueup.numerics.arrays import Flags, Ints
from trueup.numerics.intervals import share_interval
from trueup.numerics.neighbours import nearest_centres
from trueup.report import CheckResult, Status
from trueup.report.exhibits import Examples, Exhibit, Listing
from trueup.report.result import count, percent
from trueup.weak import Aggregation, aggregate, describe_sources, rows_to_label
from trueup.weak.sources import FEWEST_TO_JUDGE
from trueup.workflows.evidence import Evidence
from trueup.workflows.examples import class_name, class_names, example, shorten, strongest

_MOST_SAVED = 2_000
_MOST_SHOWN = 100
_LABEL_NEXT = 50
_MOST_REGIONS = 24
_ROWS_PER_REGION = 50
_BROAD = 0.5
_THIN = 0.5
_FAILING_SHARE = 0.25
_FEWEST_LABELS = 5
_CHECK_CLASSES = "Check that votes and labels mean the same classes, and belong to the same rows."


@dataclass(frozen=True)
class _Gap:
    """A region that the votes cover less than half as well as the whole."""

    rows: int
    coverage: float
    examples: list[int]


def check_votes(evidence: Evidence) -> CheckResult:
    """Fail if harmful sources cast a quarter of the votes; warn of any, and of copies and gaps."""
    dataset = evidence.dataset
    if dataset.votes is None:
        return CheckResult(Status.SKIPPED, "Needs --votes.")
    result = aggregate(dataset.votes)
    sources = describe_sources(result, evidence.codes)
    summary = [_overview(result, evidence.codes)]
    try:
        regions, gaps = _regions(evidence, result.covered)
    except MissingExtraError as error:
        regions, gaps = None, []
        summary.append(f"Uncovered regions were not looked for. {error}")
    unlabelled = evidence.codes < 0
    scores = np.where(unlabelled, rows_to_label(result, regions), np.nan)
    next_rows = strongest(scores, unlabelled & evidence.usable, _LABEL_NEXT)

    problems = [*_source_problems(result, sources), *_coverage_problems(evidence, result, gaps)]
    if contradicted := _contradicted(result, evidence.codes):
        problems.insert(0, ("That is little or no better than chance.", _CHECK_CLASSES))
    actions = [action for _, action in problems]
    if len(next_rows):
        actions.append(
            f"To learn the most about these sources, label the {count(len(next_rows), 'row')} "
            "with label_next in rows.csv. For fit --clean, label a random sample instead."
        )
    harm = sources.loc[sources["harmful"], "votes"].sum() / sources["votes"].sum()
    failed = contradicted or harm >= _FAILING_SHARE
    status = Status.FAIL if failed else Status.WARN if problems else Status.PASS
    columns = {
        "votes": result.votes.per_row,
        "vote_label": dataset.labels.decode(result.codes),
        "vote_confidence": np.where(result.covered, result.probs.max(axis=1), np.nan),
        "label_next": np.isin(np.arange(len(dataset)), next_rows),
        "label_next_score": scores,
    }
    return CheckResult(
        status,
        " ".join(summary + [finding for finding, _ in problems]),
        _metrics(result, sources, gaps),
        actions,
        _exhibits(evidence, result, sources, gaps, next_rows),
        columns,
    )


def _overview(result: Aggregation, labels: Ints) -> str:
    votes = result.votes
    text = (
        f"Votes from {count(len(votes.sources), 'source')} cover "
        f"{percent(result.covered.mean())} of {count(len(votes), 'row')}."
    )
    if (checked := result.covered & (labels >= 0)).any():
        right = np.mean(result.codes[checked] == labels[checked])
        return (
            f"{text} Their consensus matches {percent(right)} of the labels on "
            f"{count(checked.sum(), 'covered row')}."
        )
    return f"{text} Accuracies are estimated from agreement alone, so shared mistakes go unseen."


def _contradicted(result: Aggregation, labels: Ints) -> bool:
    """Whether the labels show that the consensus as a whole is no good."""
    checked = result.covered & (labels >= 0)
    if checked.sum() < _FEWEST_LABELS:
        return False
    voted, true = result.codes[checked], labels[checked]
    shares = np.bincount(labels[labels >= 0], minlength=len(result.classes)) / (labels >= 0).sum()
    chance = min(shares[voted].mean(), 0.9)
    return bool(
        share_interval(int((voted == true).sum()), len(true))[1] < chance + (1 - chance) / 4
    )


def _regions(evidence: Evidence, covered: Flags) -> tuple[Ints | None, list[_Gap]]:
    """Each row's k-means cluster, and the thinly covered clusters, worst first."""
    clusters = min(_MOST_REGIONS, int(evidence.usable.sum()) // _ROWS_PER_REGION)
    if covered.all() or evidence.dataset.modality is None or clusters < 2:
        return None, []
    region, distance = nearest_centres(evidence.features.points, clusters, seed=evidence.seed)
    overall, gaps = covered.mean(), []
    for inside in (evidence.usable & (region == at) for at in range(clusters)):
        size, hit = int(inside.sum()), int((inside & covered).sum())
        beyond_chance = size * overall - hit > 3 * np.sqrt(size * overall * (1 - overall))
        if beyond_chance and hit < _THIN * size * overall:
            distinct = evidence.features.copies == np.arange(len(covered))
            typical = strongest(-distance, inside & ~covered & distinct, 4)
            gaps.append(_Gap(size, hit / size, typical.tolist()))
    return region, sorted(gaps, key=lambda gap: gap.rows * (gap.coverage - overall))


def _source_problems(result: Aggregation, sources: pd.DataFrame) -> Iterator[tuple[str, str]]:
    by_size = sources.assign(rule=result.rules).sort_values("votes", ascending=False, kind="stable")
    if len(harmful := by_size.index[by_size["harmful"]]):
        yield (
            f"Little or no better than chance: {listed(harmful)}.",
            f"Mend or drop {listed(harmful)}.",
        )
    if len(suspects := by_size.index[by_size["suspect"]]):
        yield (
            f"Perhaps harmful, being contradicted as often as by chance: {listed(suspects)}.",
            f"Check {listed(suspects)} against a few dozen labels: the fault may be another's.",
        )
    if len(copies := by_size["copy_of"].dropna()):
        yield (
            f"{count(len(copies), 'source copies', 'sources copy')} another, as "
            f"'{copies.index[0]}' does '{copies.iloc[0]}'; each set of copies was counted once.",
            f"Drop the copies {listed(copies.index)}, which would sway a majority vote.",
        )
    broad = by_size.query(
        "rule and coverage > @_BROAD and labelled < @FEWEST_TO_JUDGE and not (harmful or suspect)"
    ).index
    if len(broad):
        yield (
            f"One class is given to over half of all rows by {listed(broad)}, which votes alone "
            "cannot vouch for.",
            f"Check {listed(broad)} against a few dozen labels.",
        )
    if len(silent := by_size.index[by_size["votes"] == 0]):
        yield f"No vote from {listed(silent)}.", f"Find out why {listed(silent)} never votes."
    if len(sources) - len(copies) - len(silent) < 3 and sources["labelled"].min() < FEWEST_TO_JUDGE:
        yield (
            "Fewer than three different sources cannot show how accurate each is.",
            "Add sources, or label a few dozen rows.",
        )
    elif not sources["overlap"].any() and not sources["labelled"].any():
        yield (
            "No two sources vote on the same row, so their accuracies are guesses.",
            "Label a few dozen rows.",
        )


def _coverage_problems(
    evidence: Evidence, result: Aggregation, gaps: list[_Gap]
) -> Iterator[tuple[str, str]]:
    votes = result.votes
    if votes.unplaced:
        yield (
            f"The data lacks {count(votes.unplaced, 'item')} that the votes name.",
            "Check that the votes and the data spell their ids alike.",
        )
    unvoted = np.flatnonzero(np.bincount(votes.choice, votes.counts, len(votes.classes)) == 0)
    if names := class_names(evidence.dataset, unvoted):
        yield f"No source votes for {listed(names)}.", f"Add a source for {listed(names)}."
    if gaps:
        yield (
            f"The votes thin out in {count(len(gaps), 'region')} of similar rows; the worst has "
            f"{gaps[0].rows:,}, of which {percent(gaps[0].coverage)} are covered.",
            f"Add sources for rows like row {gaps[0].examples[0]}; the page shows each region.",
        )
    elif result.covered.mean() < _THIN:
        yield (
            "Most rows have no vote.",
            "Add sources: a model learns nothing from the rows without a vote.",
        )


def _metrics(result: Aggregation, sources: pd.DataFrame, gaps: list[_Gap]) -> dict[str, Any]:
    named = sources.set_axis(sources.index.astype(str))
    named["copy_of"] = named["copy_of"].map(str, na_action="ignore")
    saved = named.loc[named.index.isin(named["votes"].nlargest(_MOST_SAVED).index)].astype(object)
    return {
        "coverage": float(result.covered.mean()),
        "uncovered": int((~result.covered).sum()),
        "class_shares": dict(zip(map(str, result.classes), result.prior.tolist(), strict=True)),
        "harmful": named.index[named["harmful"]].tolist(),
        "suspect": named.index[named["suspect"]].tolist(),
        "copies": named["copy_of"].dropna().to_dict(),
        "uncovered_regions": [vars(gap) for gap in gaps],
        "sources": saved.where(saved.notna(), None).to_dict("index"),
    }


def _exhibits(
    evidence: Evidence, result: Aggregation, sources: pd.DataFrame, gaps: list[_Gap], rows: Ints
) -> list[Exhibit]:
    dataset = evidence.dataset
    shown = sources.sort_values(["harmful", "suspect", "votes"], ascending=False, kind="stable")
    measured = bool(sources["labelled"].any())
    header = ["Source", "Votes", "Coverage", "Overlap", "Conflict", "Estimated accuracy"]
    lines = [_line(name, line, measured) for name, line in shown.head(_MOST_SHOWN).iterrows()]
    title = "Sources" if len(shown) <= _MOST_SHOWN else f"{_MOST_SHOWN} of {len(shown):,} sources"
    exhibits: list[Exhibit] = [Listing(title, [*header, *["On labels"] * measured, "Note"], lines)]
    if gaps:
        exhibits.append(
            Examples(
                "Typical rows of the regions that votes miss",
                [[example(dataset, row) for row in gap.examples] for gap in gaps[:4]],
                [f"{gap.rows:,} rows, {percent(gap.coverage)} covered" for gap in gaps[:4]],
            )
        )
    codes, confidence = result.codes, result.probs.max(axis=1)
    if worth := [
        example(
            dataset,
            row,
            score=f"{class_name(dataset, codes[row])} ({percent(confidence[row])})"
            if codes[row] >= 0
            else "none",
        )
        for row in rows[:16]
    ]:
        exhibits.append(Examples("Rows to label next", [worth], score_name="Votes"))
    return exhibits


def _line(name: Any, source: pd.Series, measured: bool) -> list[str]:
    shares = source[["coverage", "overlap", "conflict", "estimated_accuracy"]]
    on_labels = f"{percent(source['accuracy'])} of {source['labelled']:,}" * (
        source["labelled"] > 0
    )
    notes = [flag for flag in ("harmful", "suspect") if source[flag]]
    notes += [f"copy of {shorten(source['copy_of'])}"] * pd.notna(source["copy_of"])
    return [
        shorten(name),
        f"{source['votes']:,}",
        *(percent(share) if pd.notna(share) else "" for share in shares),
        *[on_labels] * measured,
        ", ".join(notes),
    ]
