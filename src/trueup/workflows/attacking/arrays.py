"""Attack images and embeddings: by gradients if the model has them, else by its scores."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from trueup import robustness
from trueup.errors import InputError, require_deep
from trueup.numerics.arrays import Flags, Floats, Ints
from trueup.robustness.corruptions import (
    IMAGE_CORRUPTIONS,
    SEVERITIES,
    corrupt_images,
    corrupt_numbers,
)
from trueup.robustness.result import Evaluation
from trueup.robustness.tables import attack_array
from trueup.workflows.attacking.attacker import Attacker, Step, quarters
from trueup.workflows.attacking.threat import Bounds, Threat
from trueup.workflows.examples import shorten
from trueup.workflows.features import array_column
from trueup.workflows.subject import Subject

_CHUNK_CELLS = 1 << 23
_PRETRAINED_ROWS, _PRETRAINED_BATCH = 50, 8
_LARGE, _LARGE_ROWS = 5_000_000, 200  # parameters, and the rows for a network with more
_WIDEST_TO_PROBE = 4096
_PICTURE_SIDE = 112
_PROOF_BUDGET = 2e11  # multiplications in all; some seconds
_CUT_SHORT = (
    "The costliest bounds were tried on some rows only; trueup.robustness.certificates.certify "
    "may prove more."
)


class VectorAttacker(Attacker):
    """For rows of numbers, in their own units."""

    unit = "number"

    def __init__(self, subject: Subject, threat: Threat) -> None:
        super().__init__(subject, threat)
        self._cells = subject.inputs(np.flatnonzero(subject.truth >= 0)[:1]).size
        self.chunk = max(_CHUNK_CELLS // self._cells, 1)
        self._bounds = self._find_bounds()
        self._require_sensible_radius()
        self.steps = [Step(self._name(radius), radius) for radius in quarters(threat.eps)]
        self.allowed = (
            f"each {self.unit} may move by {self._name(threat.eps)}"
            if threat.norm == "linf"
            else f"the {self.unit}s may move by {self._name(threat.eps)} in the L2 norm"
        )
        self._network = network = subject.predictor.network
        if subject.view.pretrained:
            self.most_rows = _PRETRAINED_ROWS
        elif network is not None and sum(p.numel() for p in network.parameters()) > _LARGE:
            self.most_rows = _LARGE_ROWS
        self.method = "Gradient attacks, backed by score-based search where gradients mislead."
        self.unprovable = "" if network is not None else "The model is not a PyTorch network."
        if self._network is None:
            self.method = "Search by the model's scores; a linear model is solved in closed form."
            if self._cells > _WIDEST_TO_PROBE and subject.view.form == "images":
                require_deep("Attacking large images")
                from trueup.models.differentiable import Opaque

                self._network = Opaque(subject.predictor)
                self.method = "Random search by the model's scores."

    def evaluate(self, batch: Floats, labels: Ints) -> tuple[Evaluation, Ints]:
        """Attack at the whole radius, and what breaks at smaller ones."""
        threat = self.threat
        options: dict[str, Any] = {
            "eps": threat.eps,
            "norm": threat.norm,
            "bounds": self._bounds,
            "radii": quarters(threat.eps)[:-1],
            "seed": threat.seed,
        }
        if self._network is None:
            result = attack_array(self.subject.predictor, batch, labels, **options)
        else:
            rows = int(np.clip(_CHUNK_CELLS // (4 * self._cells), 1, 256))
            rows = min(rows, _PRETRAINED_BATCH) if self.subject.view.pretrained else rows
            result = robustness.evaluate(self._network, batch, labels, batch_size=rows, **options)
        return result, self.steps_below(result)

    def certify(self, batch: Floats, labels: Ints, robust: Flags) -> Flags | None:
        """Bound the network on the rows that the attack left standing."""
        if self.unprovable:
            return None
        from trueup.robustness.certificates import UnsupportedLayerError, certify

        # With no row standing, one still shows whether the model can be certified.
        tried = np.flatnonzero(robust) if robust.any() else np.zeros(1, int)
        attacked = min(int((self.subject.truth >= 0).sum()), self.threat.rows or self.most_rows)
        try:
            proof = certify(
                self._network,
                batch[tried],
                labels[tried],
                eps=self.threat.eps,
                norm=self.threat.norm,
                bounds=self._bounds,
                budget=_PROOF_BUDGET * len(batch) / attacked,
            )
        except UnsupportedLayerError as error:
            self.unprovable = str(error)
            return None
        if proof.cut_short and robust.any() and _CUT_SHORT not in self.notes:
            self.notes.append(_CUT_SHORT)
        certified = np.zeros(len(batch), bool)
        certified[tried] = proof.certified
        return certified

    def corruptions(self, batch: Floats, seed: int) -> Iterator[tuple[str, str, Any]]:
        """Noise in proportion to each column's spread."""
        spreads = np.ma.masked_invalid(batch).std(axis=0).filled(0)
        for severity in SEVERITIES:
            noisy = corrupt_numbers(batch, spreads, severity, seed=seed)
            yield "noise", severity, noisy.clip(*self._bounds or (None, None)).astype(batch.dtype)

    def contrast(self, before: Floats, after: Floats) -> dict[str, Any]:
        """The few numbers that moved most."""
        old, new = before.ravel(), after.ravel()
        moves = np.nan_to_num(np.abs(new - old))
        largest = np.argsort(-moves.round(6), kind="stable")[: min(np.count_nonzero(moves), 4)]
        return {"cells": [(array_column(at), shorten(old[at]), shorten(new[at])) for at in largest]}

    def _find_bounds(self) -> Bounds | None:
        values = self.subject.view.inputs
        if self.threat.bounds is None and np.nanmin(values) >= 0 and np.nanmax(values) <= 1:
            self.notes.append("All numbers lie from 0 to 1, and were kept there; see --bounds.")
            return 0.0, 1.0
        return self.threat.bounds

    def _require_sensible_radius(self) -> None:
        eps, (low, high) = self.threat.eps, self._bounds or (-np.inf, np.inf)
        if eps > (high - low) * (1 if self.threat.norm == "linf" else math.sqrt(self._cells)):
            raise InputError(
                f"--eps {eps:g} is wider than the inputs, which lie in [{low:g}, {high:g}]. "
                f"Did you mean {eps:g}/255?"
            )

    def _name(self, radius: float) -> str:
        return f"{radius:.3g}"


