"""A small grey picture of each image, made while it is decoded. The search for copies needs nothing else."""

import math

import numpy as np
from PIL import Image

# A sketch has at most the area of a square of this side.
SIDE = 72
_LONGEST = 8 * SIDE


def sketch(pixels: np.ndarray) -> bytes:
    """From height × width × 3 bytes, at any size."""
    image = Image.fromarray(pixels).convert("L")
    factor = min(1, SIDE / math.sqrt(image.width * image.height))
    width, height = (min(max(1, round(length * factor)), _LONGEST) for length in image.size)
    return width.to_bytes(2) + image.resize((width, height), Image.Resampling.BILINEAR, None, 3).tobytes()


def read_sketch(content: bytes) -> np.ndarray:
    """Height × width."""
    return np.frombuffer(content, np.uint8, offset=2).reshape(-1, int.from_bytes(content[:2]))
