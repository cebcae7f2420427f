"""Find a network's last features: what its output layer reads. Needs PyTorch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader, Dataset

from trueup.errors import InputError, unknown_name
from trueup.models.lending import class_logits, frozen, seed_all
from trueup.models.outputs import looks_like_probabilities, read_logits, scores_of
from trueup.numerics.arrays import Floats, row_chunks

_LAYERS = {functional.linear, torch.conv1d, torch.conv2d, torch.conv3d}
_BATCH = 128
_LABEL_KEYS = ("labels", "label")
_NOT_ROWS = (
    "Give the rows as numbers, as the network takes them: a tensor, an array, a dict of those, or "
    "a Dataset or DataLoader. Tokenise and pad texts first."
)

Result = TypeVar("Result")


class _Call(NamedTuple):
    inputs: Tensor
    output: Tensor
    head: tuple[Tensor, Tensor] | None


class _LayerWatch(TorchFunctionMode):
    """Keeps the latest call of a dense layer or convolution of each width."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.rows = rows
        self.calls: dict[int, _Call] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _LAYERS and args and args[0].ndim > 1 and len(args[0]) == self.rows:
            dense = func is functional.linear
            head = args[1:] if dense and len(args) == 3 and result.ndim == 2 else None
            self.calls[result.shape[-1 if dense else 1]] = _Call(args[0], result, head)
        return result

    def last(self, classes: int) -> _Call | None:
        """The call that has one output per class."""
        return self.calls.get(classes) or (self.calls.get(1) if classes == 2 else None)


def scores_and_features(
    net: Callable[[Tensor], Any], x: Tensor, layer: nn.Module | None = None
) -> tuple[Tensor, Tensor]:
    """One differentiable pass: the network's scores, and its features with one line per row.

    The features are the output of ``layer``, or else the input of the last dense layer or
    convolution that has one output per class. Where there is none, they are the scores.
    """
    return _watched(net, x, layer)[:2]


class LastLayer(NamedTuple):
    """A pass through a network.

    Attributes:
        logits: (rows, classes), from before any last softmax or sigmoid.
        features: As of :func:`scores_and_features`.
        head: The weight and bias that turn the features into those logits, if a dense layer does.
    """

    logits: Tensor
    features: Tensor
    head: tuple[Tensor, Tensor] | None


def last_layer(net: Callable[[Tensor], Any], x: Tensor, layer: nn.Module | None) -> LastLayer:
    """One differentiable pass, with the network's output layer."""
    scores, features, call = _watched(net, x, layer)
    if call is None or not _comes_from(scores, call.output):
        given = scores.shape[1] > 1 and looks_like_probabilities(scores)
        return LastLayer(
            read_logits(scores, "probabilities" if given else "logits"), features, None
        )
    logits = class_logits(call.output.reshape(scores.shape).to(scores))
    if layer is not None or call.head is None:
        return LastLayer(logits, features, None)
    weight, bias = call.head
    return LastLayer(logits, features, (weight, weight[:, 0] * 0 if bias is None else bias))


def _comes_from(scores: Tensor, output: Tensor) -> bool:
    """Whether the scores are a layer's output, as it is or squashed."""
    if output.numel() != scores.numel():
        return False
    raw = output.reshape(scores.shape).to(scores)
    squashed = raw.sigmoid, lambda: raw.softmax(dim=1), lambda: raw.log_softmax(dim=1)
    rounding = max(torch.finfo(output.dtype).eps, 1e-6)
    return raw.equal(scores) or any(f().allclose(scores, 10 * rounding, rounding) for f in squashed)


def _watched(
    net: Callable[[Tensor], Any], x: Tensor, layer: nn.Module | None
) -> tuple[Tensor, Tensor, _Call | None]:
    seen: list[Tensor] = []
    with ExitStack() as stack:
        if layer is not None:
            stack.enter_context(
                layer.register_forward_hook(lambda *call: seen.append(call[2].clone()))
            )
        watch = stack.enter_context(_LayerWatch(len(x)))
        output = net(x)
    scores = scores_of(output, x)
    call = watch.last(scores.shape[1])
    if layer is None:
        return scores, (call.inputs if call else scores).flatten(1), call
    if not seen:
        raise InputError("The network does not use the layer that was named for its features.")
    return scores, seen[-1].reshape(len(x), -1), call


