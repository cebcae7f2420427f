"""SAMMD (Gao et al., 2021): test whether a batch differs from natural rows, as attacked ones do.

Its kernel compares what a classifier sees in two inputs, where adversarial changes are large, as
well as the inputs themselves, where they are small. With stored features it needs no PyTorch.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trueup.errors import InputError, require_deep
from trueup.numerics import two_sample
from trueup.numerics.arrays import Flags, Floats, sample_rows
from trueup.numerics.dependence import Dependence, unrelated
from trueup.numerics.kernels import Gaussian, squared_distances, typical
from trueup.numerics.two_sample import Mmd, checked_samples, two_sample_test

FEWEST_ROWS = 2 * two_sample.FEWEST_ROWS

_FEATURE_WIDTHS = (1 / 16, 1 / 4, 1, 4, 16)  # times the median squared distance
_INPUT_WIDTHS = (1 / 4, 1, 4, 64)
_FLOORS = (0.0, 0.5, 0.9)
_LEARNING_ROWS = 250  # of each set
_INPUT_VALUES = 4096  # of a row; a sample of so many gives its distances closely
_RUNS = 20
_FEWEST_EFFECTIVE_ROWS = 15


@dataclass(frozen=True, eq=False)
class Whitening:
    """Shrinks features in the directions in which natural rows vary most, so that the rest count.

    Attributes:
        directions: Orthonormal, one in each line.
        cuts: The share of each that is taken off.
    """

    directions: Floats
    cuts: Floats

    @classmethod
    def fit(cls, features: Floats) -> Whitening:
        """Whiten by the covariance plus its mean eigenvalue, which few rows are enough for."""
        _, lengths, directions = np.linalg.svd(features - features.mean(0), full_matrices=False)
        variances = lengths**2 / (np.mean(lengths**2) or 1)
        return cls(directions, 1 - (1 + variances) ** -0.5)

    def __call__(self, features: Floats) -> Floats:
        """The features, shrunk."""
        return features - (features @ self.directions.T * self.cuts) @ self.directions


@dataclass(frozen=True)
class SemanticKernel:
    """``[(1 - floor) exp(-|f - f'|² / feature_width) + floor] exp(-|x - x'|² / input_width)``.

    A point is a row's features followed by its input ``x``, which may be empty. ``f`` is the
    features after ``whitening``, a step that the paper does not have.

    Attributes:
        whitening: It also tells how many of a point's values are features.
        feature_width: For the squared distance between features.
        input_width: For that between inputs.
        floor: How much the inputs count even where their features are far apart.
    """

    whitening: Whitening = field(repr=False)
    feature_width: float
    input_width: float
    floor: float

    @classmethod
    def learn(cls, natural: Floats, batch: Floats, features: int) -> SemanticKernel:
        """The kernel under which the MMD of two sets of points is most standard errors above 0.

        With three numbers to choose, a grid takes the place of the paper's gradient ascent.

        Args:
            natural: Points, each with its features first.
            batch: Likewise.
            features: How many of a point's values are features.
        """
        natural, batch = (side[sample_rows(len(side), _LEARNING_ROWS)] for side in (natural, batch))
        points, split = np.concatenate([natural, batch]), len(natural)
        whitening = Whitening.fit(natural[:, :features])
        semantics = _gaussians(whitening(points[:, :features]), _FEATURE_WIDTHS)
        plains = _gaussians(points[:, features:], _INPUT_WIDTHS)

        # A narrow kernel would win merely by finding each row's own neighbours.
        side, middling = np.repeat([0, 1], [split, len(batch)]), semantics[2][1] * plains[1][1]
        reach = [Dependence.measure(middling[side == s][:, side == s]).reach for s in (0, 1)]
        counted, members = unrelated(np.arange(len(side)), side, np.array(reach)), np.eye(2)[side]
        shares = counted / (counted @ members)[:, side]

        merits = {}
        for input_width, plain in plains:
            inputs_only = (weighted := shares * plain) @ members
            for feature_width, semantic in semantics:
                both = (weighted * semantic) @ members
                for floor in _FLOORS:
                    found = Mmd.from_means((1 - floor) * both + floor * inputs_only, split)
                    kernel = cls(whitening, feature_width, input_width, floor)
                    merits[kernel] = found.statistic / (found.variance + 1e-8 / split) ** 0.5
        return max(merits, key=merits.__getitem__)

    def __call__(self, first: Floats, second: Floats) -> Floats:
        """The (first, second) similarities."""
        cut = self.whitening.directions.shape[1]
        features = self.whitening(first[:, :cut]), self.whitening(second[:, :cut])
        semantic = Gaussian(self.feature_width)(*features)
        plain = Gaussian(self.input_width)(first[:, cut:], second[:, cut:])
        return ((1 - self.floor) * semantic + self.floor) * plain


def _gaussians(values: Floats, widths: tuple[float, ...]) -> list[tuple[float, Floats]]:
    """The kernel matrices for some multiples of the median squared distance, with their widths."""
    distances = squared_distances(values, values)
    median = typical(distances)
    return [(share * median, np.exp(distances / -(share * median))) for share in widths]


@dataclass(frozen=True)
class Detection:
    """The verdict on a batch as a whole. It says nothing of single rows.

    Attributes:
        p_value: The chance of so large a difference if the batch is natural.
        level: The false-alarm rate that was asked for.
        statistic: The squared MMD, averaged over the two halves.
        effective_rows: What the natural rows and the batch are worth in independent rows.
        kernels: The kernel that each half was tested with.
    """

    p_value: float
    level: float
    statistic: float
    effective_rows: tuple[float, float]
    kernels: tuple[SemanticKernel, ...] = field(compare=False)

    @property
    def differs(self) -> bool:
        """Whether the batch differs. An attack does that, and so does an ordinary shift."""
        return self.p_value <= self.level

    @property
    def reliable(self) -> bool:
        """False if rows resemble their neighbours so much that too few independent ones remain."""
        return min(self.effective_rows) >= _FEWEST_EFFECTIVE_ROWS


def sammd_test(
    natural: Any,
    batch: Any,
    net: Any = None,
    *,
    features: tuple[Any, Any] | None = None,
    layer: str | None = None,
    level: float = 0.05,
    draws: int = 999,
    seed: int = 0,
) -> Detection:
    """Test whether a batch comes from the same distribution as some natural rows.

    Each set is cut in two. A kernel is learnt on one half and tests the other with the wild
    bootstrap; then the halves swap, and the smaller p-value is doubled.

    Args:
        natural: Shape ``(rows, ...)``: inputs that nobody tampered with, and that the classifier
            was not trained on. ``None`` if there are only ``features``.
        batch: The inputs in question, in the order in which they arrived. Likewise ``None``.
        net: The classifier, a ``torch.nn.Module``. Its penultimate features are found.
        features: In place of ``net``, the stored features of the two sets.
        layer: The name of the module of ``net`` whose output to take as the features.
        level: The false-alarm rate.
        draws: Of the bootstrap. The least p-value is ``2 / (draws + 1)``.
        seed: Seeds the bootstrap.

    Raises:
        InputError: If a set has under 20 rows, or the arguments do not fit together.

    Examples:
        >>> stored = np.random.default_rng(0).normal(size=(200, 8))
        >>> sammd_test(None, None, features=(stored[:100], 2 * stored[100:])).differs
        True
    """
    if (net is None) == (features is None):
        raise InputError("Give either the network or features=(natural, batch), and not both.")
    if not 2 / (draws + 1) <= level < 1:
        raise InputError(f"level must be below 1, and at least 2 / (draws + 1), not {level!r}.")
    natural, batch = _array(natural), _array(batch)
    given = net is not None or natural is not None or batch is not None
    inputs = checked_samples(natural, batch, FEWEST_ROWS) if given else None
    if features is None:
        require_deep("Finding a network's features", "Or pass stored ones, as features=.")
        from trueup.models.penultimate import penultimate_features

        features = (
            penultimate_features(net, np.asarray(natural), layer=layer),
            penultimate_features(net, np.asarray(batch), layer=layer),
        )
    if len(features) != 2:
        raise InputError("features must be a pair: those of the natural rows, and of the batch.")
    sets = checked_samples(_array(features[0]), _array(features[1]), FEWEST_ROWS)
    width = sets[0].shape[1]
    if inputs is not None:
        sets = _joined(sets[0], inputs[0]), _joined(sets[1], inputs[1])

    first, second = (np.asarray(side, np.float64) for side in sets)
    ours, theirs, kernels, tests = _half(len(first)), _half(len(second)), [], []
    for own, other in (ours, theirs), (~ours, ~theirs):
        kernels.append(SemanticKernel.learn(first[~own], second[~other], width))
        tests.append(
            two_sample_test(first[own], second[other], kernels[-1], draws=draws, seed=seed)
        )
    effective = np.sum([test.effective_rows for test in tests], axis=0).tolist()
    return Detection(
        p_value=min(2 * min(test.p_value for test in tests), 1.0),
        level=level,
        statistic=sum(test.statistic for test in tests) / 2,
        effective_rows=tuple(effective),
        kernels=tuple(kernels),
    )


def thinned(inputs: Floats) -> Floats:
    """Rows as lines of at most 4,096 values, taken from the same places in each."""
    lines = inputs.reshape(len(inputs), -1)
    return lines[:, sample_rows(lines.shape[1], _INPUT_VALUES)]


def _joined(features: Floats, inputs: Floats) -> Floats:
    if len(features) != len(inputs):
        raise InputError(
            f"There are features of {len(features):,} rows for {len(inputs):,} inputs."
        )
    return np.hstack([features, thinned(inputs)])


def _half(rows: int) -> Flags:
    """Every other run of rows. Runs keep neighbours together; many of them span a sorted set."""
    return np.arange(rows) * _RUNS // rows % 2 == 0


def _array(values: Any) -> Any:
    """A tensor as an array; anything else as it is."""
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    return (values if values.itemsize >= 4 else values.float()).numpy()
