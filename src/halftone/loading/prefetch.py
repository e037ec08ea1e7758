"""Builds uint8 batches in threads, a few ahead of the step that needs them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from halftone.core.machine import usable_cores

BATCHES_AHEAD = 2
MOST_THREADS = 16


@dataclass(frozen=True)
class Request:
    items: Sequence[int]
    shape: tuple[int, int]
    read: Callable[[int], np.ndarray]


def prefetched(requests: Iterable[Request], device: torch.device) -> Iterator[Tensor]:
    """Batches on the host, ready for `upload` to `device`.

    Pillow and file reads release the GIL, so threads scale without copying between processes.
    """
    threads = min(usable_cores(), MOST_THREADS)
    pool = ThreadPoolExecutor(threads)
    pending: deque[tuple[Tensor, list[Future[None]]]] = deque()

    def oldest() -> Tensor:
        batch, parts = pending.popleft()
        for part in parts:
            part.result()
        return batch

    try:
        for request in requests:
            shape = (len(request.items), *request.shape, 3)
            batch = torch.empty(shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
            parts = [pool.submit(_fill, batch.numpy(), request, first, threads) for first in range(threads)]
            pending.append((batch, parts))
            if len(pending) > BATCHES_AHEAD:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)


def _fill(batch: np.ndarray, request: Request, first: int, stride: int) -> None:
    for slot in range(first, len(batch), stride):
        batch[slot] = request.read(request.items[slot])
