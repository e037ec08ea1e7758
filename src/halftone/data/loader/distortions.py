"""The augmentations that change each image by itself, after it has been cropped.

To add one, give it a setting in `config.recipe.Augment` and an object in DISTORTIONS. Training, resuming,
CUDA graphs and a probe's augmented features then all use it.
"""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from halftone.config.recipe import Augment
from halftone.data.loader import randaugment
from halftone.data.loader.sampling import generator

# RGB to luma and two chroma axes, in which a change of hue is a rotation.
_YIQ = torch.tensor([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]], device="cpu")

Tables = Sequence[np.ndarray | Tensor]


class Distortion(ABC):
    # Its random numbers' own stream, so that switching it on changes no other's. None derives one.
    stream: int | None = None
    # Whether `apply` takes the network's input (N × 3 × H × W) and not pixels (N × H × W × 3, 0 to 255).
    after_normalizing = False

    @abstractmethod
    def is_on(self, settings: Augment) -> bool: ...

    @abstractmethod
    def draw(self, settings: Augment, seed: int, epoch: int, count: int) -> Tables:
        """On the host: the random choices for `count` images, as tables with a row for each."""

    @abstractmethod
    def apply(self, images: Tensor, tables: Sequence[Tensor]) -> Tensor:
        """On the device, with the batch's rows of the tables. It must not branch on a tensor's values."""

    def random(self, seed: int, epoch: int) -> np.random.Generator:
        return generator(seed, self.stream or zlib.crc32(type(self).__name__.encode()), epoch)


class VerticalFlip(Distortion):
    stream = 7

    def is_on(self, settings: Augment) -> bool:
        return settings.flip_vertical

    def draw(self, settings: Augment, seed: int, epoch: int, count: int) -> Tables:
        return [self.random(seed, epoch).random(count) < 0.5]

    def apply(self, images: Tensor, tables: Sequence[Tensor]) -> Tensor:
        return torch.where(tables[0][:, None, None, None], images.flip(1), images)


class Warp(Distortion):
    """A rotation and RandAugment's geometric operations together, so that pixels are resampled once."""

    stream = 8

    def is_on(self, settings: Augment) -> bool:
        return bool(settings.rotate or settings.randaugment)

    def draw(self, settings: Augment, seed: int, epoch: int, count: int) -> Tables:
        strengths = randaugment.strengths(settings.randaugment, seed, epoch, count)
        degrees = self.random(seed, epoch).uniform(-1, 1, count) * settings.rotate
        return [randaugment.warps(strengths[:, : len(randaugment.GEOMETRIC)], degrees)]

    def apply(self, images: Tensor, tables: Sequence[Tensor]) -> Tensor:
        return randaugment.warped(images, *tables)


class Tones(Distortion):
    """RandAugment's other operations."""

    def is_on(self, settings: Augment) -> bool:
        return bool(settings.randaugment)

    def draw(self, settings: Augment, seed: int, epoch: int, count: int) -> Tables:
        strengths = randaugment.strengths(settings.randaugment, seed, epoch, count)
        return [strengths[:, len(randaugment.GEOMETRIC) : -1].copy()]

    def apply(self, images: Tensor, tables: Sequence[Tensor]) -> Tensor:
        return randaugment.change_tones(images, *tables)


