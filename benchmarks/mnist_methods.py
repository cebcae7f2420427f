"""Every noisy-label method beside plain training: MNIST, a small CNN, and Co-teaching's noise.

The last epoch is scored. The two masked methods are given the true pattern of flips, and one line
of Co-teaching the true rate, as in its paper; the rest are told nothing. A GPU is advisable.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from common import data_path, header, line

from trueup import InputError, TrainingError
from trueup.labels import methods
from trueup.models.networks import small_cnn
from trueup.training import train

NOISES = {
    "Pair 45%": 0.55 * np.eye(10) + 0.45 * np.roll(np.eye(10), 1, axis=1),
    "Symmetric 50%": np.where(np.eye(10), 0.5, 0.5 / 9),
}
METHODS = {
    "plain": lambda t: [],
    "forward": lambda t: [methods.ForwardCorrection()],
    "backward": lambda t: [methods.BackwardCorrection()],
    "reweight": lambda t: [methods.Reweighting()],
    "local-forward": lambda t: [methods.LocalCorrection()],
    "adaptation": lambda t: [methods.AdaptationLayer()],
    "masked-adaptation": lambda t: [methods.AdaptationLayer(t > 0)],
    "masking": lambda t: [methods.Masking(t > 0)],
    "small-loss": lambda t: [methods.SmallLoss()],
    "co-teaching": lambda t: [methods.CoTeaching()],
    "co-teaching-given-rate": lambda t: [methods.CoTeaching(1 - t[0, 0])],
    "sigua": lambda t: [methods.Sigua()],
    "sigua-backward": lambda t: [methods.SiguaBackward()],
    "pencil": lambda t: [methods.Pencil()],
    "bootstrap": lambda t: [methods.Bootstrap()],
    "entropy": lambda t: [methods.EntropyPenalty()],
    "mixup": lambda t: [methods.Mixup()],
    "sam": lambda t: [methods.SAM()],
    "aum": lambda t: [methods.AreaUnderMargin(drop=True)],
    "divide-mix": lambda t: [methods.DivideMix()],
}


def accuracy(name, noise, epochs):
    mnist, transition = np.load(data_path("digits/mnist.npz")), NOISES[noise]
    x, x_test = (torch.tensor(mnist[part])[:, None] / 255 for part in ("x_train", "x_test"))
    chance = np.random.default_rng(0).random((len(x), 1))
    labels = (chance > transition[mnist["y_train"]].cumsum(axis=1)[:, :-1]).sum(axis=1)
    torch.manual_seed(0)
    network = small_cnn(1, 10).to(memory_format=torch.channels_last)
    try:
        train(network, (x, labels), METHODS[name](transition), epochs=epochs, batch_size=512)
    except (InputError, TrainingError) as error:
        return type(error).__name__
    with torch.no_grad():
        predicted = torch.cat([network.eval()(part).argmax(dim=1) for part in x_test.split(500)])
    return f"{100 * np.mean(predicted.numpy() == mnist['y_test']):.1f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(METHODS))
    parser.add_argument("--epochs", type=int, default=30)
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
