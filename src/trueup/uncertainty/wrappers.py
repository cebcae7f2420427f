"""Tell noise in the data from what a network has not learnt. Needs the ``deep`` extra.

Each wrapper holds a copy of the user's network. :class:`Ensemble` and :class:`Dropout` measure the
model's part, and may wrap a :class:`MeanVariance`, which measures a regressor's noise.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from trueup.errors import InputError
from trueup.models.lending import borrowed, fresh_copy, seed_all
from trueup.models.networks import mlp
from trueup.models.outputs import scores_of
from trueup.models.penultimate import last_layer, map_batches, scores_and_features
from trueup.numerics.arrays import Floats
from trueup.training import Method, train
from trueup.uncertainty.inputs import unfitted
from trueup.uncertainty.regression import as_targets, train_regressor

_HIDDEN = 64
_LOGIT_DRAWS = 16
_LOG_VARIANCE_REACH = 15.0
_LAYERS = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d
_DROPOUTS = nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout


@dataclass(frozen=True)
class Uncertainty:
    """Predictions, and two parts of their uncertainty. A part that was not measured is NaN.

    For a classifier the parts are entropies in nats, one a row. For a regressor they are
    variances in the target's units, in the shape of the predictions.

    Attributes:
        prediction: (rows, classes) probabilities; or (rows,) or (rows, outputs) values.
        noise: What more training rows would not remove.
        model: What they would: how far the members or passes disagree.
    """

    prediction: Floats
    noise: Floats
    model: Floats

    @property
    def total(self) -> Floats:
        """The sum of the parts that were measured."""
        return np.nansum([self.noise, self.model], axis=0)


class _Wrapper(nn.Module):
    def __init__(self, regression: bool, *networks: nn.Module) -> None:
        super().__init__()
        if not all(isinstance(network, nn.Module) for network in networks):
            raise InputError("The network must be a torch.nn.Module.")
        if any(isinstance(network, Ensemble | Dropout) for network in networks):
            raise InputError("Only a network or a MeanVariance can be wrapped.")
        heads = (network for network in networks if isinstance(network, MeanVariance))
        self.regression: bool = regression or any(head.regression for head in heads)

    def fit(self, x: Any, y: Any, methods: Sequence[Method] = (), **options: Any) -> Self:
        """Train on class numbers or targets, with the options of :func:`trueup.training.train`."""
        members, seed = self._members(), options.pop("seed", 0)
        for number, member in enumerate(members):
            own = options | {"seed": seed + number}
            if len(members) > 1 and own.get("checkpoint"):
                own["checkpoint"] = f"{own['checkpoint']}.{number}"
            if isinstance(member, MeanVariance):
                member.attach_head(x, y, own["seed"])
            if self.regression:
                headed = isinstance(member, MeanVariance)
                train_regressor(member, x, y, copy.deepcopy(methods), variances=headed, **own)
            else:
                train(member, (x, y), copy.deepcopy(methods), **own)
        return self

    def estimate(self, x: Any) -> Uncertainty:
        """Predict an array, tensor, ``Dataset`` or ``DataLoader``. A call repeats exactly."""
        parts = map_batches(self, x, lambda batch, _: self._estimate(batch))[0]
        arrays = (torch.cat(part).cpu().numpy() for part in zip(*parts, strict=True))
        return Uncertainty(*(a[:, 0] if a.shape[1:] == (1,) else a for a in arrays))

    def _members(self) -> list[nn.Module]:
        return [self]

    def _passes(self) -> list[nn.Module]:
        return self._members()

    def _estimate(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        read = _moments if self.regression else _chances
        draws = [read(network, x) for network in self._passes()]
        predictions, noises = (torch.stack(part).double() for part in zip(*draws, strict=True))
        mean, noise = predictions.mean(dim=0), noises.mean(dim=0)
        if self.regression:
            model = predictions.var(dim=0, correction=0)
        else:
            model = (_entropy(mean) - noise).clamp(min=0)
        return mean, noise, model if len(draws) > 1 else model * torch.nan


class MeanVariance(_Wrapper):
    """A second head on the last features, for the variance of each output (Nix and Weigend, 1994).

    A regressor's mean is still fitted by squared error, so the head cannot spoil it (Stirn et al.,
    2023). A classifier's probabilities are averaged over noisy logits (Kendall and Gal, 2017).

    Args:
        network: Trained or not. Layers that are frozen stay so.
        regression: Whether its outputs are values, and not logits.
    """

    def __init__(self, network: nn.Module, *, regression: bool = False) -> None:
        super().__init__(regression, network)
        self.network = copy.deepcopy(network)
        self.head: nn.Module | None = None

    def attach_head(self, x: Any, y: Any, seed: int) -> None:
        """Make the head, if there is none, to suit these inputs and targets."""
        if self.head is not None:
            return
        means, features = map_batches(self, x[:2], lambda batch, _: self._read(batch))[0][0]
        outputs = means.shape[1]
        start = torch.zeros(outputs)
        if self.regression:
            start = as_targets(y, len(x), outputs).var(dim=0, correction=0).clamp(min=1e-12).log()
        self._make_head(features.shape[1], start, seed)

    def _make_head(self, features: int, start: Tensor, seed: int) -> None:
        device = next(self.network.parameters(), start).device
        with borrowed(self, device):
            seed_all(seed)
            self.head = mlp(features, len(start), hidden=_HIDDEN, dropout=0)
            half = torch.randn(_LOGIT_DRAWS // 2, 1, len(start))
        self.register_buffer("start", start)
        self.register_buffer("draws", torch.cat([half, -half]))
        self.to(device)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """A new wrapper has no head yet to load into."""
        if self.head is None and (first := state.get(f"{prefix}head.0.weight")) is not None:
            self._make_head(first.shape[1], state[f"{prefix}start"].clone(), 0)
        super()._load_from_state_dict(state, prefix, *rest)

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The (rows, outputs) means and log variances: of the values, or of the logits."""
        if self.head is None:
            raise unfitted(self)
        means, features = self._read(x)
        change = self.head(features.detach() if self.regression else features)
        return means, self.get_buffer("start") + change.clamp(
            -_LOG_VARIANCE_REACH, _LOG_VARIANCE_REACH
        )

    def forward(self, x: Tensor) -> Tensor:
        """A regressor's means and then its log variances; a classifier's log probabilities."""
        means, log_variances = self.moments(x)
        if self.regression:
            return torch.cat([means, log_variances], dim=1)
        draws = self.get_buffer("draws")
        draws = torch.randn_like(draws) if self.training else draws
        noisy = (means + (log_variances / 2).exp() * draws).log_softmax(dim=2)
        return noisy.logsumexp(dim=0) - math.log(len(draws))

    def _read(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.regression:
            return scores_and_features(self.network, x)
        return last_layer(self.network, x, None)[:2]


class Ensemble(_Wrapper):
    """Networks that start from different weights (Lakshminarayanan et al., 2017).

    Args:
        network: One to copy, with fresh weights except in layers that are frozen or have the
            attribute ``pretrained = True``. Or a list of networks, which need no :meth:`fit`.
        members: How many to make of the one.
        regression: Whether the outputs are values, and not logits.
        seed: Seeds the fresh weights.
    """

    def __init__(
        self,
        network: nn.Module | list[nn.Module],
        members: int = 5,
        *,
        regression: bool = False,
        seed: int = 0,
    ) -> None:
        given = list(network) if isinstance(network, list | tuple) else [network]
        super().__init__(regression, *given)
        self.members = nn.ModuleList(map(copy.deepcopy, given))
        if isinstance(network, nn.Module):
            with borrowed(network, next(network.parameters()).device):
                seed_all(seed)
                self.members.extend(fresh_copy(network) for _ in range(members - 1))
        if len(self.members) < 2:
            raise InputError("An ensemble needs at least two members.")
        self.register_buffer("trained", torch.tensor(len(given) > 1))

    def fit(self, x: Any, y: Any, methods: Sequence[Method] = (), **options: Any) -> Self:
        """Train each member, with the options of :func:`trueup.training.train`."""
        super().fit(x, y, methods, **options).get_buffer("trained").fill_(True)
        return self

    def _passes(self) -> list[nn.Module]:
        if not self.get_buffer("trained"):
            raise unfitted(self)
        return self._members()

    def _members(self) -> list[nn.Module]:
        return list(self.members)


class Dropout(_Wrapper):
    """Several passes with dropout left on (Gal and Ghahramani, 2016). Batch norm stays at rest.

    A network's own dropout layers are used, so one that was trained with them needs no
    :meth:`fit`. If it has none, one goes before each dense layer and convolution after the first.

    Args:
        network: Trained or not.
        rate: Of the layers that are added.
        passes: For each estimate.
        regression: Whether the outputs are values, and not logits.
    """

    def __init__(
        self, network: nn.Module, rate: float = 0.1, *, passes: int = 20, regression: bool = False
    ) -> None:
        super().__init__(regression, network)
        if not (0 < rate < 1 and passes > 1):
            raise InputError("Dropout needs a rate between 0 and 1, and at least two passes.")
        self.network, self.passes = copy.deepcopy(network), passes
        if any(isinstance(layer, _DROPOUTS) and layer.p > 0 for layer in network.modules()):
            return
        body = self.network.network if isinstance(self.network, MeanVariance) else self.network
        if not (layers := [layer for layer in body.modules() if isinstance(layer, _LAYERS)]):
            raise InputError("The network has no dropout, dense layer or convolution.")
        for layer in layers[1:] or layers:
            layer.add_module("dropout", nn.Dropout(rate))
            layer.register_forward_pre_hook(_drop_input)

    def _members(self) -> list[nn.Module]:
        return [self.network]

    def _passes(self) -> list[nn.Module]:
        for layer in self.network.modules():
            # At rest, a transformer layer takes a fast path that skips its dropout.
            if isinstance(layer, (*_DROPOUTS, nn.TransformerEncoderLayer)):
                layer.training = True
        return [self.network] * self.passes


def _drop_input(layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return layer.get_submodule("dropout")(inputs[0])


def _moments(network: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(network, MeanVariance):
        means, log_variances = network.moments(x)
        return means, log_variances.exp()
    means = scores_of(network(x), x)
    return means, means * torch.nan


def _chances(network: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    logits = network(x) if isinstance(network, MeanVariance) else last_layer(network, x, None)[0]
    probs = logits.double().softmax(dim=1)
    return probs, _entropy(probs)


def _entropy(probs: Tensor) -> Tensor:
    return torch.special.entr(probs).sum(dim=-1)
