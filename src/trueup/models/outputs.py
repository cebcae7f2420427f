"""Read whatever a network returns as logits, undoing any last softmax. Needs PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from trueup.errors import InputError
from trueup.models.lending import class_logits

# "squashed" outputs come straight from a softmax or sigmoid.
Reading = Literal["logits", "probabilities", "squashed"]

_SQUASHES = {"softmax", "sigmoid", "tanh", "hardsigmoid", "exp", "argmax"}
_RESHAPES = {"squeeze", "view", "reshape", "flatten", "to", "float", "double", "cpu", "contiguous"}
_KEEPS_VALUES = _RESHAPES | {"clone", "detach", "half"}
_KEEPS_ORDER = _KEEPS_VALUES | {"log", "add", "clamp", "clamp_min"}


def call_name(function: Callable[..., Any]) -> str:
    """The name of a PyTorch function, method or property, without its underscores."""
    name = getattr(function, "__name__", "")
    owner = getattr(function, "__self__", None)
    return (getattr(owner, "__name__", "") if name == "__get__" else name).strip("_")


class SquashWatch(TorchFunctionMode):
    """Note what goes into each softmax, sigmoid or argmax, and follow what comes out of the last.

    Attributes:
        sources: The inputs of those calls that could be class logits, in order.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sources: list[Tensor] = []
        self._result: Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, first = call_name(func), args[0] if args else None
        result = func(*args, **(kwargs or {}))
        if name in _SQUASHES and isinstance(first, Tensor) and result is not first:
            if sum(size > 1 for size in first.shape) <= 2:
                self.sources.append(first)
                self._result = result if name in ("softmax", "sigmoid") else None
        elif self._result is not None and first is self._result:
            keeps = _KEEPS_ORDER if self.sources[-1].shape[1:].numel() > 1 else _KEEPS_VALUES
            if name in keeps and not any(isinstance(other, Tensor) for other in args[1:]):
                self._result = result
        return result

    def undoes(self, output: Any) -> bool:
        """Whether the network's output is nothing but the last source, squashed."""
        return self._result is not None and unpacked(output) is self._result

    def logits(self, source: int, x: Tensor) -> Tensor:
        """One of the sources, as the logits of ``x``."""
        return read_logits(scores_of(self.sources[source], x), "logits")

    def deciding(self, prediction: Tensor, classes: int) -> set[int]:
        """The sources whose highest logit is the predicted class in every row."""
        rows = len(prediction)
        sizes = (rows * classes, rows) if classes == 2 else (rows * classes,)
        return {
            index
            for index, source in enumerate(self.sources)
            if source.numel() in sizes
            and source.is_floating_point()
            and read_prediction(source.reshape(rows, -1), "logits").equal(prediction)
        }


def unpacked(output: Any) -> Any:
    """The scores in a network's output, which may hold other things beside them."""
    if isinstance(output, Mapping) and "logits" in output:
        return output["logits"]
    return output[0] if isinstance(output, tuple) else getattr(output, "logits", output)


def scores_of(output: Any, x: Tensor) -> Tensor:
    """A network's output for ``x`` as a matrix with one line per row.

    Raises:
        InputError: If it is no such thing, or holds NaN.
    """
    try:
        scores = torch.as_tensor(unpacked(output), device=x.device)
    except (TypeError, ValueError, RuntimeError) as error:
        kind = type(output).__name__
        raise InputError(f"The model returned a {kind}, not a tensor of scores.") from error
    if scores.ndim != 2 or len(scores) != len(x):
        if len(x) > 1 and (scores.shape[:1] != x.shape[:1] or sum(n > 1 for n in scores.shape) > 2):
            raise InputError(
                f"The model returned shape {tuple(scores.shape)} for {len(x)} rows. "
                "It must return one score per row and class."
            )
        scores = scores.reshape(len(x), -1)
    if not scores.is_floating_point():
        raise InputError("The model returned integers. It must return logits or probabilities.")
    if scores.itemsize < 4:
        scores = scores.float()
    if not scores.max() < torch.inf:
        raise InputError(
            "The model's output is NaN or infinite for some inputs. Check its weights, and that "
            "it accepts every input within the bounds."
        )
    return scores


def read_logits(scores: Tensor, reading: Reading) -> Tensor:
    """Finite logits, at least two per row."""
    if reading == "probabilities":
        if scores.shape[1] == 1:
            scores = torch.cat([1 - scores, scores], dim=1)
        return scores.clamp_min(1e-37).log()
    if scores.min() == -torch.inf:  # the logarithm of a probability of 0
        floor = scores.detach().nan_to_num(neginf=0).amin(dim=1, keepdim=True) - 100
        scores = scores.maximum(floor)
    return class_logits(scores)


def read_prediction(scores: Tensor, reading: Reading) -> Tensor:
    """The class that the scores stand for."""
    if scores.shape[1] == 1:
        return (scores[:, 0] > (0 if reading == "logits" else 0.5)).long()
    return scores.argmax(dim=1)


def looks_like_probabilities(scores: Tensor) -> bool:
    """Whether every score is in [0, 1], and those of a row, if several, add up to 1."""
    if scores.min() < 0 or scores.max() > 1 + 1e-6:
        return False
    return scores.shape[1] == 1 or bool((scores.sum(dim=1) - 1).abs().max() < 0.02)
