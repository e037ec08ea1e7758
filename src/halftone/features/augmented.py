"""A probe's augmented copies of its training images. Apart, so that no other table depends on this code."""

import numpy as np
import torch
from torch import Tensor

from halftone.core.device.select import upload
from halftone.data.loader import distortions
from halftone.data.loader.normalize import Normalizer
from halftone.features.views import Copy


def augmented(pixels: Tensor, keys: np.ndarray, copy: Copy, normalize: Normalizer) -> Tensor:
    """Each image's key is its seed, so its features do not depend on the rest of the batch."""
    each = [distortions.draw(copy.augment, key, copy.number, 1) for key in keys.tolist()]
    drawn = {name: upload(torch.cat([one[name] for one in each]), pixels.device) for name in each[0]}
    return distortions.distorted(pixels.flip(copy.flipped_axes), drawn, normalize)
