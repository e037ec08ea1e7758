"""From pixels to a network's input."""

import torch
from torch import Tensor
from torch.nn import functional

from halftone.core.device.select import memory_format, upload
from halftone.data.images.framing import Preprocessing


class Normalizer:
    """Takes N × H × W × 3 on the scale of 0 to 255, and gives N × 3 × H × W at the input size."""

    def __init__(self, view: Preprocessing, device: torch.device) -> None:
        std = torch.tensor(view.std)
        self._gain = upload(1 / (255 * std), device)
        self._offset = upload(-torch.tensor(view.mean) / std, device)
        self._memory_format = memory_format(device)
        self._crop, self._input_size = view.crop, view.input_size

    def __call__(self, pixels: Tensor) -> Tensor:
        # Whole rows vectorise; three channels at a time do not.
        width = pixels.shape[2]
        rows = pixels.flatten(2).to(torch.float32, copy=True)
        rows = rows.mul_(self._gain.repeat(width)).add_(self._offset.repeat(width))
        images = rows.unflatten(2, (width, 3)).permute(0, 3, 1, 2)
        if self._input_size != self._crop:
            size = [side * self._input_size // self._crop for side in images.shape[2:]]
            images = functional.interpolate(images, size, mode="bilinear")
        return images.contiguous(memory_format=self._memory_format)
