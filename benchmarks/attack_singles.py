"""Each attack beside foolbox's or torchattacks', with equal steps and the whole set in one batch.

    python benchmarks/attack_singles.py FOLDER [ATTACK...]

FOLDER holds what attack_networks.py trained. Both sides' examples are judged here.
"""

from __future__ import annotations

import sys
import time

import foolbox
import torch
import torchattacks
from attack_networks import load, rows
from common import header, line
from foolbox import attacks as fb

from trueup import robustness as ours

ROWS = 200
RADII = {
    "mnist_plain": {"linf": 0.2, "l2": 2.5},
    "mnist_fast_fgsm": {"linf": 0.3, "l2": 1.5},
}


def from_foolbox(attack):
    def run(net, x, y, eps):
        return attack(foolbox.PyTorchModel(net, (0, 1)), x, y, epsilons=eps)[1]

    return "foolbox", run


def from_torchattacks(kind, **settings):
    return "torchattacks", lambda net, x, y, eps: kind(net, eps=eps, **settings)(x, y)


def pairs():
    """Yield the name, the norm, trueup's attack and the peer's."""
    yield "FGSM", "linf", ours.FGSM(), from_foolbox(fb.FGSM())
    yield "PGD-40", "linf", ours.PGD(), from_foolbox(fb.LinfPGD(steps=40, rel_stepsize=2.5 / 40))
    yield "PGD-40", "l2", ours.PGD(), from_foolbox(fb.L2PGD(steps=40, rel_stepsize=2.5 / 40))
    for norm in "linf", "l2":
        peer = from_torchattacks(torchattacks.APGD, norm=norm.capitalize(), steps=100)
        yield "APGD-100", norm, ours.APGD(), peer
        peer = from_torchattacks(torchattacks.Square, norm=norm.capitalize(), n_queries=1000)
        yield "Square-1000", norm, ours.Square(steps=1000), peer
    yield "DeepFool-50", "linf", ours.DeepFool(), from_foolbox(fb.LinfDeepFoolAttack())
    yield "DeepFool-50", "l2", ours.DeepFool(), from_foolbox(fb.L2DeepFoolAttack())
    yield "FMN-100", "linf", ours.FMN(), from_foolbox(fb.LInfFMNAttack())
    yield "FMN-100", "l2", ours.FMN(), from_foolbox(fb.L2FMNAttack())
    peer = fb.L2CarliniWagnerAttack(
        binary_search_steps=6, steps=100, initial_const=0.1, stepsize=0.1
    )
    yield "C&W-6x100", "l2", ours.CarliniWagner(rounds=6, steps=100), from_foolbox(peer)


def judge(attack, net, x, y, norm, eps):
    """Rows left standing, with the median distance if there is no budget; and the seconds."""
    torch.manual_seed(0)
    times = []
    while sum(times) < 0.5:  # a short run is repeated, and its best time counts
        start = time.perf_counter()
        found = attack(net, x, y, eps).detach()
        times.append(time.perf_counter() - start)
    standing = net(found).argmax(dim=1) == y
    sizes = (found - x).flatten(1).norm(p=torch.inf if norm == "linf" else 2, dim=1)
    assert eps is None or sizes.max() <= eps * 1.0001
    median = "" if eps else f", {sizes.where(~standing, torch.inf).median():.3f}"
    return f"{int(standing.sum())}{median}", min(times)


def main(folder, *wanted):
    x, y = (part[:ROWS] for part in rows("mnist"))
    names = "Network", "Attack", "Norm", "Left, median distance", "Seconds"
    header(*names, "Peer", *names[3:], "Times faster")
    for network, radii in RADII.items():
        net = load(network, folder).requires_grad_(False)
        for name, norm, attack, (peer, rival) in pairs():
            if wanted and name.split("-")[0] not in wanted:
                continue

            def run(net, x, y, eps, attack=attack, norm=norm):
                return attack(net, x, y, eps=eps, norm=norm).adversarial

            eps = radii[norm] if attack.budget == "required" else None
            (left, fast), (theirs, slow) = (judge(a, net, x, y, norm, eps) for a in (run, rival))
            line(network, name, norm, left, fast, peer, theirs, slow, f"{slow / fast:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
