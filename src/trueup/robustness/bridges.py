"""Carry gradients across the places in a user's ``forward`` that cut them (BPDA).

These modes watch the PyTorch calls that a network makes, so its code need not change. The forward
pass gives what it always gave; backwards, the obstacle acts as the identity.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from trueup.models.outputs import call_name

_STAIRS = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn", "floor_divide", "floordiv"}
_DETACHES = {"detach", "data"}
_EXPORTS = {"numpy", "array", "tolist"}
_LAYERS = {"conv1d", "conv2d", "conv3d", "linear", "matmul", "mm"}


def straight_through(value: Tensor, stand_in: Tensor) -> Tensor:
    """Exactly ``value`` in the forward pass, and ``stand_in`` in the backward pass.

    >>> x = torch.tensor([0.4, 1.6], requires_grad=True)
    >>> rounded = straight_through(x.round(), x)
    >>> rounded.tolist(), torch.autograd.grad(rounded.sum(), x)[0].tolist()
    ([0.0, 2.0], [1.0, 1.0])
    """
    return value.detach() + (stand_in - stand_in.detach()).reshape(value.shape).to(value)


class Bridge(TorchFunctionMode):
    """Watches one forward pass, whose input is ``source``.

    Attributes:
        bridged: What it passed straight through, in words.
    """

    def __init__(self, source: Tensor) -> None:
        super().__init__()
        self.bridged: set[str] = set()

    def rejoin(self, tensor: Tensor) -> Tensor:
        """Tie a tensor, such as the network's output, back to the graph if it came from there."""
        return tensor


class BridgeCuts(Bridge):
    """Bridge each cut where it happens: rounding, ``detach``, ``no_grad``, integers and NumPy.

    When values leave the graph, the next tensor of their size that enters a call from nowhere is
    taken to be those values coming back.
    """

    def __init__(self, source: Tensor) -> None:
        super().__init__(source)
        self._departed: tuple[str, Tensor] | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, call_name(func)
        if not args or not isinstance(first := args[0], Tensor):
            if args and _any_live(args[0]) and not torch.is_grad_enabled():
                with torch.enable_grad():
                    return func(*args, **kwargs)
            return func(*args, **kwargs)
        if not torch.is_grad_enabled() and first.requires_grad:
            self.bridged.add("no_grad")
        with torch.enable_grad():
            if first.requires_grad:
                return self._follow(name, func, first, args[1:], kwargs)
            result = func(*args, **kwargs)
            if not self._departed or not isinstance(result, Tensor) or result.requires_grad:
                return result
            if name.endswith("_like") or name.startswith("new_") or result is first:
                return result
            if (returned := self.rejoin(first)) is not first:
                return self._follow(name, func, returned, args[1:], kwargs)
            return result

    def rejoin(self, tensor: Tensor) -> Tensor:
        """Tie a tensor from nowhere to the values that last left the graph, if they fit it."""
        if self._departed is None or tensor.requires_grad or not tensor.is_floating_point():
            return tensor
        name, departed = self._departed
        if tensor.numel() != departed.numel() or tensor.shape[:1] != departed.shape[:1]:
            return tensor
        self._departed = None
        self.bridged.add(name)
        return straight_through(tensor, departed)

    def _follow(
        self, name: str, func: Callable[..., Any], live: Tensor, rest: Any, kwargs: Any
    ) -> Any:
        """Make a call whose first argument carries a gradient."""
        if name in _DETACHES:
            self.bridged.add(name)
            return live
        if name in _EXPORTS:
            self._departed = "NumPy", live
            return func(live.detach().clone(), *rest, **kwargs)
        if name in _STAIRS or kwargs.get("rounding_mode"):
            self.bridged.add(name)
            value = func(copy := live.detach().clone(), *rest, **kwargs)
            result = straight_through(value, live.expand_as(value))
            return live.copy_(result) if value is copy else result
        result = func(live, *rest, **kwargs)
        discrete = isinstance(result, Tensor) and not result.is_floating_point()
        if discrete and result.shape == live.shape and not name.endswith("_like"):
            self._departed = "a threshold" if result.dtype == torch.bool else "a cast", live
        return result


class BridgeEntry(Bridge):
    """Bridge everything between the input and the first layer, whatever it does.

    This also passes what has a gradient but a useless one, such as a steep sigmoid.
    """

    def __init__(self, source: Tensor) -> None:
        super().__init__(source)
        self._source = source.clone()  # the network may change its input in place

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, source = call_name(func), self._source
        if not self.bridged and args and isinstance(first := args[0], Tensor):
            if name in _LAYERS and first.numel() == source.numel():
                self.bridged.add("the steps before the first layer")
                args = straight_through(first, source), *args[1:]
            elif name in _EXPORTS:
                args = first.detach(), *args[1:]
        return func(*args, **(kwargs or {}))


def _any_live(values: Any) -> bool:
    return isinstance(values, list | tuple) and any(
        isinstance(value, Tensor) and value.requires_grad for value in values
    )
