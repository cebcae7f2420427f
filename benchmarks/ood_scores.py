"""The post-hoc scores beside pytorch-ood's on one network: their values, and the time they take.

Times are processor seconds, so they mean most on one thread.
"""

from __future__ import annotations

import time

import numpy as np
import torch
from common import data_path, header, line
from pytorch_ood import detector as peer
from torch.utils.data import DataLoader, TensorDataset

from trueup.models.plain_networks import strided_cnn
from trueup.ood import score_table, separation
from trueup.training import train

ROWS, NEW_ROWS, BATCH, CLASSES = 20_000, 5_000, 256, 7


def peers(net, rank):
    """By our name: the peer's detector, and our score in its units."""
    body, head = net[:-1], net[-1]

    def maps(x):
        return body(x)[..., None, None]

    return {
        "msp": (peer.MaxSoftmax(net), lambda s: -np.exp(-s)),
        "max-logit": (peer.MaxLogit(net), lambda s: s),
        "energy": (peer.EnergyBased(net), lambda s: s),
        "gen": (peer.GEN(net), lambda s: s / CLASSES),
        "gradnorm": (peer.GradNorm(net, lambda name: name == "7.weight"), lambda s: s),
        "mahalanobis": (peer.Mahalanobis(body), lambda s: s / ROWS / 2),
        "relative-mahalanobis": (peer.RMD(body), lambda s: s / ROWS),
        "knn": (peer.KNN(body), lambda s: s),
        "vim": (peer.ViM(body, rank // 2, head.weight, head.bias), lambda s: s),
        "fdbd": (peer.fDBD(body, head), lambda s: s),
        "scale": (peer.SCALE(maps, lambda h: head(h.flatten(1)), 0.85), lambda s: s),
        "odin": (peer.ODIN(net), lambda s: -np.exp(-s)),
    }


def one_by_one(detectors, x, y, new):
    """As the peer's manual has it: each detector is fitted on a loader and called on batches."""
    scores = {}
    for name, detector in detectors.items():
        if detector.requires_fit:
            detector.fit(DataLoader(TensorDataset(x, y), BATCH))
        with torch.no_grad():
            scores[name] = torch.cat([detector(batch) for batch in new.split(BATCH)]).numpy()
    return scores


@torch.no_grad()
def sharing(net, detectors, x, y, new):
    """The peer at its quickest, with features that its user has extracted once."""
    known, features = (torch.cat([net[:-1](b) for b in rows.split(BATCH)]) for rows in (x, new))
    for detector in detectors.values():
        if hasattr(detector, "predict_features"):
            detector.fit_features(known, y).predict_features(features)
        elif hasattr(detector, "predict_logits"):
            detector.predict_logits(net[-1](features))
        elif hasattr(detector, "predict_feature_maps"):
            detector.predict_feature_maps(features[..., None, None])
        else:
            torch.cat([detector(batch) for batch in new.split(BATCH)])


def timed(job, *arguments):
    start = time.process_time()
    return job(*arguments), time.process_time() - start


def main():
    mnist = np.load(data_path("digits/mnist.npz"))
    known = np.flatnonzero(mnist["y_train"] < CLASSES)[:ROWS]
    x, new = (torch.tensor(p)[:, None] / 255 for p in (mnist["x_train"][known], mnist["x_test"]))
    y, foreign = torch.tensor(mnist["y_train"][known]).long(), mnist["y_test"] >= CLASSES
    new, foreign = new[:NEW_ROWS], foreign[:NEW_ROWS]
    torch.manual_seed(0)
    net = strided_cnn((1, 28, 28), CLASSES)
    train(net, (x, y), epochs=3, device="cpu")
    net.eval()

    with torch.no_grad():
        moved = net[:-1](x).double() + torch.linalg.pinv(net[-1].weight) @ net[-1].bias
        variances = torch.linalg.eigvalsh(moved.T @ moved)
    table = peers(net, int((variances > 1e-9 * variances[-1]).sum()))
    shared = {name: detector for name, (detector, _) in table.items() if name != "odin"}
    ours, seconds = timed(score_table, net, x, y, new, shared)
    theirs, usual = timed(one_by_one, shared, x, y, new)
    quickest = timed(sharing, net, shared, x, y, new)[1]

    ours = ours.join(score_table(net, x, y, new, ["odin", "combined"]))
    theirs |= one_by_one({"odin": table["odin"][0]}, x, y, new)
    header("Score", "AUROC", "pytorch-ood", "Median difference, in standard deviations")
    for name, scores in ours.items():
        cells = [separation(scores[~foreign], scores[foreign]).auroc]
        if name in table:
            other = theirs[name]
            apart = np.median(abs(table[name][1](scores.to_numpy()) - other)) / other.std()
            cells += [separation(other[~foreign], other[foreign]).auroc, f"{apart:.0e}"]
        line(name, *cells)
    header("trueup, s", "pytorch-ood, s", "Ratio", "With features shared by hand, s", "Ratio")
    line(*(f"{v:.1f}" for v in (seconds, usual, usual / seconds, quickest, quickest / seconds)))


if __name__ == "__main__":
    main()
