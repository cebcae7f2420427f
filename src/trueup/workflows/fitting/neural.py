"""Learners that go through the training loop. Needs the ``deep`` extra."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from trueup.data import Dataset
from trueup.models.differentiable import dense_layers, linear_layer
from trueup.models.encoders import load_encoder, model_folder
from trueup.models.linear import Dense
from trueup.models.networks import Standardise, mlp
from trueup.numerics.arrays import Floats, Ints
from trueup.training import Method, train
from trueup.workflows.fitting.classifiers import FineTuned
from trueup.workflows.fitting.learners import Task

_EPOCHS = 20
_STEPS_PER_EPOCH = 30
_FINE_TUNING_RATES = {"text": 3e-5, "images": 2e-6}  # larger steps wreck a vision transformer
_HEAD_BOOST = 30.0  # a new layer must move faster than the pretrained ones under it

Stack: TypeAlias = Callable[[Ints], list[Method]]
"""Makes fresh methods for some rows."""


def train_head(
    points: Floats,
    labels: Ints,
    classes: int,
    methods: Sequence[Method] = (),
    *,
    epochs: int | None = None,
    seed: int = 0,
) -> Dense:
    """Train a head with one hidden layer. Once trained it needs no PyTorch.

    The network scales its own input, so a method that brings further rows gives them as they are.

    Args:
        points: (rows, dimensions), at any scale.
        labels: Class numbers from 0.
        classes: How many there are.
        methods: Fresh objects. Whatever they hold for each row is in the order of ``points``.
        epochs: By default 20.
        seed: For all randomness.
    """
    scaling = Standardise(torch.from_numpy(points))
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        head = mlp(points.shape[1], classes)
    train(
        nn.Sequential(scaling, head),
        (points, labels),
        methods,
        epochs=epochs or _EPOCHS,
        batch_size=int(np.clip(len(points) // _STEPS_PER_EPOCH, 16, 128)),
        seed=seed,
    )
    dense = dense_layers(head)
    first = dense.weights[0] / scaling.scale.item()
    bias = dense.biases[0] - scaling.mean.numpy() @ first
    return Dense([first, *dense.weights[1:]], [bias, *dense.biases[1:]])


class HeadLearner:
    """The head of :func:`train_head`, on the features."""

    def __init__(self, task: Task, methods: Stack, epochs: int | None) -> None:
        self._task, self._methods, self._epochs = task, methods, epochs

    def fit(self, rows: Ints, targets: Floats) -> Dense:
        """Train on each row's likeliest target."""
        task = self._task
        return train_head(
            task.features.points[rows],
            targets.argmax(axis=1),
            task.classes,
            self._methods(rows),
            epochs=self._epochs,
            seed=task.seed,
        )


class EncoderClassifier(nn.Module):
    """A hub encoder under a linear layer. Its input is row numbers, which ``load`` looks up."""

    def __init__(self, name: str, modality: str, head: nn.Linear) -> None:
        super().__init__()
        self.encoder = load_encoder(
            "text" if modality == "text" else "image", name, model_folder(name)
        )
        self.encoder.pretrained = True
        self.head = head
        self.load: Callable[[int], object] = str

    def forward(self, rows: Tensor) -> Tensor:
        """Logits."""
        inputs = self.encoder.prepare([self.load(row) for row in rows.tolist()])
        vectors = self.encoder(
            {name: tensor.to(self.head.weight.device) for name, tensor in inputs.items()}
        )
        return _HEAD_BOOST * self.head(nn.functional.normalize(vectors.float()))

    def dense_head(self) -> Dense:
        """What ``forward`` does to the encoder's unit vectors."""
        weight, bias = (_HEAD_BOOST * p.detach().cpu().numpy() for p in self.head.parameters())
        return Dense([weight.T], [bias])

    @torch.inference_mode()
    def logits(self, dataset: Dataset, rows: Ints) -> Floats:
        """Logits for rows of any data set."""
        self.load = _loader(dataset)
        self.to("cuda" if torch.cuda.is_available() else "cpu").eval()
        return torch.cat([self(batch) for batch in torch.tensor(rows).split(32)]).cpu().numpy()


class FineTuneLearner:
    """Fine-tunes the encoder, from a linear head on its frozen vectors (Kumar et al., 2022)."""

    def __init__(
        self,
        task: Task,
        methods: Stack,
        epochs: int | None,
        head: Callable[[Ints, Floats], Dense],
    ) -> None:
        self._task, self._methods, self._epochs, self._head = task, methods, epochs or 3, head

    def fit(self, rows: Ints, targets: Floats) -> FineTuned:
        """Train on each row's likeliest target."""
        featuriser, start = self._task.features.featuriser, self._head(rows, targets)
        head = linear_layer(start.weights[0].T / _HEAD_BOOST, start.biases[0] / _HEAD_BOOST)
        network = EncoderClassifier(str(featuriser.encoder), featuriser.modality, head)
        network.load = _loader(self._task.features.dataset)
        data = rows, targets.argmax(axis=1)
        train(
            network,
            data,
            self._methods(rows),
            epochs=self._epochs,
            batch_size=32,
            learning_rate=_FINE_TUNING_RATES[featuriser.modality],
            seed=self._task.seed,
        )
        weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
        return FineTuned(str(featuriser.encoder), featuriser.modality, weights)


def restore_network(saved: FineTuned) -> EncoderClassifier:
    """Build the network that a :class:`FineTuned` describes."""
    head = linear_layer(saved.weights["head.weight"], saved.weights["head.bias"])
    network = EncoderClassifier(saved.encoder, saved.modality, head)
    network.load_state_dict({name: torch.tensor(array) for name, array in saved.weights.items()})
    return network


def _loader(dataset: Dataset) -> Callable[[int], object]:
    if dataset.images is not None:
        return partial(dataset.images.open, at_least=256)
    assert dataset.texts is not None
    return dataset.texts.tolist().__getitem__
