"""Every noisy-label method beside plain training: MNIST, a small CNN, and Co-teaching's noise.

No method is told the noise rate or the matrix, and the last epoch is scored. The two masked
methods are given the true pattern of flips. A GPU is advisable.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from common import data_path, header, line

from trueup.labels import methods
from trueup.models.networks import small_cnn
from trueup.training import train

NOISES = {
    "Pair 45%": 0.55 * np.eye(10) + 0.45 * np.roll(np.eye(10), 1, axis=1),
    "Symmetric 50%": np.where(np.eye(10), 0.5, 0.5 / 9),
}
METHODS = {
    "plain": lambda mask: [],
    "forward": lambda mask: [methods.ForwardCorrection()],
    "backward": lambda mask: [methods.BackwardCorrection()],
    "reweight": lambda mask: [methods.Reweighting()],
    "local-forward": lambda mask: [methods.LocalCorrection()],
    "adaptation": lambda mask: [methods.AdaptationLayer()],
    "masked-adaptation": lambda mask: [methods.AdaptationLayer(mask)],
    "masking": lambda mask: [methods.Masking(mask)],
    "small-loss": lambda mask: [methods.SmallLoss()],
    "co-teaching": lambda mask: [methods.CoTeaching()],
    "sigua": lambda mask: [methods.Sigua()],
    "sigua-backward": lambda mask: [methods.SiguaBackward()],
    "pencil": lambda mask: [methods.Pencil()],
    "bootstrap": lambda mask: [methods.Bootstrap()],
    "entropy": lambda mask: [methods.EntropyPenalty()],
    "mixup": lambda mask: [methods.Mixup()],
    "sam": lambda mask: [methods.SAM()],
    "aum": lambda mask: [methods.AreaUnderMargin(drop=True)],
    "divide-mix": lambda mask: [methods.DivideMix()],
}


def accuracy(name, noise, epochs):
    mnist, transition = np.load(data_path("digits/mnist.npz")), NOISES[noise]
    x, x_test = (torch.tensor(mnist[part])[:, None] / 255 for part in ("x_train", "x_test"))
    chance = np.random.default_rng(0).random((len(x), 1))
    labels = (chance > transition[mnist["y_train"]].cumsum(axis=1)[:, :-1]).sum(axis=1)
    torch.manual_seed(0)
    network = small_cnn(1, 10)
    train(network, (x, labels), METHODS[name](transition > 0), epochs=epochs, batch_size=512)
    with torch.no_grad():
        predicted = torch.cat([network.eval()(part).argmax(dim=1) for part in x_test.split(500)])
    return f"{100 * np.mean(predicted.numpy() == mnist['y_test']):.1f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(METHODS))
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    header("Method", *NOISES)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = {
            name: [pool.submit(accuracy, name, noise, options.epochs) for noise in NOISES]
            for name in options.names
        }
        for name, results in jobs.items():
            line(name, *(result.result() for result in results))
