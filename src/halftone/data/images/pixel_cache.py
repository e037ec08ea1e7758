"""Decoded pixels by content id, on this machine only. DVC and its remote keep the compressed images."""

import io
from contextlib import suppress
from pathlib import Path

import numpy as np

from halftone.core.files import scratch_dir, write_cache_file
from halftone.data.images.deep import ValueRange


class PixelCache:
    def __init__(self, value_range: ValueRange | None = None) -> None:
        """A deep image keeps its id when the data's range changes, but not its pixels."""
        scaled = "from {!r} to {!r}".format(*map(float, value_range)) if value_range else ""
        self._folder = str(scratch_dir() / "pixels" / scaled)

    def get(self, content_id: str, height: int, width: int) -> np.ndarray | None:
        with suppress(OSError), io.FileIO(self._path(content_id, height, width)) as file:
            if len(content := file.readall()) == height * width * 3:
                return np.frombuffer(content, np.uint8).reshape(height, width, 3)
        return None

    def put(self, content_id: str, pixels: np.ndarray) -> None:
        write_cache_file(Path(self._path(content_id, *pixels.shape[:2])), pixels.tobytes())

    def _path(self, content_id: str, height: int, width: int) -> str:
        return f"{self._folder}/{content_id[:2]}/{content_id}-{height}x{width}"
