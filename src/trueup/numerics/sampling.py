"""Redraw an epoch's rows. Each draw starts from the last, so draws stack. Needs PyTorch."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from trueup.errors import InputError
from trueup.numerics.groups import group_codes


def row_groups(groups: Any, labels: Tensor, *, by_class: bool) -> Tensor:
    """Each row's group number: of ``groups``, of the classes within them, or else of its class."""
    if groups is None:
        return labels.cpu().clone()
    groups = groups.cpu() if isinstance(groups, Tensor) else groups
    return torch.tensor(
        group_codes(groups, len(labels), labels.cpu().numpy() if by_class else None)
    )


def require_classes(labels: Tensor, method: object) -> None:
    """Refuse a regressor, whose rows all have class 0, for a method that reads logits."""
    if not labels.any():
        raise InputError(f"{type(method).__name__} is for classifiers of two classes or more.")


def row_cues(cues: Any, rows: int) -> Tensor | None:
    """The images or vectors that a method sees in place of the network's input, if any."""
    if cues is None:
        return None
    if len(cues) != rows:
        raise InputError(f"There are {rows:,} rows, but cues for {len(cues):,}.")
    values = torch.as_tensor(cues).float()
    return values if values.ndim == 4 else values.reshape(rows, -1)


def even_weights(groups: Tensor, size: int = 0, mass: Tensor | None = None) -> Tensor:
    """For each group, the factor that gives it an equal share of the rows, or of their ``mass``."""
    totals = groups.bincount(mass, minlength=size)
    return (totals.sum() / (totals.count_nonzero() * totals)).where(totals > 0, 0)


def draw_weighted(order: Tensor, weights: Tensor) -> Tensor:
    """As many rows as ``order`` has, each in proportion to its entry's weight, shuffled.

    The draw is systematic: an entry comes as often as expected, rounded up or down. So equal
    weights give every entry once, where independent draws would miss a third of them.
    """
    shuffle = torch.randperm(len(order))  # evenly spaced marks would echo a pattern in the order
    ends = weights[shuffle].double().cumsum(dim=0)
    marks = (torch.arange(len(order)) + torch.rand(1, dtype=torch.double)) / len(order)
    drawn = torch.searchsorted(ends, marks * ends[-1], right=True).clamp(max=len(order) - 1)
    return order[shuffle[drawn[torch.randperm(len(order))]]]


def draw_in_turn(order: Tensor, groups: Tensor) -> Tensor:
    """As many rows as ``order`` has, from each entry's group in turn, recycling small groups.

    In any stretch of the result, the groups' counts differ by at most 1.
    """
    counts = groups.bincount()
    members = order[groups.argsort(stable=True)].split(counts[counts > 0].tolist())
    turns = -(-len(order) // len(members))
    columns = []
    for at in torch.randperm(len(members)).tolist():
        rounds = -(-turns // len(members[at]))
        shuffles = torch.rand(rounds, len(members[at])).argsort(dim=1)
        columns.append(members[at][shuffles.flatten()[:turns]])
    return torch.stack(columns, dim=1).flatten()[: len(order)]


def group_means(values: Tensor, groups: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The (..., size) means of (..., rows) values, 0 for an absent group; and the counts."""
    members = torch.nn.functional.one_hot(groups, size).to(values)
    counts = members.sum(dim=0)
    return values @ members / counts.clamp(min=1), counts
