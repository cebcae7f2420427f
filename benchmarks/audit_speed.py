"""Labels, duplicates and outliers together, beside cleanlab's Datalab with its cross-validation.

Each tool runs in a process of its own, so that peak memory is its own. Imports are not timed.
"""

import contextlib
import io
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import data_path, f1, flip, header, line, peer_probs


def digits(rows, random):
    """MNIST on its first 128 principal axes."""
    from sklearn.decomposition import PCA

    mnist = np.load(data_path("digits/mnist.npz"))
    pixels = mnist["x_train"][:rows].reshape(rows, -1).astype(np.float32)
    return PCA(128, random_state=0).fit_transform(pixels), mnist["y_train"][:rows].astype(int)


def clusters(rows, random):
    """Ten Gaussian classes, whose full-rank noise is the hard case for approximate search."""
    labels = random.integers(10, size=rows)
    return random.normal(0, 0.5, (10, 128))[labels] + random.normal(size=(rows, 128)), labels


def plant(source, rows):
    """Unit-length rows with 10% wrong labels, 1% near copies and 0.5% random directions."""
    random = np.random.default_rng(0)
    x, truth = source(rows, random)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    labels = flip(x, truth, "scattered", 0.1)
    picked = random.permutation(rows)[: rows // 40]
    originals, copies, foreign = np.split(picked, [rows // 100, rows // 50])
    x[copies] = x[originals] + random.normal(0, 0.002, (len(copies), 128))
    labels[copies], truth[copies] = labels[originals], truth[originals]
    x[foreign] = random.normal(size=(len(foreign), 128))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    is_foreign = np.isin(np.arange(rows), foreign)
    faults = labels != truth, np.isin(np.arange(rows), [originals, copies]), is_foreign
    return x.astype(np.float32), labels, faults


def run_trueup():
    from trueup import audit

    def run(x, labels):
        rows = audit(x, labels, checks=["labels", "duplicates", "outliers"]).rows
        return rows["label_error"], rows["duplicate_set"].notna(), rows["outlier"]

    return run


def run_datalab():
    from cleanlab import Datalab

    multiprocessing.set_start_method("fork", force=True)  # Linux's default, which cleanlab expects

    def run(x, labels):
        lab = Datalab({"y": labels}, label_name="y", verbosity=0)
        kinds = ["label", "near_duplicate", "outlier"]
        with contextlib.redirect_stdout(io.StringIO()):
            lab.find_issues(
                features=x, pred_probs=peer_probs(x, labels), issue_types={k: {} for k in kinds}
            )
        return [lab.get_issues(kind)[f"is_{kind}_issue"] for kind in kinds]

    return run


def measure(tool, x, labels, repeats):
    """The best time, the peak resident memory in MB, and the flags."""
    run, times = tool(), []
    for _ in range(repeats):
        start = time.perf_counter()
        flags = run(x, labels)
        times.append(time.perf_counter() - start)
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return min(times), int(peak) // 1024, [np.asarray(flag) for flag in flags]


def audits():
    header(
        "Data",
        "Rows",
        "Tool",
        "Seconds",
        "Speed-up",
        "Peak MB",
        "Labels F1",
        "Duplicates F1",
        "Outliers F1",
    )
    for source in (digits, clusters):
        for rows in (5_000, 50_000):
            x, labels, (wrong, copied, foreign) = plant(source, rows)
            baseline = None
            for name, tool in {"Datalab": run_datalab, "trueup": run_trueup}.items():
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    seconds, peak, flags = process.submit(
                        measure, tool, x, labels, 3 if rows < 10_000 else 1
                    ).result()
                baseline = baseline or seconds
                scores = (
                    f1(flags[0][~foreign], wrong[~foreign]),
                    f1(flags[1], copied),
                    f1(flags[2], foreign),
                )
                line(
                    source.__name__,
                    f"{rows:,}",
                    name,
                    f"{seconds:.2f}",
                    f"{baseline / seconds:.1f}x",
                    peak,
                    *scores,
                )


def start_up():
    def best_time(*arguments):
        times = []
        for _ in range(7):
            start = time.perf_counter()
            subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
            times.append(time.perf_counter() - start)
        return min(times)

    ours, theirs = best_time("-m", "trueup", "--help"), best_time("-c", "import cleanlab")
    header("trueup --help", "import cleanlab", "Ratio")
    line(f"{ours:.2f} s", f"{theirs:.2f} s", ours / theirs)


if __name__ == "__main__":
    start_up()
    audits()
