"""Train a regressor on the one loop, which otherwise takes class numbers. Needs PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trueup.errors import InputError
from trueup.models.outputs import scores_of
from trueup.models.penultimate import map_batches
from trueup.training import Method, Run, train


def as_targets(y: Any, rows: int, outputs: int) -> Tensor:
    """(rows, outputs) values."""
    values = np.asarray(y.cpu() if isinstance(y, Tensor) else y)
    fits = values.dtype.kind in "fiub" and values.shape[:1] == (rows,)
    if not (fits and values.size == rows * outputs and np.isfinite(values).all()):
        raise InputError(f"Each of the {rows:,} rows needs {outputs} finite number(s) as targets.")
    return torch.tensor(values.reshape(rows, outputs), dtype=torch.float32)


class Regression(Method):
    """The squared error, as a share of the targets' variance.

    Args:
        targets: (rows, outputs).
        variances: Whether log variances follow the outputs. They add twice the Gaussian negative
            log likelihood of the errors as they stand, less its constant.
    """

    targets: Tensor
    spread: Tensor

    def __init__(self, targets: Tensor, *, variances: bool = False) -> None:
        super().__init__()
        self.variances = variances
        self.register_buffer("targets", targets)
        spread = targets.var(dim=0, correction=0)
        self.register_buffer("spread", spread.where(spread > 0, 1))

    def criterion(self, logits: Tensor, labels: Tensor, rows: Tensor, run: Run) -> Tensor:
        """The loss of each row, averaged over its outputs."""
        outputs = self.targets.shape[1]
        if not self.variances:  # the loop puts a zero before a lone output
            return ((logits[..., -outputs:] - self.targets[rows]).square() / self.spread).mean(2)
        means, log_variances = logits.split(outputs, dim=2)
        squares = (means - self.targets[rows]).square()
        ratios = squares.detach() * (-log_variances).exp()
        # While the mean is far off, huge gradients would stall an adaptive optimiser for long.
        damping = (ratios.detach().mean(dim=1, keepdim=True) / 2).clamp(min=1)
        return (squares / self.spread + (log_variances + ratios) / damping).mean(dim=2)


def train_regressor(
    network: nn.Module,
    x: Any,
    y: Any,
    methods: Sequence[Method] = (),
    *,
    variances: bool = False,
    **options: Any,
) -> None:
    """Train in place under :class:`Regression`, with the options of the loop."""
    if options.get("validation") is not None:
        raise InputError("validation picks the most accurate epoch, so it is only for classifiers.")
    sample = map_batches(network, x[:2], lambda batch, _: scores_of(network(batch), batch))[0][0]
    targets = as_targets(y, len(x), sample.shape[1] // (2 if variances else 1))
    data = x, torch.zeros(len(x), dtype=torch.long)
    train(network, data, [Regression(targets, variances=variances), *methods], **options)
