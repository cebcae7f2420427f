"""The plainly trained networks of benchmarks/transforms.py and detection.py, kept in a folder."""

from __future__ import annotations

from pathlib import Path

import torch
from attack_networks import Case, build, rows
from safetensors.torch import load_file, save_file

from trueup.training import train

LAYERS = {"cifar": "deep", "mnist": "published"}
EPOCHS = {"cifar": 5, "mnist": 2}


def fresh(data):
    torch.manual_seed(0)
    return build(Case(data, LAYERS[data], "linf", 0))


def kept(net, folder, name, teach):
    """The network in eval mode, with the weights that ``teach(net)`` gave it, now or earlier."""
    path = Path(folder) / f"{name}.safetensors"
    if not path.exists():
        teach(net)
        path.parent.mkdir(exist_ok=True)
        save_file({key: value.contiguous() for key, value in net.state_dict().items()}, path)
    net.load_state_dict(load_file(path))
    return net.eval()


def undefended(data, folder):
    def teach(net):
        train(net, rows(data, "train"), epochs=EPOCHS[data], learning_rate=3e-3, device="cpu")

    return kept(fresh(data), folder, data, teach)
