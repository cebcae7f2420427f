"""Whom a classifier fails, and classifiers that serve groups alike.

The training methods, which need the ``deep`` extra, are in :mod:`trueup.bias.methods`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from trueup.bias.groups import Groups, read_groups
from trueup.bias.metrics import Gap, GroupMetrics, group_metrics
from trueup.bias.parity import Tilt, fit_tilt, ripple_phases
from trueup.bias.proxies import joint_proxy_score, proxy_scores
from trueup.bias.slices import Slice, find_slices
from trueup.bias.staleness import Staleness, measure_staleness
from trueup.lazy import on_first_use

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
    "ripple_phases",
]

__getattr__ = on_first_use(__name__, {"FairClassifier": "classifier"})  # scikit-learn loads slowly
