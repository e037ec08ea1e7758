"""Photos of any sizes, kept on a GPU and cropped there.

The crops have Pillow's fixed-point arithmetic, so they are the same bytes as those of `crops.resized_crop`.
Whether photos fit on the GPU therefore changes no result.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from halftone.core.device.select import upload
from halftone.data.loader.geometry import FittedPhase
from halftone.data.loader.prefetch import stored_bytes
from halftone.data.loader.sampling import WIDEST_CROP
from halftone.data.packed import PackedSplit

WEIGHT_BITS = 22
# How many source pixels to either side a filter reaches, where it does not shrink.
_SUPPORT = {"bilinear": 1, "bicubic": 2}


@dataclass(frozen=True)
class _Filter:
    """By a crop's length and a place in the result: the first pixel that counts, and the weights from it."""

    firsts: Tensor
    weights: Tensor
    # No crop is larger.
    height: int
    width: int


class ResidentPhotos:
    def __init__(
        self,
        split: PackedSplit,
        phases: Sequence[FittedPhase],
        chunks: Iterable[Tensor],
        device: torch.device,
    ) -> None:
        """`chunks` are the split's stored pixels, end to end."""
        sizes = stored_bytes(split)
        places = np.stack([np.cumsum(sizes) - sizes, 3 * split.index["width"].astype(np.int64)], axis=1)
        # Each photo's first byte, and the bytes in one of its rows.
        self._places = upload(torch.from_numpy(places), device)
        self._filters = [_filter(split, phase, device) for phase in phases]
        # Every crop is read at the largest one's width, which may reach past the last photo.
        spare = 3 * max(resize.width for resize in self._filters)
        self._pixels, filled = torch.zeros(int(sizes.sum()) + spare, dtype=torch.uint8, device=device), 0
        for chunk in chunks:
            upload(chunk, device, into=self._pixels[filled : filled + len(chunk)])
            filled += len(chunk)

    @staticmethod
    def bytes_needed(split: PackedSplit, phases: Sequence[FittedPhase], batch_sizes: Sequence[int]) -> int:
        """For the photos, and for cropping one micro-batch of each phase's size."""
        cropping = []
        for phase, count in zip(phases, batch_sizes, strict=True):
            height, width = _largest_crop(split, phase)
            # The windows as bytes; the first pass as sums of 4 bytes, their terms and the result.
            cropping.append(3 * count * height * (width + 10 * phase.view.crop))
        return int(stored_bytes(split).sum()) + max(cropping)

    def crops(self, phase: int, rows: Tensor, windows: Tensor) -> Tensor:
        """`windows` are (left, top, width, height, flip)."""
        resize, (left, top, width, height, flip) = self._filters[phase], windows.long().unbind(1)
        first_byte, stride = self._places.index_select(0, rows).unbind(1)
        lines = torch.minimum(torch.arange(resize.height, device=rows.device), height[:, None] - 1)
        starts = (first_byte + 3 * left)[:, None] + (top[:, None] + lines) * stride[:, None]
        pixels = self._pixels.unfold(0, 3 * resize.width, 1)[starts].unflatten(2, (resize.width, 3))

        columns = torch.arange(resize.firsts.shape[1], device=rows.device)
        columns = torch.where(flip[:, None] > 0, columns.flip(0), columns)
        across = resize.firsts[width[:, None], columns], resize.weights[width[:, None], columns]
        return _resampled(_resampled(pixels, 2, *across), 1, resize.firsts[height], resize.weights[height])


def _resampled(pixels: Tensor, axis: int, firsts: Tensor, weights: Tensor) -> Tensor:
    shape, line = list(pixels.shape), [len(pixels), 1, 1, 1]
    shape[axis] = line[axis] = firsts.shape[1]
    total = torch.full(shape, 1 << (WEIGHT_BITS - 1), dtype=torch.int32, device=pixels.device)
    for tap, weight in enumerate(weights.unbind(2)):
        places = (firsts + tap).clamp(max=pixels.shape[axis] - 1)
        total.addcmul_(pixels.gather(axis, places.view(line).expand(shape)), weight.reshape(line))
    return total.bitwise_right_shift_(WEIGHT_BITS).clamp_(0, 255).to(torch.uint8)


def _largest_crop(split: PackedSplit, phase: FittedPhase) -> tuple[int, int]:
    heights, widths = split.index["height"], split.index["width"]
    if not phase.whole:
        longest = np.ceil(np.minimum(heights, widths) * WIDEST_CROP) + 1
        heights, widths = np.minimum(heights, longest), np.minimum(widths, longest)
    return int(heights.max()), int(widths.max())


def _filter(split: PackedSplit, phase: FittedPhase, device: torch.device) -> _Filter:
    height, width = _largest_crop(split, phase)
    size, kind = phase.view.crop, phase.view.interpolation
    lengths = np.arange(max(height, width) + 1).clip(1)[:, None]
    centres, widening = (np.arange(size) + 0.5) * (lengths / size), np.maximum(lengths / size, 1)
    reach = _SUPPORT[kind] * widening
    firsts = (centres - reach + 0.5).astype(np.int64).clip(0)
    ends = np.minimum((centres + reach + 0.5).astype(np.int64), lengths)
    sources = firsts[..., None] + np.arange((ends - firsts).max())
    gaps = np.abs((sources - centres[..., None] + 0.5) * (1 / widening[..., None]))
    weights = np.where((sources < ends[..., None]) & (gaps < _SUPPORT[kind]), _kernel(kind, gaps), 0)
    # Summed in order, as Pillow does, so that every weight rounds the same way.
    weights = weights / weights.cumsum(2)[..., -1:] * (1 << WEIGHT_BITS)
    fixed = (weights + np.copysign(0.5, weights)).astype(np.int32)
    places, factors = (upload(torch.from_numpy(table), device) for table in (firsts, fixed))
    return _Filter(places, factors, height, width)


def _kernel(kind: str, gaps: np.ndarray) -> np.ndarray:
    if kind == "bilinear":
        return 1 - gaps
    return np.where(
        gaps < 1, (1.5 * gaps - 2.5) * gaps * gaps + 1, (((gaps - 5) * gaps + 8) * gaps - 4) * -0.5
    )
