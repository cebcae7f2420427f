"""Run a user's network once, for all that the scores need. Needs PyTorch."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trueup.errors import InputError
from trueup.models.penultimate import LastLayer, last_layer, map_batches
from trueup.ood.logit_scores import ODIN
from trueup.ood.outputs import Outputs


def network_outputs(
    net: nn.Module, x: Any, *, layer: str | None = None, odin: ODIN | None = None
) -> tuple[Outputs, np.ndarray | None]:
    """The outputs for some inputs, and their labels if ``x`` is a data set or loader with any."""

    def read(batch: Tensor, chosen: nn.Module | None) -> LastLayer:
        run = partial(last_layer, net, layer=chosen)
        found = run(batch if odin is None else _stepped(batch, run, odin))
        return found._replace(logits=found.logits.cpu(), features=found.features.cpu())

    parts, labels = map_batches(net, x, read, layer)
    head = parts[0].head if all(part.head is not None for part in parts) else None
    features = torch.cat([part.features for part in parts])
    return Outputs(features, torch.cat([part.logits for part in parts]), head), labels


def _stepped(x: Tensor, run: partial[LastLayer], odin: ODIN) -> Tensor:
    if not x.is_floating_point():
        raise InputError("ODIN moves its inputs, so they must be floats, not tokens.")
    with torch.enable_grad():
        logits = run(x.requires_grad_()).logits.double() / odin.temperature
        (gradient,) = torch.autograd.grad(logits.log_softmax(dim=1).amax(dim=1).sum(), x)
    return x.detach() + odin.eps * gradient.sign()
