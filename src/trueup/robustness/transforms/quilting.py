"""Image quilting (Guo et al., 2018; Efros and Freeman, 2001). It is not a real defence."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from trueup.errors import InputError
from trueup.numerics.arrays import row_chunks, sample_rows
from trueup.robustness.transforms.base import Transform, require_images, whole


def cheapest_seam(costs: Tensor) -> Tensor:
    """The (..., height) columns of the cheapest path down (..., height, width) costs.

    From one line to the next, the path moves by at most one column.
    """
    total, turns = costs[..., 0, :], []
    for line in costs.unbind(dim=-2)[1:]:
        best, turn = functional.pad(total, (1, 1), value=math.inf).unfold(-1, 3, 1).min(dim=-1)
        total = line + best
        turns.append(turn - 1)
    path = [total.argmin(dim=-1, keepdim=True)]
    for turn in reversed(turns):
        path.append(path[-1] + turn.gather(-1, path[-1]))
    return torch.cat(path[::-1], dim=-1)


def stitch(pieces: Tensor, overlap: int) -> Tensor:
    """Join (..., pieces, channels, height, width) side by side, each where it best fits."""
    step = pieces.shape[-1] - overlap
    heads, tails = pieces[..., 1:, :, :, :overlap], pieces[..., :-1, :, :, step:]
    if heads.numel():
        seam = cheapest_seam((heads - tails).square().sum(dim=-3))
        before = torch.arange(overlap, device=seam.device) < seam[..., None, :, None]
        pieces = pieces.clone()
        pieces[..., 1:, :, :, :overlap] = tails.where(before, heads)
    body = pieces[..., :step].movedim(-4, -2).flatten(-2)
    return torch.cat([body, pieces[..., -1, :, :, step:]], dim=-1)


class Quilting(Transform):
    """Rebuild each image from overlapping patches of clean ones, joined along least-error seams.

    Args:
        clean: Images to take the patches from. These are kept in the module's state.
        size: The side of a patch.
        overlap: Between neighbouring patches, up to half of ``size``.
        neighbours: Each patch is replaced by a random one of its so many nearest.
        patches: The most to keep. Time grows in step with it.
        seed: Seeds their choice.
    """

    library: Tensor

    def __init__(
        self,
        clean: Tensor,
        *,
        size: int = 5,
        overlap: int = 2,
        neighbours: int = 1,
        patches: int = 10_000,
        seed: int = 0,
    ) -> None:
        super().__init__()
        require_images(clean, "Quilting")
        self.size = whole("size", size, 1, min(clean.shape[2:]))
        self.overlap = whole("overlap", overlap, 0, size // 2)
        windows = clean.detach().unfold(2, size, 1).unfold(3, size, 1).movedim(1, 3)
        chosen = sample_rows(math.prod(windows.shape[:3]), whole("patches", patches, 1), seed)
        places = torch.unravel_index(torch.from_numpy(chosen), windows.shape[:3])
        self.register_buffer("library", windows[places].float())
        self.neighbours = whole("neighbours", neighbours, 1, len(self.library))

    def transform(self, images: Tensor) -> Tensor:
        """Replace the patches, then join them into strips and the strips into an image."""
        _, channels, height, width = images.shape
        if channels != self.library.shape[1]:
            raise InputError(
                f"Quilting has patches of {self.library.shape[1]} channels, not of {channels}."
            )
        size, step = self.size, self.size - self.overlap
        right, below = (max(size - side, (size - side) % step) for side in (width, height))
        padded = functional.pad(images.detach(), (0, right, 0, below), mode="replicate")
        patches = padded.unfold(2, size, step).unfold(3, size, step).movedim(1, 3)
        strips = stitch(self._replaced(patches), self.overlap)
        return stitch(strips.mT, self.overlap).mT[..., :height, :width].contiguous()

    def _replaced(self, patches: Tensor) -> Tensor:
        library = self.library.to(patches).flatten(1)
        queries, lengths, chosen = (
            patches.reshape(-1, library.shape[1]),
            library.square().sum(1),
            [],
        )
        for rows in row_chunks(len(queries), len(library)):
            distances = lengths.addmm(queries[rows], library.T, alpha=-2)  # but for a constant
            chosen.append(distances.topk(self.neighbours, largest=False).indices)
        nearest = torch.cat(chosen)
        picks = torch.randint_like(nearest[:, :1], self.neighbours)
        return library[nearest.gather(1, picks)].view(patches.shape)
