"""Batches for validation and testing. Every image comes exactly once, over all workers."""

import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from halftone.core.device.select import upload
from halftone.core.files import scratch_dir
from halftone.data.images.framing import Preprocessing, crop_shape
from halftone.data.loader.normalize import Normalizer
from halftone.data.loader.prefetch import Prefetcher, Request
from halftone.data.packed import PackedSplit

# Of the free disk. Checkpoints need the rest, and so may the files of other workers.
MOST_OF_THE_DISK = 0.25

# A batch's rows, and the (height, width) of its crops.
Group = tuple[list[int], tuple[int, int]]


def by_mean_aspect(aspects: np.ndarray, view: Preprocessing, batch_size: int) -> list[Group]:
    """Rectangular validation: neighbours in aspect ratio share the crop of their mean."""
    order = np.argsort(aspects.round(5), kind="stable") if view.rectangular else np.arange(len(aspects))
    batches = (order[start : start + batch_size] for start in range(0, len(order), batch_size))
    return [(rows.tolist(), crop_shape(view, float(aspects[rows].mean()))) for rows in batches]


def by_own_aspect(aspects: np.ndarray, view: Preprocessing, batch_size: int) -> list[Group]:
    """Testing and prediction: each image gets its own shape, whatever else is in its batch."""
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
    """Yields (rows, images).

    Views stay on the device between passes if they fit in `resident_mb`. Otherwise a loader that `repeats`
    keeps them in a scratch file, so that each is still decoded only once.
    """

    def __init__(
        self,
        split: PackedSplit,
        view: Preprocessing,
        groups: list[Group],
        device: torch.device,
        resident_mb: int = 0,
        prefetcher: Prefetcher | None = None,
        repeats: bool = False,
    ) -> None:
        self._device, self._normalize, self._groups = device, Normalizer(view, device), groups
        requests = [Request.for_views(rows, view, shape) for rows, shape in groups]
        self._decode = partial((prefetcher or Prefetcher()).batches, split, requests, device)
        size = sum(3 * len(rows) * height * width for rows, (height, width) in groups)
        self._resident: list[Tensor] | None = None
        self._file: BatchFile | None = None
        if size <= resident_mb * 2**20:
            self._resident = [upload(batch, device) for batch in self._decode()]
        elif repeats:
            scratch_dir().mkdir(parents=True, exist_ok=True)
            if size <= MOST_OF_THE_DISK * shutil.disk_usage(scratch_dir()).free:
                self._file = BatchFile(self._decode())

    def __iter__(self) -> Iterator[tuple[list[int], Tensor]]:
        for rows, pixels in self.pixels():
            yield rows, self._normalize(pixels)

    def pixels(self) -> Iterator[tuple[list[int], Tensor]]:
        """On the device, and not yet normalised."""
        batches: Iterable[Tensor] | None = self._resident
        if batches is None:
            on_host = self._file.batches(self._device) if self._file else self._decode()
            batches = (upload(batch, self._device) for batch in on_host)
        return zip((rows for rows, _ in self._groups), batches, strict=True)


class BatchFile:
    """Decoded batches in a nameless scratch file, which even a kill does not leave behind."""

    def __init__(self, batches: Iterable[Tensor]) -> None:
        # Not the system's temporary folder, which is often small or in memory.
        self._file = tempfile.TemporaryFile(dir=scratch_dir())  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._shapes = []
        for batch in batches:
            self._file.write(batch.numpy().data)
            self._shapes.append(batch.shape)

    def batches(self, device: torch.device) -> Iterator[Tensor]:
        """On the host, ready for `upload` to `device`."""
        self._file.seek(0)
        for shape in self._shapes:
            batch = torch.empty(shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
            self._file.readinto(batch.numpy().data)
            yield batch
