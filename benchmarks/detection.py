"""SAMMD's false alarms and power on batches of 100 images, beside plain MMD.

    python benchmarks/detection.py FOLDER [cifar|mnist]

FOLDER keeps the trained network and the attacked images. Every trial draws 200 natural test
images and a batch, which share no image.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from attack_networks import rows
from common import header, line
from scipy.optimize import linear_sum_assignment
from undefended import undefended

from trueup.models.penultimate import penultimate_features, scores_and_features
from trueup.numerics.intervals import share_interval
from trueup.numerics.two_sample import two_sample_test
from trueup.robustness import FGSM, PGD
from trueup.robustness.sammd import sammd_test

EPS = {"cifar": 8 / 255, "mnist": 0.3}
NATURAL, BATCH, POOL, ATTACKED, DRAWS = 200, 100, 3000, 500, 199
NULL_TRIALS, POWER_TRIALS = 400, 100


@dataclass(frozen=True, kw_only=True)
class FullPGD(PGD):
    """PGD as in the papers: it takes every step, where trueup's stops at the first success."""

    def finished(self, state):
        return torch.zeros_like(state.merit, dtype=torch.bool)


class WithFeatures(torch.nn.Module):
    """Remembers the features of its latest call."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        scores, self.features = scores_and_features(self.net, x)
        return scores


@dataclass(frozen=True, kw_only=True, eq=False)
class Mimic(FullPGD):
    """Knows the detector: gives each row the features of a natural image of another class.

    Each of the ``models`` is used once, so that the batch's features spread as natural ones do.
    """

    watched: WithFeatures
    models: torch.Tensor

    def objective(self, state, logits, point):
        return -(self.watched.features - self.models[state.rows]).square().sum(dim=1)

    def merit(self, state, x):
        return self.objective(state, None, x).detach()


def mimic(net, x, y, others, eps):
    """Attack with the loss above, a batch at a time, each row after the nearest model left."""
    own, models = (torch.tensor(penultimate_features(net, part)) for part in (x, others))
    classes, watched = net(others).argmax(dim=1), WithFeatures(net)
    costs = torch.cdist(own, models) ** 2 + 1e9 * (y[:, None] == classes)
    chosen = models[linear_sum_assignment(costs)[1]]
    parts = zip(x.split(50), y.split(50), chosen.split(50), strict=True)
    return torch.cat(
        [
            Mimic(steps=60, watched=watched, models=part)(
                watched, inputs, labels, eps=eps
            ).adversarial
            for inputs, labels, part in parts
        ]
    )


def attacks(net, data):
    """Each attack's name, and a function that makes its images."""
    x, y = (part[POOL : POOL + ATTACKED] for part in rows(data))
    others, eps = rows(data)[0][-ATTACKED:], EPS[data]
    return y, {
        "PGD, 20 steps": lambda: FullPGD(steps=20)(net, x, y, eps=eps).adversarial,
        "PGD, 20 steps, half the radius": lambda: (
            FullPGD(steps=20)(net, x, y, eps=eps / 2).adversarial
        ),
        "PGD, stopped at first success": lambda: PGD()(net, x, y, eps=eps).adversarial,
        "FGSM": lambda: FGSM()(net, x, y, eps=eps).adversarial,
        "Knows the detector": lambda: mimic(net, x, y, others, eps),
    }


def frames(x, random):
    """Another look at each image: moved by up to a pixel, with a little noise."""
    moved = [image.roll(tuple(random.integers(-1, 2, 2).tolist()), (1, 2)) for image in x]
    return (torch.stack(moved) + 0.01 * torch.randn_like(x)).clamp(0, 1)


def verdicts(natural, batch, seed):
    """Whether each test raises the alarm. Both arguments are (inputs, features)."""
    (x, f), (z, g), settings = natural, batch, {"draws": DRAWS, "seed": seed}
    found = sammd_test(x, z, features=(f, g), **settings)
    return found.differs, two_sample_test(x, z, null="permutation", **settings).p_value <= 0.05


def report(name, draw, trials, *more):
    random = np.random.default_rng(0)
    alarms = np.sum([verdicts(*draw(random), seed) for seed in range(trials)], axis=0)
    shares = [(hits / trials, *share_interval(hits, trials)) for hits in alarms]
    line(name, *more, *("{:.3f} ({:.3f} to {:.3f})".format(*share) for share in shares))


def main(folder, data="cifar"):
    net, (x, y) = undefended(data, folder), (part[:POOL] for part in rows(data))

    def seen(images):
        return images.numpy(), penultimate_features(net, images)

    def take(pool, chosen):
        return pool[0][chosen], pool[1][chosen]

    torch.manual_seed(0)
    plain, looks = seen(x), 4
    filmed = seen(frames(x.repeat_interleave(looks, dim=0), np.random.default_rng(0)))

    def independent(random, by_class=False):
        first, second = np.split(random.choice(POOL, NATURAL + BATCH, replace=False), [NATURAL])
        second = second[np.argsort(y.numpy()[second], kind="stable")] if by_class else second
        return take(plain, first), take(plain, second)

    def dependent(random, scene_of_row):
        first, second = np.split(random.choice(POOL, NATURAL + BATCH, replace=False), [NATURAL])
        chosen = looks * second[scene_of_row] + np.arange(BATCH) % looks
        return take(filmed, looks * first), take(filmed, chosen)

    def lingering(random):
        return dependent(random, np.cumsum(random.random(BATCH) < 1 / 3))

    header("Natural batch", "SAMMD", "Plain MMD")
    report("Independent", independent, NULL_TRIALS)
    report("Bursts of 4 frames", lambda r: dependent(r, np.arange(BATCH) // looks), NULL_TRIALS)
    report("Scenes of random length, mean 3", lingering, NULL_TRIALS)
    report("Sorted by class", lambda random: independent(random, by_class=True), NULL_TRIALS)
    trained_on = seen(rows(data, "train")[0][:POOL])

    def seen_and_unseen(random):
        return take(trained_on, random.choice(POOL, NATURAL, replace=False)), independent(random)[1]

    report("Beside rows that the network was trained on", seen_and_unseen, POWER_TRIALS)

    header("Attacked batch", "Misclassified", "SAMMD", "Plain MMD")
    labels, makers = attacks(net, data)
    for name, make in makers.items():
        path = Path(folder) / f"{data} {name}.npy"
        if not path.exists():
            np.save(path, make().numpy())
        attacked = torch.tensor(np.load(path))
        fooled, pool = float((net(attacked).argmax(dim=1) != labels).float().mean()), seen(attacked)

        def draw(random, pool=pool, count=BATCH):
            natural, batch = independent(random)
            places = np.sort(random.choice(BATCH, count, replace=False))
            chosen = random.choice(ATTACKED, count, replace=False)
            batch[0][places], batch[1][places] = take(pool, chosen)
            return natural, batch

        report(name, draw, POWER_TRIALS, fooled)
        if name == "PGD, 20 steps":
            report("The same, on 20 of the 100", lambda r: draw(r, count=20), POWER_TRIALS, "")


if __name__ == "__main__":
    main(*sys.argv[1:])
