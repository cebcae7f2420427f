"""Weak supervision: from the votes of rules and crowds to labels, and to a model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trueup.data.rules import apply_rules
from trueup.data.vote_tables import read_votes
from trueup.data.votes import Votes
from trueup.lazy import on_first_use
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
# These import scikit-learn, which is slow.
__getattr__ = on_first_use(__name__, dict.fromkeys(["LinearHead", "LocalBoost"], "localboost"))