def penultimate_features(net: nn.Module, x: Any, *, layer: str | None = None) -> Floats:
    """The (rows, features) that a network's output layer reads. The network is left as it was.

    Args:
        net: A classifier. It runs in eval mode on its own device.
        x: Shape ``(rows, ...)``, a tensor or a NumPy array.
        layer: The name of a module whose output to take instead, as in ``net.named_modules()``.

    Examples:
        >>> net = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3), nn.Softmax(1))
        >>> penultimate_features(net, torch.rand(5, 4)).shape
        (5, 16)
    """

    def read(batch: Tensor, chosen: nn.Module | None) -> Floats:
        return scores_and_features(net, batch, chosen)[1].float().cpu().numpy()

    return np.concatenate(map_batches(net, x, read, layer)[0])


def own_kind(net: nn.Module) -> tuple[torch.device, torch.dtype]:
    """Where a network's weights are, and their precision."""
    if not isinstance(net, nn.Module):
        raise InputError(f"The network must be a torch.nn.Module, not a {type(net).__name__}.")
    weights = (w for w in chain(net.parameters(), net.buffers()) if w.is_floating_point())
    first = next(weights, torch.empty(0))
    return first.device, first.dtype


def map_batches(
    net: nn.Module,
    x: Any,
    read: Callable[[Tensor, nn.Module | None], Result],
    layer: str | None = None,
) -> tuple[list[Result], np.ndarray | None]:
    """Call ``read(batch, layer)`` with the network at rest; also give any labels that ``x`` has.

    ``x`` is a tensor, an array, or a ``Dataset`` or ``DataLoader`` of inputs or of pairs. Inputs
    may be a dict of the network's keyword arguments: ``read`` then gets the first, and the others
    join it when the network is called.
    """
    device, dtype = own_kind(net)
    modules = dict(net.named_modules())
    if layer is not None and layer not in modules:
        raise unknown_name("layer", layer, filter(None, modules))

    def fitted(part: Tensor) -> Tensor:
        tokens = part.dtype in (torch.int32, torch.int64)
        return part.to(device, part.dtype if tokens else dtype, copy=True)

    results, labels = [], []
    with frozen(net, device), torch.no_grad():
        seed_all(0)
        for inputs, *rest in _batches(x):
            with _first_input(net, inputs, fitted) as batch:
                try:
                    results.append(read(batch, None if layer is None else modules[layer]))
                except InputError:
                    raise
                except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
                    raise InputError(
                        f"The model fails on inputs of shape {tuple(batch.shape)}: {error}"
                    ) from error
            if isinstance(inputs, Mapping):
                rest += [inputs[key] for key in _LABEL_KEYS if key in inputs]
            labels += [part.cpu() if isinstance(part, Tensor) else part for part in rest[:1]]
    if not results:
        raise InputError("There are no rows.")
    return results, np.concatenate(labels) if labels else None


@contextmanager
def _first_input(
    net: nn.Module, inputs: Any, fitted: Callable[[Tensor], Tensor]
) -> Iterator[Tensor]:
    """The tensor to call the network with. Of a dict, the rest is passed along meanwhile."""
    if isinstance(inputs, Tensor):
        yield fitted(inputs)
        return
    named = {
        key: fitted(part)
        for key, part in (inputs.items() if isinstance(inputs, Mapping) else ())
        if isinstance(part, Tensor) and key not in _LABEL_KEYS
    }
    if (first := next(iter(named), None)) is None:
        raise InputError(_NOT_ROWS)
    with net.register_forward_pre_hook(
        lambda _, args, __: ((), named | {first: args[0]}), with_kwargs=True
    ):
        yield named[first]


def _batches(x: Any) -> Iterator[Sequence[Any]]:
    if isinstance(x, Dataset | DataLoader):
        for batch in DataLoader(x, _BATCH) if isinstance(x, Dataset) else x:
            yield batch if isinstance(batch, tuple | list) else [batch]
    elif isinstance(x, Mapping):
        if len({len(part) for part in x.values()}) != 1:
            raise InputError("Each entry of a dict of inputs needs one line for each row.")
        for start in range(0, len(next(iter(x.values()))), _BATCH):
            yield [{key: _tensor(part[start : start + _BATCH]) for key, part in x.items()}]
    else:
        x = x if isinstance(x, Tensor) else np.asarray(x)
        if not x.ndim:
            raise InputError(_NOT_ROWS)
        for rows in row_chunks(len(x), max(8 * math.prod(x.shape[1:]), 2_048)):
            yield [_tensor(x[rows])]


def _tensor(rows: Any) -> Tensor:
    try:
        return rows if isinstance(rows, Tensor) else torch.from_numpy(np.array(rows))
    except (TypeError, ValueError) as error:
        raise InputError(_NOT_ROWS) from error
