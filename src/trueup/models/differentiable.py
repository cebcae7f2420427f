"""PyTorch networks as predictors, and other predictors as networks. Needs the ``deep`` extra."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trueup.models.adapter import Predictor, adapt
from trueup.models.lending import frozen, seed_all
from trueup.models.linear import Dense
from trueup.numerics.arrays import Floats

_BATCH_CELLS = 1 << 21
_BATCH_ROWS = 4096
_STEP = 1e-3


class Arranged(nn.Module):
    """A network or a function of tensors, given its input in the shape and type that it takes."""

    def __init__(self, inner: Callable[[Tensor], Any], arrange: Callable[[Any], Any]) -> None:
        super().__init__()
        self.inner, self._arrange = inner, arrange
        tensors = [t for t in chain(self.parameters(), self.buffers()) if t.is_floating_point()]
        self.device = tensors[0].device if tensors else torch.device("cpu")
        self._dtype = tensors[0].dtype if tensors else torch.float32

    def forward(self, inputs: Tensor) -> Tensor:
        """Scores, out of whatever the network packs them in."""
        output = self.inner(self._arrange(inputs).to(self.device, self._dtype).contiguous())
        if isinstance(output, Mapping):
            output = output["logits"]
        output = (
            output[0] if isinstance(output, tuple | list) else getattr(output, "logits", output)
        )
        return output if output.dtype == torch.float64 else output.float()

    def outputs(self, batch: Any) -> Floats:
        """The scores of an array, in eval mode and a bounded number of rows at a time."""
        inputs = torch.tensor(np.asarray(batch))
        rows = int(np.clip(_BATCH_CELLS // inputs[0].numel(), 1, _BATCH_ROWS))
        with frozen(self, self.device), torch.no_grad():
            seed_all(0)
            return torch.cat([self(part).cpu() for part in inputs.split(rows)]).numpy()


def adapt_network(
    network: Callable[[Tensor], Any], sample: Any, arrange: Callable[[Any], Any] = lambda x: x
) -> Predictor:
    """Wrap a module, or a function of tensors, that takes ``arrange(batch)``."""
    arranged = Arranged(network, arrange)
    return replace(adapt(arranged.outputs, sample), network=arranged)


def takes_tensors(function: Callable[[Any], Any], sample: Floats) -> bool:
    """Whether something is a module, or a function from tensors to tensors."""
    if isinstance(function, nn.Module):
        return True
    try:
        return torch.is_tensor(function(torch.tensor(sample[:2]).float().requires_grad_()))
    except Exception:  # one that is written for NumPy may raise anything
        return False


class Opaque(nn.Module):
    """A predictor of arrays as a network without gradients."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self._predictor = predictor

    def forward(self, inputs: Tensor) -> Tensor:
        """Logits."""
        return torch.tensor(self._predictor.scores(inputs.detach().numpy())).float()


class Differenced(nn.Module):
    """A smooth, cheap NumPy function of unit-scale vectors, with gradients by differences."""

    def __init__(self, function: Callable[[Floats], Floats]) -> None:
        super().__init__()
        self._function = function

    def forward(self, points: Tensor) -> Tensor:
        """The function's value, attached to ``points`` by its slopes there."""
        given = points.detach().cpu().numpy().astype(np.float64)
        values = self._function(given)
        outputs = points.new_tensor(values)
        if not points.requires_grad:
            return outputs
        steps = _STEP * np.eye(given.shape[1])
        slopes = (
            np.stack([self._function(row + steps) for row in given]) - values[:, None]
        ) / _STEP
        return outputs + torch.einsum(
            "nd,ndk->nk", points - points.detach(), points.new_tensor(slopes)
        )


def dense_network(dense: Dense) -> nn.Sequential:
    """The same layers in PyTorch."""
    layers: list[nn.Module] = []
    for weights, bias in zip(dense.weights, dense.biases, strict=True):
        layers += [linear_layer(weights.T, bias), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def dense_layers(network: nn.Sequential) -> Dense:
    """The reverse: the linear layers of a network that has ReLUs between them."""
    layers = [layer for layer in network if isinstance(layer, nn.Linear)]
    return Dense(
        [layer.weight.detach().cpu().numpy().T for layer in layers],
        [layer.bias.detach().cpu().numpy() for layer in layers],
    )


def linear_layer(weight: Floats, bias: Floats) -> nn.Linear:
    """A layer with these (outputs, inputs) weights. It draws no random numbers."""
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.load_state_dict(
        {"weight": torch.tensor(weight).float(), "bias": torch.tensor(bias).float()}, assign=True
    )
    return layer


def on_best_device(network: nn.Module) -> nn.Module:
    """Move a network that trueup itself loaded to the GPU, if there is one."""
    return network.to("cuda") if torch.cuda.is_available() else network


def exported_function(program: Any) -> Callable[[Tensor], Tensor]:
    """A ``torch.export`` program as a function of batches of any size."""
    module = program.module()
    name = program.graph_signature.user_inputs[0]
    rows = next(node for node in program.graph.nodes if node.name == name).meta["val"].shape[0]

    def in_fixed_batches(inputs: Tensor) -> Tensor:
        padded = torch.cat([inputs, inputs[[0] * (-len(inputs) % rows)]])
        return torch.cat([module(part) for part in padded.split(rows)])[: len(inputs)]

    # Not the module itself, which refuses to be put in eval mode.
    return in_fixed_batches if isinstance(rows, int) else lambda inputs: module(inputs)
