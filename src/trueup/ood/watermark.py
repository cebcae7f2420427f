"""Watermarking: one learned pattern on every input of a frozen network. Needs ``deep``."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from trueup.training import Batch, Method, Run, train  # isort: skip (names a missing extra)

import torch
from torch import Tensor, nn

from trueup.errors import InputError, unknown_name
from trueup.models.lending import frozen
from trueup.models.penultimate import last_layer, own_kind
from trueup.ood.methods.exposure import uniformity_loss
from trueup.training.rows import Rows
from trueup.training.sharpness import SAM

_STEP = 0.01
_MEASURED_ROWS = 2048
_SHARPNESS = (0.2, 0.7)  # of the energy form's terms for known rows and for noise
_LINEAR_FROM = 20.0

_DEFAULTS = {
    "softmax": {"noise": 1.0, "strength": 0.3, "radius": 0.2},
    "energy": {"noise": 1.5, "strength": 0.1, "radius": 0.05},
}


class Watermarked(nn.Module):
    """A network that sees each input with a pattern added. Give it to any detector.

    Attributes:
        network: The user's own, not a copy.
        pattern: Shaped as one input, in its units.
    """

    pattern: Tensor

    def __init__(self, network: nn.Module, pattern: Tensor) -> None:
        super().__init__()
        self.network, self.pattern, self.training = network, nn.Buffer(pattern), network.training

    def forward(self, inputs: Tensor) -> Any:
        """The network's output for the marked inputs."""
        return self.network(inputs + self.pattern.to(inputs.dtype))


def watermark(
    network: nn.Module,
    x: Any,
    y: Any,
    *,
    form: str = "softmax",
    noise: float | None = None,
    strength: float | None = None,
    radius: float | None = None,
    epochs: int = 10,
    batch_size: int = 128,
    seed: int = 0,
) -> Watermarked:
    """Learn a pattern under which known rows stay sure and noise does not (Wang et al., 2022).

    The network is left as it was. The pattern can cost accuracy, so classify with the network
    itself, and score with the result. Sizes are in standard deviations of each channel, or of each
    feature of a flat input.

    It helps most against inputs that resemble noise, and can hurt against others: compare the
    result with the bare network on outliers of your own.

    Args:
        network: A trained classifier. It runs in eval mode on its own device.
        x: Its training inputs, as an array or tensor of floats.
        y: Their class numbers.
        form: ``"softmax"`` or ``"energy"``: the score that the pattern is trained to help.
        noise: The size of the Gaussian noise that stands in for outliers: 1, or 1.5 for energy.
        strength: The weight of telling it from known rows, against cross-entropy: 0.3, or 0.1.
        radius: Each step takes the gradient at the worst pattern this far away: 0.2, or 0.05.
        epochs: Passes over the rows.
        batch_size: Rows a step.
        seed: Seeds the order of rows and the noise.
    """
    if form not in _DEFAULTS:
        raise unknown_name("form of watermark", form, _DEFAULTS)
    given = {"noise": noise, "strength": strength, "radius": radius}
    settings = _DEFAULTS[form] | {name: value for name, value in given.items() if value is not None}
    if not all(0 <= value < math.inf for value in settings.values()):
        raise InputError("noise, strength and radius must be finite numbers of at least 0.")
    device, dtype = own_kind(network)
    mean, spread = _moments(Rows((x, y), device))
    learner = _Learner(lambda inputs: last_layer(network, inputs.to(dtype), None).logits, spread)
    methods: list[Method] = [
        _AgainstNoise(form, mean, settings["noise"] * spread, settings["strength"])
    ]
    methods += [SAM(settings["radius"])] if settings["radius"] else []
    with frozen(network, device):
        train(
            learner.to(device),
            (x, y),
            methods,
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=_STEP,
            optimiser=_sign_descent,
            device=device.type,
            precision="32-true",
            seed=seed,
        )
    return Watermarked(network, learner.pattern().detach())


def _moments(rows: Rows) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation of each channel, shaped as one input."""
    spaced = torch.arange(0, len(rows), math.ceil(len(rows) / _MEASURED_ROWS))
    inputs = next(rows.batches(spaced, _MEASURED_ROWS))[0]
    if not inputs.is_floating_point() or inputs.ndim < 2:
        raise InputError(
            "A watermark is added to the inputs, so they must be floats of shape (rows, ...). "
            "Scale 8-bit images as the network expects them."
        )
    axes = [0, *range(2, inputs.ndim)]
    spread, mean = torch.std_mean(inputs, axes, correction=0, keepdim=True)
    return mean[0].expand_as(inputs[0]), spread[0].expand_as(inputs[0])


class _Learner(nn.Module):
    """The pattern in standard units. The network is held as a function, hidden from the loop."""

    def __init__(self, network: Callable[[Tensor], Tensor], spread: Tensor) -> None:
        super().__init__()
        self._network, self._spread = network, spread
        self.standard = nn.Parameter(torch.zeros_like(spread))

    def pattern(self) -> Tensor:
        return self.standard * self._spread

    def forward(self, inputs: Tensor) -> Tensor:
        return self._network(inputs + self.pattern())


class _AgainstNoise(Method):
    """Outlier exposure in which the outliers are noise."""

    def __init__(self, form: str, mean: Tensor, spread: Tensor, strength: float) -> None:
        super().__init__()
        self._form, self._mean, self._spread, self._strength = form, mean, spread, strength

    def perturb(self, batch: Batch, run: Run) -> Batch:
        return batch.joined_by(self, self._mean + self._spread * torch.randn_like(batch.inputs))

    def penalty(self, logits: Tensor, batch: Batch, run: Run) -> Tensor:
        noisy = run.guest_logits[self]
        if self._form == "softmax":
            return self._strength * uniformity_loss(noisy).mean()
        exponents = torch.stack([-_SHARPNESS[0] * logits, _SHARPNESS[1] * noisy])
        # Past a point the exponential goes on as a straight line, so that it cannot overflow.
        terms = exponents.clamp_max(_LINEAR_FROM).exp() * (1 + (exponents - _LINEAR_FROM).relu())
        return self._strength * terms.sum(dim=0).mean()


def _sign_descent(groups: Any, lr: float) -> torch.optim.Optimizer:
    """Moves every value by the learning rate, against the sign of its gradient."""

    def keep_signs(*_: Any) -> None:
        for parameter in groups[0]["params"]:
            parameter.grad.sign_()

    optimiser = torch.optim.SGD(groups, lr)
    optimiser.register_step_pre_hook(keep_signs)
    return optimiser
