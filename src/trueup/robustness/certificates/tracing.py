"""Read a network as a chain of layers, by watching what it does to an input.

Watching, unlike walking the modules, also sees hooks, subclasses and what ``forward`` does between
layers. Whatever touches the input's values and is not understood is refused.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from trueup.errors import InputError
from trueup.models.outputs import call_name, unpacked
from trueup.robustness.certificates.layers import Dense, Layer, Reshape
from trueup.robustness.certificates.operations import READERS, Call, RefusalError

_BLIND = {"shape", "size", "dim", "ndim", "len", "numel", "dtype", "device", "requires_grad"}
_BLIND |= {"is_cuda", "is_cpu", "is_floating_point", "is_contiguous"}
_RANDOM = {"rand", "randn", "randint", "randperm", "normal", "uniform", "bernoulli", "multinomial"}
_CASTS = {"to", "type_as"}
_OPERATORS = {"iadd", "isub", "imul", "idiv", "itruediv", "radd", "rmul"}
_SOFTMAXES = {"softmax", "log_softmax"}


class UnsupportedLayerError(InputError):
    """The network does something that a certificate cannot bound. The message names it."""


def trace(net: Callable[[Tensor], Any], x: Tensor, *, training: bool = False) -> list[Layer]:
    """The layers that take rows like ``x`` to one logit per class.

    A final softmax is left off, as is the sigmoid of a single logit; neither changes the class.

    Args:
        net: Called once, in the mode that it is in.
        x: At least two rows, or mixing between rows goes unseen.
        training: Pass over dropout, and normalise by this batch if the network does.

    Raises:
        UnsupportedLayerError: If the network is anything but a chain of supported operations.
    """
    with _Recorder(x.clone(), training) as recorder:
        output = unpacked(net(recorder.value))
    if recorder.refusal:  # the network has caught it
        raise recorder.refusal
    if output is not recorder.value:
        hidden = isinstance(net, nn.Module) and any(
            isinstance(module, torch.jit.ScriptModule) for module in net.modules()
        )
        what = "TorchScript" if hidden else "an output that is not its last step's"
        raise UnsupportedLayerError(f"A certificate cannot follow {what}.")
    layers, width = recorder.layers, output[0].numel()
    if recorder.squash is not None and (recorder.softmax or width == 1):
        del layers[recorder.squash :]
    layers.append(Reshape((width,)))
    if width == 1:
        layers.append(Dense(output.new_tensor([[0.0], [1.0]]), output.new_zeros(2)))
    return layers


class _Recorder(TorchFunctionMode):
    """Follows one running value from operation to operation.

    Attributes:
        value: The running value.
        layers: What has been done to it.
        squash: Where in ``layers`` a softmax or sigmoid is, if only reshaping has followed it.
        softmax: Whether that is a softmax.
        refusal: What could not be bounded.
    """

    def __init__(self, x: Tensor, training: bool) -> None:
        super().__init__()
        self.value, self.layers, self.softmax = x, list[Layer](), False
        self.squash: int | None = None
        self.refusal: UnsupportedLayerError | None = None
        self._training, self._rows = training, len(x)
        self._past = {id(x): x}  # holding them keeps their ids from being used again

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, _name(func)
        used = [t for t in _tensors([args, list(kwargs.values())]) if id(t) in self._past]
        if name in _RANDOM:
            self._refuse(f"'{name}', which is random")
        if not used or name in _BLIND or (name in _CASTS and id(args[0]) not in self._past):
            return func(*args, **kwargs)
        if name not in READERS and name not in _SOFTMAXES:
            self._refuse(f"'{name}'")
        if len(used) > 1 or used[0] is not self.value:
            self._refuse(f"'{name}' on a second branch, as in a skip connection")
        rest = args[1:]
        if name in ("add", "mul") and rest and rest[0] is self.value:
            rest = torch.as_tensor(args[0]).clone(), *rest[1:]
        elif not args or args[0] is not self.value or "out" in kwargs:
            self._refuse(f"'{name}' as called")
        result = func(*args, **kwargs)
        if result.dtype not in (torch.float32, torch.float64):
            self._refuse(f"'{name}' in {result.dtype}")
        if result.shape[:1] != (self._rows,):
            self._refuse(f"'{name}' across rows")
        try:
            self._record(Call(name, func, self.value, rest, kwargs, result, self._training))
        except RefusalError as error:
            self._refuse(f"'{name}' {error}")
        self.value = self._past[id(result)] = result
        return result

    def _record(self, call: Call) -> None:
        if call.name in _SOFTMAXES:
            axis = call.args[0] if call.args else call.kwargs.get("dim")
            if self.softmax or call.x.ndim != 2 or axis not in (1, -1, None) or call.x.shape[1] < 2:
                raise RefusalError("over anything but the logits")
            self.squash, self.softmax = len(self.layers), True
            return
        layers = READERS[call.name](call)
        if not all(isinstance(layer, Reshape) for layer in layers):
            if self.softmax:
                raise RefusalError("after a softmax")
            self.squash = len(self.layers) if call.name == "sigmoid" else None
        self.layers += layers

    def _refuse(self, what: str) -> NoReturn:
        self.refusal = UnsupportedLayerError(f"A certificate cannot bound {what}{_culprit()}.")
        raise self.refusal


def _name(function: Callable[..., Any]) -> str:
    """One name for a function, its method, its operator and their in-place forms."""
    name = call_name(function)
    return name[1:] if name in _OPERATORS else name


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


def _culprit() -> str:
    """Where the operation is: the innermost module that is running."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not trace.__code__:
        if isinstance(module := frame.f_locals.get("self"), nn.Module):
            return f", in {type(module).__name__}"
        frame = frame.f_back
    return ""
