"""Synthetic JPEGs that cost about as much to decode as ImageNet's, of which a kit could carry few."""

import io
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

# ImageNet's commonest sizes.
SIZES = ((500, 375), (500, 333), (375, 500), (500, 375))
CLASSES = 10
_TEXTURE_SIDE = 1024


@cache
def _texture() -> np.ndarray:
    """Fine detail whose amplitude falls as one over the frequency, as in photographs."""
    frequency = np.hypot(np.fft.fftfreq(_TEXTURE_SIDE)[:, None], np.fft.rfftfreq(_TEXTURE_SIDE))
    noise = np.fft.rfft2(np.random.default_rng(0).standard_normal((_TEXTURE_SIDE, _TEXTURE_SIDE)))
    detail = np.fft.irfft2(noise * (frequency > 1 / 32) / frequency.clip(1e-9))
    return (20 * detail / detail.std()).astype(np.int16)


def photo(number: int) -> bytes:
    """Coloured shapes of its own, under a part of the texture."""
    random, (width, height) = np.random.default_rng(number), SIZES[number % len(SIZES)]
    shapes = Image.fromarray(random.integers(30, 226, (12, 16, 3), np.uint8))
    top, left = random.integers(_TEXTURE_SIDE - max(width, height), size=2)
    detail = _texture()[top : top + height, left : left + width, None]
    pixels = np.asarray(shapes.resize((width, height), Image.Resampling.BILINEAR)) + detail
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(content := io.BytesIO(), "JPEG", quality=92)
    return content.getvalue()


def write_photos(folder: Path, count: int) -> Path:
    """`count` for training and one of each class for test, in class folders. They are kept for later jobs."""
    if not folder.is_dir():
        unfinished = folder.with_name(f"{folder.name}.partial")
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            list(pool.map(partial(_write, unfinished), range(count + CLASSES), chunksize=128))
        unfinished.rename(folder)
    return folder


def _write(folder: Path, number: int) -> None:
    path = folder / ("test" if number < CLASSES else "train") / f"class-{number % CLASSES}" / f"{number}.jpg"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(photo(number))
