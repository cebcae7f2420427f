"""The semidefinite bound for two-layer networks (Raghunathan, Steinhardt and Liang, 2018).

For logits ``V act(W x + b)`` with slopes of ``act`` in [0, 1], and ``v`` a difference of two lines
of ``V``, the gradient of that difference of logits has an L1 norm of at most the greatest
``u' G w / 2`` over signs ``u`` and ``w``, where ``A = W' diag(v)`` and ``G = [A 1, A]``. Letting
the signs be unit vectors gives the paper's semidefinite programme, with ``M = [[0, G], [G', 0]]``.

:func:`ascend` climbs that programme from below, with vectors of low rank. :func:`gradient_bound`
turns where it ends into a point of the dual, which bounds it from above.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from trueup.robustness.certificates.layers import Box, Dense, Layer, Reshape, Scale, values_along
from trueup.robustness.certificates.relaxations import Activation
from trueup.robustness.certificates.tracing import UnsupportedLayerError

RANK, STEPS = 32, 150
_SOLVER_ERROR = 1e-9  # relative; far more than a float64 eigensolve loses on a Gram matrix


class TwoLayers(NamedTuple):
    """What the bound needs of a network.

    Attributes:
        first: (hidden, inputs) weights, times the activation's greatest slope.
        second: (classes, hidden) weights.
    """

    first: Tensor
    second: Tensor


def two_layers(layers: Sequence[Layer], x: Tensor) -> TwoLayers:
    """Multiply out the layers before and after the one activation, for rows like ``x``.

    Raises:
        UnsupportedLayerError: If the network has another form.
    """
    others = [layer for layer in layers if not isinstance(layer, Dense | Reshape | Scale)]
    if len(others) != 1 or not isinstance(activation := others[0], Activation):
        found = ", ".join(type(layer).__name__ for layer in others) or "no activation"
        raise UnsupportedLayerError(
            "The semidefinite bound takes dense layers round one activation, but beside its dense "
            f"layers this network has: {found}."
        )
    at = layers.index(activation)
    first, hidden = _matrix(layers[:at], x[:1])
    return TwoLayers(activation.steepest * first, _matrix(layers[at + 1 :], hidden)[0])


def _matrix(layers: Sequence[Layer], x: Tensor) -> tuple[Tensor, Tensor]:
    """The (outputs, inputs) matrix of affine layers, and their output for one row."""
    values = values_along(layers, x)
    weighted = [layer for layer in layers if not isinstance(layer, Reshape)]
    shape = values[-1].shape[1:]
    only = weighted[0] if len(weighted) == 1 else None
    if isinstance(only, Dense) and only.weight.shape == (shape.numel(), x.numel()):
        return only.weight.to(x), values[-1]
    slopes = torch.eye(shape.numel()).to(x).view(1, -1, *shape)
    for layer, value in zip(reversed(layers), reversed(values[:-1]), strict=True):
        slopes = layer.backward(slopes, Box(value, value))[0]
    return slopes[0].flatten(1), values[-1]


def start(pairs: int, hidden: int, rank: int) -> Tensor:
    """Random unit vectors, always the same, of shape ``(1 + hidden, pairs, rank)``."""
    vectors = torch.randn(1 + hidden, 1, rank, generator=torch.Generator().manual_seed(0))
    return functional.normalize(vectors, dim=2).repeat(1, pairs, 1)


def ascend(first: Tensor, differences: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Make the inputs' vectors the best for ``vectors``, and those the best for them in turn.

    Args:
        first: (hidden, inputs) weights.
        differences: (pairs, hidden), each a difference of two classes' weights.
        vectors: As from :func:`start`.

    Returns:
        The better vectors, and the lengths of the pulls on the ``(inputs, pairs)`` and on the
        ``(1 + hidden, pairs)`` vectors. Half the sum of either estimates the bound from below. The
        first is differentiable, and at the optimum has the gradient of the bound.
    """
    weights = differences.T[..., None]
    pulls = (first.T @ (weights * (vectors[:1] + vectors[1:])).flatten(1)).unflatten(
        1, vectors.shape[1:]
    )
    on_inputs = torch.linalg.vector_norm(pulls, dim=2)
    with torch.no_grad():
        units = pulls / on_inputs.clamp_min(1e-30)[..., None]
        pulls = weights * (first @ units.flatten(1)).unflatten(1, vectors.shape[1:])
        pulls = torch.cat([pulls.sum(dim=0, keepdim=True), pulls])
        on_hidden = torch.linalg.vector_norm(pulls, dim=2)
        better = torch.where(on_hidden[..., None] > 1e-30, pulls / on_hidden[..., None], vectors)
    return better, on_inputs, on_hidden


def estimate(first: Tensor, difference: Tensor, steps: int = 3) -> float:
    """A quick value that :func:`gradient_bound` does not go below."""
    return float(_climb(first, difference, rank=4, steps=steps)[1].sum()) / 2


def dual_point(first: Tensor, difference: Tensor) -> Tensor:
    """A nearly least ``c``, for the inputs and then the rest, with ``diag(c) - M`` semidefinite.

    Any positive ``p`` and ``q`` give one: ``s (p, q)``, where ``s`` is the greatest singular value
    of ``G / sqrt(p q')``. It comes from a full float64 eigensolve, since iteration would err low.
    """
    products = first.double().T * difference.double()
    matrix = torch.cat([products.sum(dim=1, keepdim=True), products], dim=1)
    p, q = (
        side.double() + 1e-6 * float(side.mean()) + 1e-30
        for side in _climb(first, difference, RANK, STEPS)
    )
    scaled = matrix / (p[:, None] * q).sqrt()
    gram = scaled @ scaled.T if len(p) < len(q) else scaled.T @ scaled
    return torch.cat([p, q]) * torch.linalg.eigvalsh(gram)[-1].sqrt() * (1 + _SOLVER_ERROR)


def gradient_bound(first: Tensor, difference: Tensor) -> float:
    """An upper bound, at every input, on the L1 norm of a difference of logits' gradient."""
    return float(dual_point(first, difference).sum()) / 4


def _climb(first: Tensor, difference: Tensor, rank: int, steps: int) -> tuple[Tensor, Tensor]:
    first, differences = first.float(), difference.float()[None]
    vectors = start(1, len(first), rank).to(first)
    for _ in range(steps):
        vectors, on_inputs, on_hidden = ascend(first, differences, vectors)
    return on_inputs[:, 0], on_hidden[:, 0]
