"""The training loop beside a bare PyTorch loop on the same network, in alternating runs."""

import time

import torch
from common import header, line

from trueup.models.networks import mlp, small_cnn
from trueup.training import train

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EPOCHS = 3


def bare(network, x, y):
    network, x, y = network.to(DEVICE), x.to(DEVICE), y.to(DEVICE)
    optimiser = torch.optim.AdamW(network.parameters())
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(x), device=DEVICE).split(128):
            optimiser.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
                loss = torch.nn.functional.cross_entropy(network(x[rows]), y[rows])
            loss.backward()
            optimiser.step()
    network.cpu()


def ours(network, x, y):
    train(network, (x, y), epochs=EPOCHS)


if __name__ == "__main__":
    header(f"Network ({DEVICE})", "Bare loop, s", "trueup, s", "Overhead")
    cases = {
        "small_cnn": (lambda: small_cnn(1, 10), (20_000 if DEVICE == "cuda" else 3_000, 1, 28, 28)),
        "mlp": (lambda: mlp(384, 10), (20_000, 384)),
    }
    for name, (make, shape) in cases.items():
        x, y = torch.rand(shape), torch.randint(10, shape[:1])
        best = {}
        for loop in [bare, ours] * 5:
            network, start = make(), time.perf_counter()
            loop(network, x, y)
            best[loop] = min(best.get(loop, 1e9), time.perf_counter() - start)
        line(name, best[bare], best[ours], f"{best[ours] / best[bare] - 1:+.1%}")
