"""Every method that ``fit`` knows. It imports nothing heavy, so listing them is instant."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal


@dataclass(frozen=True)
class Entry:
    """A method.

    Attributes:
        purpose: What it is for.
        in_loop: The class in ``home`` that does it when a network is trained.
        options: For that class.
        base: Whether it works without PyTorch.
        mask: Whether it takes the user's mask of possible flips.
        home: The package of that class, within trueup.
        for_rare: What it favours at a cost to the whole, so that accuracy alone cannot judge it.
        cues: What its class is shown of each row, in place of the network's input.
    """

    purpose: str
    in_loop: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    base: bool = False
    mask: bool = False
    home: str = "labels.methods"
    for_rare: Literal["classes", "groups"] | None = None
    cues: Literal["points", "colours"] | None = None

    @property
    def needs(self) -> str:
        """What must be installed or given."""
        if self.cues == "colours":
            return "[deep], images"
        return "nothing" if self.base else "[deep], --mask" if self.mask else "[deep]"


_balancing = partial(Entry, home="bias.methods", for_rare="classes")
_unbiasing = partial(Entry, home="shift.generalisation", for_rare="groups")

METHODS = {
    "relabel": Entry("Train on each row's probable true classes", base=True),
    "prune": Entry("Drop the rows that the audit flags", base=True),
    "forward": Entry("Model the flips with a transition matrix", "ForwardCorrection", base=True),
    "balanced": Entry("Give rare classes an equal say", base=True, for_rare="classes"),
    "backward": Entry("Unbiased loss, by the inverse of that matrix", "BackwardCorrection"),
    "reweight": Entry("Weight rows by how likely their label is", "Reweighting"),
    "local-forward": Entry("Forward, for noise that depends on the input", "LocalCorrection"),
    "adaptation": Entry("Learn the matrix with the network", "AdaptationLayer"),
    "masked-adaptation": Entry(
        "The same, for the flips that you allow", "AdaptationLayer", mask=True
    ),
    "masking": Entry("Learn it with those flips as a prior", "Masking", mask=True),
    "small-loss": Entry("Train on the rows with the lowest loss", "SmallLoss"),
    "co-teaching": Entry("Two networks pick such rows for each other", "CoTeaching"),
    "sigua": Entry("Small-loss, and unlearn doubtful rows", "Sigua"),
    "sigua-backward": Entry("Backward, kept from going negative", "SiguaBackward"),
    "aum": Entry(
        "Drop rows whose label loses early in training", "AreaUnderMargin", {"drop": True}
    ),
    "pencil": Entry("Learn the labels with the network", "Pencil"),
    "divide-mix": Entry("Two networks treat doubtful rows as unlabelled", "DivideMix"),
    "bootstrap": Entry("Blend labels with predictions", "Bootstrap"),
    "entropy": Entry("Reward sure predictions", "EntropyPenalty"),
    "mixup": Entry("Blend pairs of rows, against memorising", "Mixup"),
    "sam": Entry("Seek flat minima, against memorising", "SAM"),
    "resample": _balancing("Draw the rows of rare classes more often", "SampleReweighting"),
    "balanced-loss": _balancing("Weight the rows of rare classes more", "LossReweighting"),
    "balanced-batches": _balancing("Fill each batch with all classes alike", "BalancedBatches"),
    "db-vae": _unbiasing(
        "Draw each class's unusual rows more often", "DBVAE", home="bias.methods", cues="points"
    ),
    "jtt": _unbiasing("Train again, favouring the first errors", "JTT"),
    "rebias": _unbiasing("Differ from a model that sees only colours", "ReBias", cues="colours"),
}

VOTE_METHODS = {
    "aggregate": "Train on trueup's consensus of the votes",
    "majority": "Train on their majority",
    "dawid-skene": "Train on Dawid and Skene's consensus",
    "moments": "Train on a label model of Snorkel's kind",
    "clean": "Train on the trusted rows alone",
    "localboost": "Boost on the votes where trusted rows fail",
    "together": "Train on both, as the trusted rows guide",
}
"""The methods of ``fit --votes``, and what each does. The last three need trusted rows."""

DEFENCES = {
    "pgd": Entry("Train on the worst input near each row", "trainers.AdversarialTraining"),
    "trades": Entry("Keep the prediction steady near each row", "trainers.Trades"),
    "fast": Entry("One-step attacks, guarded against collapse", "trainers.FastTraining"),
    "causal-pgd": Entry("CausalAdv: PGD that also aligns style", "trainers.CausalAdv"),
    "causal-trades": Entry("The same on TRADES", "trainers.CausalAdv", {"variant": "trades"}),
    "certified": Entry("Train on interval bounds, for a proof", "certificates.CertifiedTraining"),
    "atcl": Entry("For labels that say what a row is not", "trainers.ATCL"),
}
"""The methods of ``fit --eps``; their classes are in :mod:`trueup.robustness`."""
