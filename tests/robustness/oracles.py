"""Linear models, whose robustness is known exactly, and obstacles to hide them behind."""

import numpy as np
import torch
from torch import nn


def linear_case(classes=5, shape=(24,), rows=100, seed=0, low=0.0, high=1.0):
    """A random linear network, inputs between ``low`` and ``high``, and its own predictions."""
    random = torch.Generator().manual_seed(seed)
    layer = nn.Linear(int(np.prod(shape)), classes)
    layer.weight.data = torch.randn(layer.weight.shape, generator=random)
    layer.bias.data = -layer.weight.data.sum(dim=1) * (low + high) / 2
    net = nn.Sequential(nn.Flatten(), layer)
    x = low + (high - low) * torch.rand(rows, *shape, generator=random)
    return net, x, net(x).argmax(dim=1)


def exactly_robust(net, x, y, eps, norm="linf", bounds=(0, 1)):
    """Try the worst point for every class. In L2 that is a clipped ray, found by bisection."""
    weight, flat = net[1].weight.detach(), x.flatten(1)
    robust = net(x).argmax(dim=1) == y
    for row in weight:
        towards = row - weight[y]
        if norm == "linf":
            worst = (flat + eps * towards.sign()).clamp(*bounds)
        else:
            short, long = torch.zeros(len(x), 1), torch.full((len(x), 1), 1e3)
            for _ in range(40):
                middle = (short + long) / 2
                worst = (flat + middle * towards).clamp(*bounds)
                inside = (worst - flat).norm(dim=1, keepdim=True) <= eps
                short, long = middle.where(inside, short), long.where(inside, middle)
        robust &= net(worst).argmax(dim=1) == y
    return robust


def nearest_boundary(net, x, y, norm):
    """The least distance to another class, if no bound is in the way."""
    weight, logits = net[1].weight.detach(), net(x).detach()
    gaps = logits.gather(1, y[:, None]) - logits
    slopes = (weight[y][:, None] - weight).norm(p=1 if norm == "linf" else 2, dim=2)
    return (gaps / slopes).nan_to_num(torch.inf).amin(dim=1)


def distance(adversarial, x, norm):
    return (adversarial - x).flatten(1).norm(p=torch.inf if norm == "linf" else 2, dim=1)


class Hidden(nn.Module):
    """A network whose ``forward`` does something before and after it."""

    def __init__(self, net, before=lambda x: x, after=lambda z: z):
        super().__init__()
        self.net, self.before, self.after = net, before, after

    def forward(self, x):
        return self.after(self.net(self.before(x)))


class Opaque(nn.Module):
    """Scores computed in NumPy, with no parameters and no gradient."""

    def __init__(self, scores):
        super().__init__()
        self.scores = scores

    def forward(self, x):
        return torch.from_numpy(self.scores(x.detach().numpy().reshape(len(x), -1)))


def opaque(net):
    weight, bias = (part.detach().numpy() for part in net[1].parameters())
    return Opaque(lambda x: x @ weight.T + bias)


def small_cnn(channels=1, seed=0):
    """An untrained network with the usual layers, inputs for it, and its own predictions."""
    torch.manual_seed(seed)
    net = nn.Sequential(
        *(nn.Conv2d(channels, 6, 3, 2, 1), nn.BatchNorm2d(6, momentum=1), nn.ReLU(inplace=True)),
        *(nn.MaxPool2d(2), nn.Dropout(0.1), nn.Flatten(), nn.Linear(54, 16), nn.ReLU()),
        *(nn.Linear(16, 4), nn.BatchNorm1d(4, momentum=1)),
    )
    x = torch.rand(60, channels, 12, 12)
    net(x)
    return net.eval(), x, net(x).argmax(dim=1)
