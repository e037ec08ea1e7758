"""Altered copies of photos, as they turn up in collected data."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageOps


def _recompressed(image, quality=25):
    content = io.BytesIO()
    image.save(content, "JPEG", quality=quality)
    return Image.open(content)


def _cropped(image, left, top, right, bottom):
    width, height = image.size
    return image.crop((left * width, top * height, right * width, bottom * height))


ALTERATIONS = {
    "halved": lambda image: image.reduce(2),
    "recompressed": _recompressed,
    "cropped": lambda image: _cropped(image, 0.1, 0.1, 0.9, 0.9),
    "cropped-at-a-corner": lambda image: _cropped(image, 0, 0.15, 0.85, 1),
    "squeezed": lambda image: image.resize((224, 224)),
    "mirrored": ImageOps.mirror,
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "all-at-once": lambda image: _recompressed(
        ImageOps.mirror(_cropped(image, 0.05, 0.05, 0.95, 0.95)).resize(
            [side * 3 // 4 for side in image.size]
        ),
        60,
    ),
}


def plant_copies(files, count):
    """Writes each beside its original, and returns the originals by copy."""
    planted, kinds = {}, list(ALTERATIONS)
    for number, file in enumerate(files[:: len(files) // count][:count]):
        kind = kinds[number % len(kinds)]
        copy = file.with_name(f"{kind}-{number}.jpg")
        ALTERATIONS[kind](Image.open(file).convert("RGB")).save(copy, quality=90)
        planted[copy] = file
    return planted


def textured(seed, size=(160, 120)):
    """A made-up photo with detail at several scales, which differs for every seed."""
    random = np.random.default_rng(seed)
    layers = [
        Image.fromarray(random.integers(0, 256, (cells, cells, 3), np.uint8)).resize(size, Image.BICUBIC)
        for cells in (4, 10, 28)
    ]
    return Image.fromarray(np.mean(layers, 0).astype(np.uint8))


def frames(image, count):
    """A pan across it, which ends 30 % of its width from where it began."""
    return [_cropped(image, left, 0.1, left + 0.7, 0.9) for left in np.linspace(0, 0.3, count)]


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=90)
