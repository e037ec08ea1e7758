"""Batches for validation and testing. Every image comes exactly once, over all workers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from halftone.formats.framing import crop_shape
from halftone.formats.model_card import Preprocessing
from halftone.formats.packed import PackedSplit
from halftone.loading.augment import Normalizer
from halftone.loading.crops import stored_view
from halftone.loading.prefetch import Request, prefetched
from halftone.runtime.device import upload

Group = tuple[list[int], tuple[int, int]]


def by_mean_aspect(aspects: np.ndarray, view: Preprocessing, batch_size: int) -> list[Group]:
    """Rectangular validation: neighbours in aspect ratio share the crop of their mean."""
    order = np.argsort(aspects.round(5), kind="stable") if view.rectangular else np.arange(len(aspects))
    batches = (order[start : start + batch_size] for start in range(0, len(order), batch_size))
    return [(rows.tolist(), crop_shape(view, float(aspects[rows].mean()))) for rows in batches]


def by_own_aspect(aspects: np.ndarray, view: Preprocessing, batch_size: int) -> list[Group]:
    """Testing and prediction: a picture's answer does not depend on its company."""
    rows_by_shape = defaultdict(list)
    for row, aspect in enumerate(aspects.tolist()):
        rows_by_shape[crop_shape(view, aspect)].append(row)
    return [
        (rows[start : start + batch_size], shape)
        for shape, rows in rows_by_shape.items()
        for start in range(0, len(rows), batch_size)
    ]


def aspects_of(split: PackedSplit) -> np.ndarray:
    return split.index["width"] / split.index["height"]


class EvalLoader:
    """Yields (rows, images). Kept on the device between passes if it fits in `resident_mb`."""

    def __init__(
        self,
        split: PackedSplit,
        view: Preprocessing,
        groups: list[Group],
        device: torch.device,
        resident_mb: int = 0,
    ) -> None:
        self._device, self._normalize = device, Normalizer(view, device)
        self._requests = [
            Request(rows, shape, partial(stored_view, split, view=view, shape=shape))
            for rows, shape in groups
        ]
        size = sum(3 * len(rows) * height * width for rows, (height, width) in groups)
        self._resident = list(self._streamed()) if size <= resident_mb * 2**20 else None

    def __iter__(self) -> Iterator[tuple[list[int], Tensor]]:
        batches: Iterable[Tensor] = self._resident or self._streamed()
        for request, pixels in zip(self._requests, batches, strict=True):
            yield list(request.items), self._normalize(pixels)

    def _streamed(self) -> Iterator[Tensor]:
        return (upload(batch, self._device) for batch in prefetched(self._requests, self._device))