class ColourJitter(Distortion):
    """Brightness, contrast, saturation and hue in one product: pixels × a matrix + the image's mean grey."""

    stream = 4

    def is_on(self, settings: Augment) -> bool:
        return bool(settings.brightness or settings.contrast or settings.saturation or settings.hue)

    def amounts(self, settings: Augment, seed: int, epoch: int, count: int) -> np.ndarray:
        """Factors for brightness, contrast and saturation, and a turn of the hue."""
        strengths = np.array([settings.brightness, settings.contrast, settings.saturation, settings.hue])
        draws = self.random(seed, epoch).uniform(-1, 1, (count, 4))
        return (draws * strengths + [1, 1, 1, 0]).astype(np.float32)

    def draw(self, settings: Augment, seed: int, epoch: int, count: int) -> Tables:
        amounts = torch.from_numpy(self.amounts(settings, seed, epoch, count))
        brightness, contrast, saturation, hue = amounts.unbind(1)
        cosine, sine = saturation * (2 * math.pi * hue).cos(), saturation * (2 * math.pi * hue).sin()
        turn = torch.zeros(count, 3, 3)
        turn[:, 0, 0] = 1
        turn[:, 1, 1], turn[:, 2, 2], turn[:, 1, 2], turn[:, 2, 1] = cosine, cosine, -sine, sine
        matrices = (_YIQ.inverse() @ turn @ _YIQ).transpose(1, 2) * (brightness * contrast)[:, None, None]
        return [matrices, (brightness * (1 - contrast))[:, None] * _YIQ[0]]

    def apply(self, images: Tensor, tables: Sequence[Tensor]) -> Tensor:
        matrices, grey_weights = tables
        flat = images.float().flatten(1, 2)
        grey = (flat.mean(1) * grey_weights).sum(1)
        if torch.compiler.is_compiling():  # written as a sum, the product fuses with its neighbours
            changed = (flat[..., None] * matrices[:, None]).sum(2) + grey[:, None, None]
            return changed.clamp(0, 255).view(images.shape)
        return torch.baddbmm(grey[:, None, None], flat, matrices).clamp_(0, 255).reshape(images.shape)


class Erase(Distortion):
    """Sets a box of torchvision's sizes to the mean colour."""

    stream = 10
    after_normalizing = True

    def is_on(self, settings: Augment) -> bool:
        return bool(settings.erase)

    def draw(self, settings: Augment, seed: int, epoch: int, count: int) -> Tables:
        """(left, top, right, bottom) in fractions of the side. The box is empty where nothing is erased."""
        random = self.random(seed, epoch)
        area, stretch = random.uniform(0.02, 0.33, count), 3.0 ** random.uniform(-1, 1, count)
        sides = np.sqrt(np.stack([area * stretch, area / stretch], axis=1))
        sides *= random.random((count, 1)) < settings.erase
        corners = random.random((count, 2)) * (1 - sides)
        return [np.concatenate([corners, corners + sides], axis=1).astype(np.float32)]

    def apply(self, images: Tensor, tables: Sequence[Tensor]) -> Tensor:
        (boxes,) = tables
        centres = (torch.arange(images.shape[2], device=images.device) + 0.5) / images.shape[2]
        columns, rows = ((centres >= boxes[:, :2, None]) & (centres < boxes[:, 2:, None])).unbind(1)
        return images * ~(rows[:, :, None] & columns[:, None])[:, None]


# In the order in which they are applied.
DISTORTIONS = (VerticalFlip(), Warp(), Tones(), ColourJitter(), Erase())


def draw(settings: Augment, seed: int, epoch: int, count: int) -> dict[str, Tensor]:
    """The tables of all that are switched on, named by the distortion's place and their own."""
    return {
        f"{place}/{number}": torch.as_tensor(table)
        for place, distortion in enumerate(DISTORTIONS)
        if distortion.is_on(settings)
        for number, table in enumerate(distortion.draw(settings, seed, epoch, count))
    }


def distorted(pixels: Tensor, drawn: dict[str, Tensor], normalize: Callable[[Tensor], Tensor]) -> Tensor:
    """From pixels to the network's input, by the batch's rows of what `draw` gave."""
    return _applied(normalize(_applied(pixels, drawn, False)), drawn, True)


def _applied(images: Tensor, drawn: dict[str, Tensor], normalized: bool) -> Tensor:
    for place, distortion in enumerate(DISTORTIONS):
        tables = [table for name, table in drawn.items() if name.startswith(f"{place}/")]
        if tables and distortion.after_normalizing == normalized:
            images = distortion.apply(images, tables)
    return images
