"""Whom a classifier fails, and classifiers that serve groups alike.

The training methods, which need the ``deep`` extra, are in :mod:`trueup.bias.methods`.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trueup.bias.groups import Groups, read_groups
from trueup.bias.metrics import Gap, GroupMetrics, group_metrics
from trueup.bias.parity import Tilt, fit_tilt
from trueup.bias.proxies import joint_proxy_score, proxy_scores
from trueup.bias.slices import Slice, find_slices
from trueup.bias.staleness import Staleness, measure_staleness

if TYPE_CHECKING:
    from trueup.bias.classifier import FairClassifier

__all__ = [
    "FairClassifier",
    "Gap",
    "GroupMetrics",
    "Groups",
    "Slice",
    "Staleness",
    "Tilt",
    "find_slices",
    "fit_tilt",
    "group_metrics",
    "joint_proxy_score",
    "measure_staleness",
    "proxy_scores",
    "read_groups",
]


def __getattr__(name: str) -> Any:
    if name != "FairClassifier":  # which loads on first use, as scikit-learn is slow to import
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return import_module(f"{__name__}.classifier").FairClassifier
