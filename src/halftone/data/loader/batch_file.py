"""Decoded batches in a nameless scratch file, which even a kill does not leave behind."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Self

import torch
from torch import Tensor

from halftone.core.files import scratch_dir

# Of the free disk. Checkpoints need the rest, and so may the files of other workers.
MOST_OF_THE_DISK = 0.25


class BatchFile:
    def __init__(self, batches: Iterable[Tensor]) -> None:
        # Not the system's temporary folder, which is often small or in memory.
        self._file = tempfile.TemporaryFile(dir=scratch_dir())  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._shapes = []
        for batch in batches:
            self._file.write(batch.numpy().data)
            self._shapes.append(batch.shape)

    @classmethod
    def if_there_is_room(cls, batches: Iterable[Tensor], size: int) -> Self | None:
        scratch_dir().mkdir(parents=True, exist_ok=True)
        return cls(batches) if size <= MOST_OF_THE_DISK * shutil.disk_usage(scratch_dir()).free else None

    def batches(self, device: torch.device) -> Iterator[Tensor]:
        """On the host, ready for `upload` to `device`."""
        self._file.seek(0)
        for shape in self._shapes:
            batch = torch.empty(shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
            self._file.readinto(batch.numpy().data)
            yield batch
