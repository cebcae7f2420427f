"""Use the caller's network, and the random generators, without leaving marks. Needs PyTorch."""

from __future__ import annotations

import copy
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def class_logits(output: Any) -> Tensor:
    """A network's output as one logit per class. A single logit is read as two classes."""
    logits = getattr(output, "logits", output)
    if logits.ndim == 1 or logits.shape[1] == 1:
        return nn.functional.pad(logits.reshape(-1, 1), (1, 0))
    return logits


def fresh_copy(network: nn.Module) -> nn.Module:
    """A copy with fresh weights, except in layers that are frozen or marked ``pretrained``."""

    def reset(module: nn.Module) -> None:
        if getattr(module, "pretrained", False):
            return
        trainable = all(parameter.requires_grad for parameter in module.parameters(recurse=False))
        if trainable and callable(reset_parameters := getattr(module, "reset_parameters", None)):
            reset_parameters()
        for child in module.children():
            reset(child)

    twin = copy.deepcopy(network)
    reset(twin)
    return twin


def seed_all(*key: int) -> None:
    """Seed every generator that a network or a dataset's augmentation may draw on."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch.accelerator.is_available():
        torch.manual_seed(seed)
    else:  # the above takes milliseconds to note the seed for devices that never come
        torch.default_generator.manual_seed(seed)


@contextmanager
def borrowed(network: nn.Module, device: torch.device) -> Iterator[None]:
    """Run repeatably on ``device``; give back the network's modes and the random generators."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    cudnn = torch.backends.cudnn
    try:
        with (
            _keeping_modes(network),
            torch.random.fork_rng([device] if device.type == "cuda" else []),
            cudnn.flags(enabled=cudnn.enabled, deterministic=True),
        ):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


@contextmanager
def frozen(network: nn.Module, device: torch.device) -> Iterator[None]:
    """Borrow a network to take gradients by its input: in eval mode, eager, with fixed weights."""
    with ExitStack() as stack:
        stack.enter_context(borrowed(network, device))
        stack.enter_context(torch.inference_mode(False))
        if "torch._dynamo" in sys.modules:  # else each batch size would be compiled anew
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        if any(isinstance(module, nn.RNNBase) for module in network.modules()):
            stack.enter_context(torch.backends.cudnn.flags(enabled=False))  # no eval-mode backward
        stack.enter_context(_at_rest(network))
        yield


@contextmanager
def catching_modules(known: nn.Module, stack: ExitStack) -> Iterator[None]:
    """Freeze, until ``stack`` closes, any module that gets called and is no part of ``known``.

    That reaches a network which a function holds in its closure.
    """
    seen = set(known.modules())

    def catch(module: nn.Module, inputs: Any) -> None:
        if module not in seen:
            seen.update(module.modules())
            stack.enter_context(_at_rest(module))

    with nn.modules.module.register_module_forward_pre_hook(catch):
        yield


@contextmanager
def held_still(network: nn.Module) -> Iterator[None]:
    """In eval mode with fixed weights, which also makes gradients by the input quicker."""
    learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
    with _keeping_modes(network):
        try:
            with suppress(NotImplementedError):  # an exported program has no mode to change
                network.eval()
            for parameter in learning:
                parameter.requires_grad = False
            yield
        finally:
            for parameter in learning:
                parameter.requires_grad = True


@contextmanager
def _at_rest(network: nn.Module) -> Iterator[None]:
    buffers = {name: buffer.clone() for name, buffer in network.named_buffers()}
    try:
        with held_still(network):
            yield
    finally:
        for name, buffer in network.named_buffers():
            if name in buffers and not buffer.equal(buffers[name]):
                buffer.data = buffers[name]


@contextmanager
def _keeping_modes(network: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in network.modules()}
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
