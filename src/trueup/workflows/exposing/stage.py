"""Train networks beside the outliers, and keep the one that most helps the model's score."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from trueup.errors import InputError
from trueup.models.linear import Dense
from trueup.numerics.arrays import Floats, sample_rows
from trueup.ood import methods
from trueup.ood.combined import Pool
from trueup.ood.logit_scores import energy
from trueup.ood.metrics import auroc_gain, separation
from trueup.report.result import count
from trueup.report.verification import Stage
from trueup.workflows.exposing.catalogue import EXPOSURES
from trueup.workflows.exposing.outliers import OutlierSet
from trueup.workflows.fitting.neural import train_head
from trueup.workflows.fitting.stages import Groundwork
from trueup.workflows.model import Model
from trueup.workflows.novelty import FEWEST_CALIBRATING, Exposed, calibrating
from trueup.workflows.table_novelty import undated

_MOST_ROWS = 20_000
_ROWS_SEEN = 100_000
_EPOCHS = (5, 20)


def expose(
    model: Model, groundwork: Groundwork, outliers: OutlierSet, stacks: list[tuple[str, ...]] | None
) -> Model:
    """Change only how the model tells foreign rows; its predictions stay as they are."""
    lookout, split = groundwork.lookout, groundwork.split
    if len(split.judging) < FEWEST_CALIBRATING:
        raise InputError(
            f"--outliers needs {FEWEST_CALIBRATING} held-out rows to set the alarm by, and there "
            f"are {len(split.judging)}. Give about 100 rows of data, or {FEWEST_CALIBRATING} "
            "with --clean."
        )
    names = list(dict.fromkeys(name for stack in stacks or [tuple(EXPOSURES)] for name in stack))
    points, given = (undated(e, lookout.rules).points for e in (split.features, outliers.encoded))
    known = points[calibrating(split.judging, groundwork.task.seed)]
    foreign = given[outliers.judging]
    plain = lookout.held_out, lookout.scores(outliers.encoded, outliers.judging)

    tried, scores = [lookout], [plain]
    for name in names:
        network = _train(name, groundwork, points, given[outliers.training])
        ordinary = np.column_stack([plain[0], energy(network.logits(known))])
        exposed = Exposed(network, Pool.fit(ordinary, np.ones(2)))
        scores.append((exposed.pool(ordinary), exposed.joined(plain[1], foreign)))
        tried.append(replace(lookout, held_out=scores[-1][0], exposed=exposed))
    best = int(np.argmax([separation(*pair).auroc for pair in scores]))
    stage = _account(["plain", *names], scores, best, outliers)
    return replace(model, novelty=tried[best], stages=[*model.stages, stage])


def _train(name: str, groundwork: Groundwork, points: Floats, outliers: Floats) -> Dense:
    """A network whose energy is the score that suits the method."""
    entry, task = EXPOSURES[name], groundwork.task
    kind = getattr(methods, str(entry.in_loop))
    rows, targets = groundwork.targets()
    some = sample_rows(len(rows), _MOST_ROWS, task.seed)
    network = train_head(
        points[rows[some]],
        targets[some].argmax(axis=1),
        task.classes,
        [kind() if kind is methods.VOS else kind(outliers, **entry.options)],
        epochs=groundwork.epochs or int(np.clip(_ROWS_SEEN / len(some), *_EPOCHS)),
        seed=task.seed,
    )
    if kind in (methods.VOS, methods.EnergyExposure):
        return network
    # The others train the logits to be even, whatever their level.
    weights, bias = (
        p[-1] - p[-1].mean(axis=-1, keepdims=True) for p in (network.weights, network.biases)
    )
    return Dense([*network.weights[:-1], weights], [*network.biases[:-1], bias])


def _account(
    names: list[str], scores: list[tuple[Floats, Floats]], best: int, outliers: OutlierSet
) -> Stage:
    critical = ndtri(1 - 0.025 / (len(names) - 1))  # the intervals hold for all methods at once
    found, lows = [separation(*pair) for pair in scores], []
    table: list[list[str]] = []
    for name, pair, figures in zip(names, scores, found, strict=True):
        gain, error = auroc_gain(*(np.stack(both) for both in zip(scores[0], pair, strict=True)))
        lows.append(low := gain - critical * error)
        compared = [f"{100 * gain:+.1f}", f"{100 * low:+.1f} to {100 * (2 * gain - low):+.1f}"]
        measured = [f"{100 * figures.fpr95:.1f}", f"{100 * figures.auroc:.1f}"]
        table.append([name, *measured, *(compared if table else ["", ""])])

    verdict = "No method told the held-out outliers better, so the score is the plain one."
    if best:
        verdict = (
            f"With '{names[best]}', {found[best].fpr95:.1%} of the held-out outliers pass at 5% "
            f"false alarms, against {found[0].fpr95:.1%} without. AUROC rose by "
            f"{table[best][3].lstrip('+')} points (95% interval {table[best][4]})"
            + ("." if lows[best] > 0 else ", which could be chance.")
        )
    unlike = "of kinds that none trained on" if outliers.by_kind else "like those"
    method = (
        f"Each network learnt from {count(len(outliers.training), 'outlier')}, joined the plain "
        f"score, and was judged on {len(outliers.judging):,} others, {unlike}, beside "
        f"{count(len(scores[0][0]), 'held-out row')}. Other kinds of outlier may gain less."
    )
    if outliers.copied:
        method += f" Left out, as the data holds them too: {count(outliers.copied, 'outlier')}."
    metrics: dict[str, float | str] = {"chosen": names[best]}
    for prefix, figures in {"": found[best], "plain_": found[0]}.items():
        metrics |= {f"{prefix}auroc": figures.auroc, f"{prefix}fpr95": figures.fpr95}
    header = ["Method", "Outliers passed, %", "AUROC", "Gain", "95% interval"]
    return Stage("Did the outliers help?", verdict, [header, *table], method, metrics)
