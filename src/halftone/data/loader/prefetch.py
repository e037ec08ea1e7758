"""Builds uint8 batches in loader processes, a few ahead of the step that needs them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from halftone.core.machine import usable_cores
from halftone.core.pool import Pool
from halftone.data.images.framing import Preprocessing
from halftone.data.loader import crops
from halftone.data.packed import PackedSplit

BATCHES_AHEAD = 2
MOST_PROCESSES = 32
# A split with fewer bytes of pixels is decoded sooner than processes start.
BYTES_WORTH_PROCESSES = 32 * 2**20
# Smaller tasks spend their time on the way, and larger ones are shared out unevenly.
TASK_BYTES = (2**20, 4 * 2**20)


@dataclass(frozen=True)
class Request:
    rows: np.ndarray
    # From (split, row, *window) to pixels. It must be picklable.
    cut: Callable[..., np.ndarray]
    # Each result's (height, width). None is each picture's stored size, and the batch is then flat.
    shape: tuple[int, int] | None
    windows: np.ndarray | None = None

    @classmethod
    def for_views(cls, rows: Iterable[int], view: Preprocessing, shape: tuple[int, int]) -> "Request":
        return cls(np.fromiter(rows, np.int64), partial(crops.stored_view, view=view, shape=shape), shape)


def stored_bytes(split: PackedSplit) -> np.ndarray:
    """Each picture's size, once it is decoded."""
    return 3 * split.index["height"].astype(np.int64) * split.index["width"]


class Prefetcher:
    """One serves all the splits of a run. Which process cuts an image has no bearing on its pixels."""

    def __init__(self, processes: int | Literal["auto"] = "auto") -> None:
        self._spares_small_splits = processes == "auto"
        if processes == "auto":
            workers_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            processes = max(1, min(usable_cores() // workers_here, MOST_PROCESSES))
        self._processes, self._thread = Pool(processes), Pool(0)

    def close(self) -> None:
        self._processes.close()
        self._thread.close()

    def batches(
        self, split: PackedSplit, requests: Iterable[Request], device: torch.device
    ) -> Iterator[Tensor]:
        """On the host, ready for `upload` to `device`."""
        sizes = stored_bytes(split)
        is_small = self._spares_small_splits and sizes.sum() < BYTES_WORTH_PROCESSES
        pool = self._thread if is_small else self._processes
        pending: deque[tuple[Tensor, list[Future[None]]]] = deque()

        def oldest() -> Tensor:
            for task in pending[0][1]:
                task.result()
            return pending.popleft()[0]

        try:
            for request in requests:
                pending.append(_submit(pool, split, request, sizes[request.rows], device))
                # Small batches have few tasks, so more of them must wait to keep every process busy.
                while (
                    len(pending) > BATCHES_AHEAD and sum(len(tasks) for _, tasks in pending) > 3 * pool.size
                ):
                    yield oldest()
            while pending:
                yield oldest()
        finally:
            for task in (task for _, tasks in pending for task in tasks):
                task.cancel()


def _submit(
    pool: Pool, split: PackedSplit, request: Request, stored: np.ndarray, device: torch.device
) -> tuple[Tensor, list[Future[None]]]:
    count = len(request.rows)
    sizes = np.full(count, 3 * request.shape[0] * request.shape[1]) if request.shape else stored
    ends = [0, *np.cumsum(sizes).tolist()]
    batch = torch.empty(ends[-1], dtype=torch.uint8, pin_memory=device.type == "cuda")
    # Decoding costs by the stored size, and sending by the result's.
    work = int(np.maximum(sizes, stored).sum())
    parts = min(count, max(1, round(work / np.clip(work / pool.size, *TASK_BYTES))))
    tasks = []
    for part in range(parts):
        span = slice(count * part // parts, count * (part + 1) // parts)
        windows = None if request.windows is None else request.windows[span]
        place = batch.numpy()[ends[span.start] : ends[span.stop]]
        tasks.append(pool.fill(place, crops.cut_all, split.part(request.rows[span]), request.cut, windows))
    return batch.view(count, *request.shape, 3) if request.shape else batch, tasks
