"""Naive beside adaptive accuracy of the defences that give false security.

    python benchmarks/transforms.py FOLDER [NAME...]

FOLDER keeps the trained networks. No network has seen a transformation in training.
"""

from __future__ import annotations

import sys
import time
from dataclasses import dataclass

import torch
from attack_networks import rows
from common import header, line
from torch import nn
from torch.nn.functional import cross_entropy
from undefended import fresh, kept, undefended

from trueup.robustness import PGD, evaluate, transforms
from trueup.robustness.victim import VOTES

ROWS = 100
EPS = {"cifar": 8 / 255, "mnist": 0.3}
DEFENCES = {
    "none": lambda net: net,
    "crop": lambda net: transforms.Averaged(nn.Sequential(transforms.CropRescale(), net), 3),
    "bits": lambda net: nn.Sequential(transforms.BitDepth(), net),
    "jpeg": lambda net: nn.Sequential(transforms.JPEG(), net),
    "variation": lambda net: nn.Sequential(transforms.TotalVariation(), net),
    "quilting": lambda net: nn.Sequential(transforms.Quilting(rows("cifar", "train")[0]), net),
    "bart": lambda net: nn.Sequential(transforms.BaRT(), net),
}


@dataclass(frozen=True, kw_only=True)
class Naive(PGD):
    """Textbook PGD: cross-entropy, one draw a step, and whatever gradient autograd gives."""

    steps: int = 20
    random_start: bool = False

    def objective(self, state, logits, point):
        return cross_entropy(logits, state.goal.classes, reduction="none") + 0 * point.sum()

    def merit(self, state, x):
        return torch.full_like(state.lead, state.index)  # the last step counts

    def finished(self, state):
        return torch.zeros_like(state.merit, dtype=torch.bool)


def row(name, data, defended, bare):
    x, y = (part[:ROWS] for part in rows(data))
    eps, started = EPS[data], time.process_time()
    found = evaluate(defended, x, y, eps=eps)
    seconds = time.process_time() - started
    kinds = sorted({obstacle.kind for obstacle in found.obstacles})

    def accuracy(attacked):
        """Judged as evaluate judges: on the right rows, by a random model's commonest answer."""
        images = Naive()(attacked, x, y, eps=eps).adversarial
        with torch.no_grad():
            votes = [
                defended(images).argmax(dim=1) for _ in range(VOTES if "random" in kinds else 1)
            ]
        return float((found.correct & (torch.stack(votes).mode(dim=0).values == y)).float().mean())

    shares = found.clean_accuracy, accuracy(bare), accuracy(defended), found.robust_accuracy
    line(name, data, *(f"{share:.0%}" for share in shares), ", ".join(kinds), f"{seconds:.0f}")


def main(folder, *names):
    def teach(net):
        transforms.distil(net, rows("mnist", "train"), epochs=3, learning_rate=0.01, device="cpu")

    torch.manual_seed(0)
    header("Defence", "Data", "Clean", "Unaware", "Naive", "Adaptive", "Obstacles", "Seconds")
    net = undefended("cifar", folder)
    for name in names or [*DEFENCES, "distillation"]:
        if name == "distillation":
            student = kept(fresh("mnist"), folder, "distilled", teach)
            row(name, "mnist", student, undefended("mnist", folder))
        else:
            row(name, "cifar", DEFENCES[name](net), net)


if __name__ == "__main__":
    main(*sys.argv[1:])
