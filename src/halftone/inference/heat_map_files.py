"""Heat maps as pictures. Nothing here imports torch."""

import io
import math
from pathlib import Path

import numpy as np
from PIL import Image

from halftone.core.files import write_bytes
from halftone.data.images.framing import Preprocessing, centre_box, crop_shape

LEAST_SHOWN_SIDE = 128


def overlay(image: Image.Image, view: Preprocessing, heat: np.ndarray) -> Image.Image:
    """`heat` runs from 0 to 1, and is stretched over the crop that the model saw. The rest is dim."""
    shape = crop_shape(view, image.width / image.height)
    zoom = math.ceil(LEAST_SHOWN_SIDE / max(image.size))
    shown = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    left, top, right, bottom = (round(edge * zoom) for edge in centre_box(image, view, shape))
    whole = Image.new("F", shown.size)
    size = max(1, right - left), max(1, bottom - top)
    whole.paste(Image.fromarray(heat.astype(np.float32)).resize(size, Image.Resampling.BILINEAR), (left, top))
    share, grey = np.asarray(whole)[..., None], np.asarray(shown.convert("L"))[..., None]
    warm = np.concatenate([np.full_like(share, 255), 230 * share**2, np.zeros_like(share)], 2)
    return Image.fromarray(((1 - 0.6 * share) * 0.7 * grey + 0.6 * share * warm).astype(np.uint8))


def save_picture(picture: Image.Image, path: Path, kind: str) -> None:
    picture.save(encoded := io.BytesIO(), kind)
    write_bytes(path, encoded.getvalue())
