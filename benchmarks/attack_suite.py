"""`trueup.robustness.evaluate` beside standard AutoAttack, with the same batch size and threads.

    python benchmarks/attack_suite.py FOLDER [NAME...] [--rows N] [--alone]

FOLDER holds what attack_networks.py trained. `--alone` leaves AutoAttack out, for all 10,000 rows.
"""

from __future__ import annotations

import argparse
import time

import torch
from attack_networks import CASES, load, rows
from common import header, line

from trueup.robustness import evaluate

BATCH = 250


class Counted(torch.nn.Module):
    """Counts the rows that go forwards and backwards, in the same way for both sides."""

    def __init__(self, net):
        super().__init__()
        self.net, self.forwards, self.backwards = net, 0, 0

    def forward(self, x):
        logits = self.net(x)
        self.forwards += len(x)
        if logits.requires_grad:
            logits.register_hook(self.count)
        return logits

    def count(self, gradient):
        self.backwards += len(gradient)


def ours(net, x, y, case):
    return evaluate(net, x, y, eps=case.eps, norm=case.norm, batch_size=BATCH).adversarial


def autoattack(net, x, y, case):
    from pyautoattack import AutoAttack

    suite = AutoAttack(net, eps=case.eps, norm=case.norm.capitalize(), device=x.device, seed=0)
    return suite.run_standard_evaluation(x, y, batch_size=BATCH)[0]


def measure(attack, net, x, y, case):
    """The rows left robust, judged here from the examples; the seconds; and the passes."""
    counted, start = Counted(net), time.perf_counter()
    found = attack(counted, x, y, case)
    sizes = (found - x).flatten(1).norm(p=torch.inf if case.norm == "linf" else 2, dim=1)
    assert sizes.max() <= case.eps * 1.0001
    assert 0 <= found.min() <= found.max() <= 1
    seconds = time.perf_counter() - start
    robust = torch.cat([net(part).argmax(dim=1) for part in found.split(BATCH)]) == y
    return robust, seconds, f"{counted.forwards / 1000:,.0f}k + {counted.backwards / 1000:,.0f}k"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder")
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--alone", action="store_true")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    names = "Network", "Threat", "Rows", "Correct", "Robust", "Seconds", "Passes"
    peer = "AutoAttack: robust", "Seconds", "Passes", "Only it broke", "Times faster"
    header(*names, *() if options.alone else peer)
    for name in options.names:
        case, net = CASES[name], load(name, options.folder).to(device).requires_grad_(False)
        x, y = (part[: options.rows].to(device) for part in rows(case.data))
        correct = int((net(x).argmax(dim=1) == y).sum())
        robust, seconds, passes = measure(ours, net, x, y, case)
        cells = [name, f"{case.norm} {case.eps:.3g}", len(x), correct]
        cells += [int(robust.sum()), f"{seconds:.2f}", passes]
        if not options.alone:
            theirs, slow, passes = measure(autoattack, net, x, y, case)
            missed = int((robust & ~theirs).sum())
            cells += [int(theirs.sum()), f"{slow:.0f}", passes, missed, f"{slow / seconds:.0f}"]
        line(*cells)


if __name__ == "__main__":
    main()
