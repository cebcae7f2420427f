"""Tell foreign images and texts from the names of the classes alone."""

from trueup.ood.zero_shot.detector import ZeroShot
from trueup.ood.zero_shot.methods import EOE, MCM, NegLabel
from trueup.ood.zero_shot.proposals import Proposals
from trueup.ood.zero_shot.scores import eoe, mcm, mine_negatives, neglabel

__all__ = [
    "EOE",
    "MCM",
    "NegLabel",
    "Proposals",
    "ZeroShot",
    "eoe",
    "mcm",
    "mine_negatives",
    "neglabel",
]
