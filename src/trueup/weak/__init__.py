"""Weak supervision: from the votes of rules and crowds to labels, and to a model."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trueup.data.rules import apply_rules
from trueup.data.vote_tables import read_votes
from trueup.data.votes import Votes
from trueup.weak.default import Aggregation, aggregate
from trueup.weak.em import dawid_skene
from trueup.weak.majority import majority_vote
from trueup.weak.moments import match_moments
from trueup.weak.result import Consensus
from trueup.weak.sources import describe_sources, rows_to_label

if TYPE_CHECKING:
    from trueup.models.head import LinearHead
    from trueup.weak.localboost import LocalBoost

__all__ = [
    "Aggregation",
    "Consensus",
    "LinearHead",
    "LocalBoost",
    "Votes",
    "aggregate",
    "apply_rules",
    "dawid_skene",
    "describe_sources",
    "majority_vote",
    "match_moments",
    "read_votes",
    "rows_to_label",
]


def __getattr__(name: str) -> Any:
    if name in ("LinearHead", "LocalBoost"):  # scikit-learn is slow to import
        return getattr(import_module("trueup.weak.localboost"), name)
    raise AttributeError(f"module 'trueup.weak' has no attribute '{name}'")
