"""Arrays as text, for JSON files that Git keeps: base64 of zlib."""

import base64
import zlib

import numpy as np
from numpy.typing import DTypeLike


def packed(values: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(values.tobytes(), 9)).decode()


def unpacked(text: str, dtype: DTypeLike = np.uint8) -> np.ndarray:
    try:
        return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype)
    except zlib.error:
        raise ValueError("cannot be decompressed") from None


def narrowest(count: int) -> np.dtype:
    """The smallest unsigned type for numbers below `count`."""
    return np.min_scalar_type(max(count - 1, 0)).newbyteorder("<")
