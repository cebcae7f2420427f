"""Any score, on a network or on stored outputs, with a conformal alarm."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from trueup.errors import InputError, require_deep, unknown_name
from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.conformal import alarm_threshold, p_values, require_enough_rows
from trueup.ood.combined import Combined
from trueup.ood.distance_scores import KNN, Mahalanobis
from trueup.ood.head_scores import FDBD, GradNorm, Scale, ViM
from trueup.ood.logit_scores import ODIN, OfLogits, energy, gen, max_logit, msp
from trueup.ood.outputs import Outputs, Score

SCORES: dict[str, Callable[[], Score]] = {
    "combined": Combined,
    "msp": partial(OfLogits, msp),
    "max-logit": partial(OfLogits, max_logit),
    "energy": partial(OfLogits, energy),
    "gen": partial(OfLogits, gen),
    "odin": ODIN,
    "gradnorm": GradNorm,
    "mahalanobis": Mahalanobis,
    "relative-mahalanobis": partial(Mahalanobis, relative=True),
    "mahalanobis++": partial(Mahalanobis, normalised=True),
    "relative-mahalanobis++": partial(Mahalanobis, relative=True, normalised=True),
    "knn": KNN,
    "vim": ViM,
    "fdbd": FDBD,
    "scale": Scale,
}


class Detector:
    """Flags inputs that are none of a classifier's classes.

    With a network, rows are a tensor, an array, a dict of its keyword arguments, a ``Dataset`` or a
    ``DataLoader``, and the network is left as it was. Without one, they are :class:`Outputs`, or an
    array of features.

    Args:
        net: A ``torch.nn.Module`` that classifies.
        score: A name in :data:`SCORES`, or a :class:`Score` with settings of your own.
        layer: The module whose output is the features; by default, what the output layer reads.

    Example:
        >>> from sklearn.datasets import load_digits
        >>> x, y = load_digits(n_class=5, return_X_y=True)
        >>> detector = Detector().fit(x[:700], y[:700]).calibrate(x[700:])
        >>> detector.flags(np.stack([x[0], 16 - x[0]])).tolist()
        [False, True]
    """

    def __init__(
        self, net: Any = None, score: str | Score = "combined", *, layer: str | None = None
    ) -> None:
        if isinstance(score, str) and score.lower() not in SCORES:
            raise unknown_name("score", score, SCORES)
        self.net, self.layer = net, layer
        self.score = SCORES[score.lower()]() if isinstance(score, str) else score
        if net is None and isinstance(self.score, ODIN):
            raise InputError("ODIN changes the input, so it needs the network itself.")
        self._widths: tuple[int, int] | None = None
        self._ordinary: Floats | None = None

    def outputs(self, x: Any) -> Outputs:
        """One forward pass. Any detector but ODIN takes the result in place of the rows."""
        return self._read(x)[0]

    def fit(self, x: Any, y: Any = None) -> Self:
        """Learn from training rows. Labels default to a data set's own, or else the predictions."""
        if not isinstance(self.score, OfLogits | ODIN):
            outputs, own = self._read(x)
            self.score.fit(outputs, _class_numbers(own if y is None else y, outputs))
            self._widths = outputs.widths
        self._ordinary = None
        return self

    def calibrate(self, x: Any) -> Self:
        """Set the alarm on ordinary rows that neither the network nor :meth:`fit` has seen."""
        self._ordinary = self.scores(x)
        return self

    def scores(self, x: Any) -> Floats:
        """Higher is more foreign. A row scores the same alone as in a batch."""
        if isinstance(self.score, OfLogits | ODIN):
            return self.score(self._read(x, self.score)[0])
        if self._widths is None:
            raise InputError("Fit the detector on training rows first: detector.fit(x, y).")
        if (outputs := self.outputs(x)).widths != self._widths:
            raise InputError(
                f"The detector was fitted on (features, logits) of widths {self._widths}, but "
                f"these rows have {outputs.widths}."
            )
        return self.score(outputs)

    def p_values(self, x: Any) -> Floats:
        """The chance that an ordinary row looks at least as foreign."""
        ordinary = self._calibration()
        return p_values(self.scores(x), ordinary)

    def flags(self, x: Any, false_alarms: float = 0.05) -> np.ndarray:
        """Which rows are foreign. An ordinary one is flagged with at most that chance."""
        ordinary = self._calibration()
        require_enough_rows(len(ordinary), false_alarms)
        return self.scores(x) > alarm_threshold(ordinary, false_alarms)

    def _calibration(self) -> Floats:
        if self._ordinary is None:
            raise InputError("Set the alarm on held-out rows first: detector.calibrate(x).")
        return self._ordinary

    def _read(self, x: Any, score: Score | None = None) -> tuple[Outputs, Any]:
        odin = score if isinstance(score, ODIN) else None
        if isinstance(x, Outputs) and odin:
            raise InputError("ODIN changes the input, so it needs the rows, not their outputs.")
        if isinstance(x, Outputs) or self.net is None:
            return x if isinstance(x, Outputs) else Outputs(x), None
        require_deep("Scoring a network")
        from trueup.ood.network import network_outputs

        return network_outputs(self.net, x, layer=self.layer, odin=odin)


def score_table(
    net: Any, x: Any, y: Any, new: Any, scores: Iterable[str], *, layer: str | None = None
) -> pd.DataFrame:
    """Fit several scores on ``x`` and ``y``, and give a column of each for the ``new`` rows.

    The network, which may be None, reads each set once; ODIN alone takes passes of its own.
    """
    detectors = {name: Detector(net, name, layer=layer) for name in scores}
    reader = Detector(net, layer=layer)
    (training, own), shared = reader._read(x), reader.outputs(new)
    return pd.DataFrame(
        {
            name: detector.fit(training, own if y is None else y).scores(
                new if isinstance(detector.score, ODIN) else shared
            )
            for name, detector in detectors.items()
        }
    )


def _class_numbers(labels: Any, outputs: Outputs) -> Ints:
    if labels is None:
        return outputs.logits.argmax(axis=1) if outputs.widths[1] else np.zeros(len(outputs), int)
    labels = np.asarray(labels.cpu() if hasattr(labels, "cpu") else labels)
    if labels.shape != (len(outputs),) or pd.isna(labels).any():
        raise InputError(f"Give one label for each of the {len(outputs):,} rows.")
    if labels.dtype.kind in "iu" and 0 <= labels.min() <= labels.max() < outputs.widths[1]:
        return labels.astype(np.intp)
    return np.unique(labels, return_inverse=True)[1]
