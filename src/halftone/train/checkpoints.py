"""Checkpoints: one safetensors file each, written atomically and checked on reading."""

import logging
import zlib
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from halftone.core.errors import HalftoneError
from halftone.core.files import atomic_path

log = logging.getLogger("halftone")

FORMAT_VERSION = "1"
CHECKPOINTS_KEPT = 2
PATTERN = "step-*.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]
    progress: str  # JSON


def _checksum(checkpoint: Checkpoint) -> str:
    total = zlib.crc32(checkpoint.progress.encode())
    for name, tensor in sorted(checkpoint.tensors.items()):
        total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy(), zlib.crc32(name.encode(), total))  # type: ignore[arg-type]
    return str(total)


class Checkpoints:
    """A run's checkpoint folder, which one worker of each machine touches. Machines may share it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def save(self, step: int, checkpoint: Checkpoint) -> None:
        path = self.folder / PATTERN.replace("*", f"{step:09d}")
        host = Checkpoint(
            {name: t.cpu().contiguous() for name, t in checkpoint.tensors.items()}, checkpoint.progress
        )
        metadata = {"format_version": FORMAT_VERSION, "progress": host.progress, "crc32": _checksum(host)}
        try:
            with atomic_path(path) as partial:
                save_file(host.tensors, partial, metadata)
        except (OSError, SafetensorError) as error:
            raise HalftoneError(
                f"could not write a checkpoint to {self.folder} ({error}). Free some space and run the same "
                "command again: it continues from the last checkpoint"
            ) from None
        for old in self.files()[CHECKPOINTS_KEPT:]:
            old.unlink(missing_ok=True)

    def saved(self, step: int, metrics: dict[str, float | None]) -> None:
        """Called on every worker once the checkpoint is written."""

    def newest(self) -> Checkpoint | None:
        # Left by a process that was killed while writing.
        for partial in self.folder.glob(".*"):
            partial.unlink(missing_ok=True)
        for path in self.files():
            if checkpoint := _read(path):
                return checkpoint
            log.warning(
                "warning: checkpoint %s is damaged; falling back to the one before, if any.", path.name
            )
            path.unlink(missing_ok=True)
        return None

    def files(self) -> list[Path]:
        """Newest first."""
        return sorted(self.folder.glob(PATTERN), reverse=True)


def _read(path: Path) -> Checkpoint | None:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            checkpoint = Checkpoint(load_file(path), metadata["progress"])
            return checkpoint if _checksum(checkpoint) == metadata["crc32"] else None
    except (SafetensorError, KeyError, ValueError):
        return None
