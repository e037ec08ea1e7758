"""A device's memory: what is free, what was used, and running out."""

import gc
import sys
from collections.abc import Callable
from typing import Generic, TypeVar

import psutil
import torch
from torch import Tensor

Result = TypeVar("Result")

_OUT_OF_MEMORY = ("can't allocate memory", "out of memory", "bad_alloc", "STATUS_ALLOC_FAILED")


def is_out_of_memory(error: BaseException) -> bool:
    refused = isinstance(error, RuntimeError) and any(text in str(error) for text in _OUT_OF_MEMORY)
    return refused or isinstance(error, torch.OutOfMemoryError | MemoryError)


def release_cached_memory(device: torch.device, collect: bool = False) -> None:
    """`collect`, which is slow, also frees tensors that hang in cycles, as those of a failed step may."""
    if device.type == "cuda":
        if collect:
            gc.collect()
        torch.cuda.empty_cache()


def peak_memory_mb(device: torch.device) -> float:
    """What torch has reserved on an accelerator, a graph's memory included; the whole process on a CPU."""
    if device.type == "mps":  # keeps no peak, but holds on to what it has used
        return torch.mps.driver_allocated_memory() / 2**20
    if device.type != "cpu":
        return torch.get_device_module(device).max_memory_reserved(device) / 2**20
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 2**20
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


class InParts(Generic[Result]):
    """Calls a function on a batch, in halves and then quarters where a GPU has no room for it whole.

    For inference only, where an image's result does not depend on the others.
    """

    def __init__(self, function: Callable[[Tensor], Result]) -> None:
        self._function, self._most_values = function, sys.maxsize

    def __call__(self, images: Tensor) -> list[Result]:
        while True:
            count = min(len(images), max(1, self._most_values // images[0].numel()))
            try:
                return [self._function(part) for part in images.split(count)]
            except RuntimeError as error:
                if images.is_cpu or count == 1 or not is_out_of_memory(error):
                    raise
            self._most_values = -(-count // 2) * images[0].numel()
            release_cached_memory(images.device, collect=True)
