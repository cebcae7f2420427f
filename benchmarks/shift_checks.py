"""The shift check: false alarms, estimated accuracy, and speed beside Evidently's drift report.

Evidently needs pandas 2, so --evidently names the Python of an environment that has it.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from common import header, line
from shift_sets import SETS, planted, take

import trueup

EVIDENTLY = """
import sys, time, pandas
from evidently import Report
from evidently.presets import DataDriftPreset
old, new = (pandas.read_csv(path) for path in sys.argv[1:])
for _ in range(3):
    start = time.process_time()
    Report([DataDriftPreset()]).run(new, old)
    print(time.process_time() - start)
"""


def check(x, labels, source, new):
    return trueup.audit(take(x, source), labels[source], new=new, checks="shift").checks["shift"]


def false_alarms():
    """25 splits of each of the eight sets; each side has from 60 to 1,000 rows."""
    header("Data", "Splits", "Alarms")
    for name, load in SETS.items():
        (x, labels), alarms = load(), 0
        for seed in range(25):
            random = np.random.default_rng(seed)
            rows, most = random.permutation(len(labels)), min(1_000, len(labels) // 2)
            source, target = rows[:most], rows[most : most + random.integers(60, most + 1)]
            alarms += check(x, labels, source, take(x, target)).status != "pass"
        line(name, 25, alarms)


def estimates():
    header("Data", "Shift", "Diagnosed as", "Error of the estimate", "Of assuming no change")
    errors = []
    for name, load in SETS.items():
        x, labels = load()
        for kind in "covariate", "label":
            found = []
            for seed in range(3):
                source, target = planted(x, labels, kind, seed)
                found.append(check(x, labels, source, (take(x, target), labels[target])).metrics)
            frame = pd.DataFrame(found)
            misses = frame[["estimated_accuracy", "accuracy"]].sub(frame["new_accuracy"], axis=0)
            errors.append(misses.abs().mean().to_numpy())
            kinds = ", ".join(f"{n} {kind}" for kind, n in Counter(frame["kind"]).items())
            line(name, kind, kinds, *map(float, errors[-1]))
    line("Mean", "", "", *map(float, np.mean(errors, axis=0)))


def tables():
    """Yield (name, old, new), each of 100,000 rows."""
    random = np.random.default_rng(0)
    x, labels = SETS["Adult"]()
    old, new = (
        part.sample(100_000, replace=True, random_state=0)
        for part in (x.assign(y=labels)[::2], x.assign(y=labels)[1::2])
    )
    yield "Adult, resampled", old, new
    yield "Adult, five years older", old, new.assign(age=new["age"] + 5)
    for width in 5, 20:
        numbers = pd.DataFrame(random.normal(size=(200_000, width))).add_prefix("x")
        numbers["y"] = (numbers["x0"] + random.normal(size=200_000) > 0).astype(int)
        old, new = numbers[:100_000], numbers[100_000:]
        yield f"{width} Gaussians, one moved", old, new.assign(x1=new["x1"] + 0.5)


def speed(python):
    """The least of three runs on frames in memory, without imports."""
    header("Table", "trueup, seconds", "Evidently", "Ratio")
    for name, old, new in tables():
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, "old.csv"), Path(folder, "new.csv")]
            for frame, path in zip((old, new), paths, strict=True):
                frame.to_csv(path, index=False)
            quiet = os.environ | {"DO_NOT_TRACK": "1"}
            printed = subprocess.check_output([python, "-c", EVIDENTLY, *paths], env=quiet)
        ours, theirs = [], min(map(float, printed.split()))
        for _ in range(3):
            start = time.process_time()
            trueup.audit(old, "y", new=new, checks="shift")
            ours.append(time.process_time() - start)
        line(name, min(ours), theirs, f"{theirs / min(ours):.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["alarms", "estimates", "speed"])
    parser.add_argument("--evidently", metavar="PYTHON", default="python")
    options = parser.parse_args()
    if options.part == "speed":
        speed(options.evidently)
    else:
        {"alarms": false_alarms, "estimates": estimates}[options.part]()


if __name__ == "__main__":
    main()