class ImageAttacker(VectorAttacker):
    """For (rows, channels, height, width) pixels."""

    unit = "pixel"

    def corruptions(self, batch: Floats, seed: int) -> Iterator[tuple[str, str, Any]]:
        """Noise, blur, JPEG and low contrast."""
        low, high = self._span(batch)
        scaled = ((batch - low) / (high - low)).clip(0, 1)
        for kind in IMAGE_CORRUPTIONS:
            for severity in SEVERITIES:
                damaged = corrupt_images(scaled, kind, severity, seed=seed)
                yield kind, severity, low + (high - low) * damaged

    def contrast(self, before: Floats, after: Floats) -> dict[str, Any]:
        """The image, the change stretched to the whole range, and their sum."""
        (low, high), change = self._span(before), after - before
        old, new = ((image - low) / (high - low) for image in (before, after))
        magnified = 0.5 + change / (2 * np.abs(change).max() or 1)
        size = np.linalg.norm(change.ravel(), np.inf if self.threat.norm == "linf" else 2)
        pictures = [_picture(image[0]) for image in (old, magnified, new)]
        return {"pictures": pictures, "size": self._name(float(size))}

    def _find_bounds(self) -> Bounds:
        bounds = low, high = self.threat.bounds or (0.0, 1.0)
        exact = self.subject.view.inputs.exact
        if exact is None and not 0 <= low < high <= 1:
            raise InputError(
                "Eight-bit images are scaled to [0, 1], so leave out --bounds, and give --eps in "
                "those units, as 8/255."
            )
        if exact is not None and not low <= exact.min() <= exact.max() <= high:
            raise InputError(
                f"The images run from {exact.min():.4g} to {exact.max():.4g}, outside the bounds "
                f"[{low:g}, {high:g}]. If they are normalised, move that step into the model; or "
                "state their range with --bounds LOW:HIGH, and give --eps in those units."
            )
        return bounds

    def _span(self, images: Floats) -> Bounds:
        """The values of black and white."""
        if self._bounds and np.isfinite(self._bounds).all():
            return self._bounds
        return float(images.min()), float(images.min() + (np.ptp(images) or 1))

    def _name(self, radius: float) -> str:
        levels = self.threat.eps * 255
        in_levels = 0 < levels < 255 and math.isclose(levels, round(levels)) and round(levels) % 51
        return f"{radius * 255:.3g}/255" if in_levels else super()._name(radius)


def _picture(image: Floats) -> str:
    """A lossless ``data:`` URL, since compression would hide the change."""
    levels = (255 * image[:3].clip(0, 1)).round().astype(np.uint8)
    picture = Image.fromarray(levels.transpose(1, 2, 0) if len(levels) == 3 else levels[0])
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE), Image.Resampling.NEAREST)
    encoded = io.BytesIO()
    picture.save(encoded, "PNG")
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()
