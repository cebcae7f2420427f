"""Find wrong labels from arrays.

Labels are class numbers from 0. A transition matrix ``T`` has ``T[true, given]``, so its rows
sum to 1.
"""

from trueup.labels.confident import confident_joint, confident_learning
from trueup.labels.head import denoised_probs
from trueup.labels.local import local_transitions
from trueup.labels.posterior import LabelErrors, find_label_errors
from trueup.labels.transition import anchor_transition
from trueup.labels.voting import NeighbourVote, neighbour_vote

__all__ = [
    "LabelErrors",
    "NeighbourVote",
    "anchor_transition",
    "confident_joint",
    "confident_learning",
    "denoised_probs",
    "find_label_errors",
    "local_transitions",
    "neighbour_vote",
]
