"""An audit of scikit-learn's handwritten digits, with planted faults to find."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from sklearn.datasets import load_digits

from trueup.report import Report
from trueup.workflows.audit import audit

_WRONG_LABELS, _COPIES, _FOREIGN = 40, 8, 6


def run_demo() -> tuple[Report, dict[str, tuple[int, int, int]]]:
    """Return the report and, by kind of fault, the rows planted, found, and flagged besides."""
    digits, random = load_digits(), np.random.default_rng(0)
    images, labels = (255 - digits.images * 255 / 16).astype(np.uint8), digits.target.copy()
    wrong, copied = np.split(
        random.choice(len(labels), _WRONG_LABELS + _COPIES, replace=False), [_WRONG_LABELS]
    )
    labels[wrong] = (labels[wrong] + random.integers(1, 10, _WRONG_LABELS)) % 10

    copies = images[copied].astype(int)
    copies[::2] += random.integers(-6, 7, copies[::2].shape)  # half are only near copies
    static = random.integers(0, 256, (_FOREIGN, 8, 8))
    copy_rows, foreign = np.split(len(labels) + np.arange(_COPIES + _FOREIGN), [_COPIES])
    images = np.concatenate([images, copies.clip(0, 255), static]).astype(np.uint8)
    labels = np.concatenate([labels, labels[copied], random.integers(0, 10, _FOREIGN)])

    report = audit(images, labels, encoder="pixels")
    rows = report.rows
    planted = {
        "wrong labels": (wrong, rows["label_error"] & ~rows["row"].isin(foreign)),
        "copies": (copy_rows, rows["duplicate_set"].notna() & rows["duplicate_set"].duplicated()),
        "foreign images": (foreign, rows["outlier"]),
    }
    score = {
        fault: (len(where), int(flags[where].sum()), int(flags.sum() - flags[where].sum()))
        for fault, (where, flags) in planted.items()
    }
    return replace(
        report, data=report.data | {"name": "Handwritten digits with planted faults"}
    ), score
