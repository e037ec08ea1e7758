"""RandAugment (Cubuk et al., 2020) for whole batches, with torchvision's operations and strengths.

Every image passes through every operation, and the two that were drawn for it differ from the identity.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from halftone.data.loader.sampling import Stream, generator

GEOMETRIC = ("shear_x", "shear_y", "translate_x", "translate_y", "rotate")
TONAL = ("brightness", "colour", "contrast", "sharpness", "posterize", "solarize", "autocontrast", "equalize")
OPERATIONS = (*GEOMETRIC, *TONAL, "identity")
OPERATIONS_AN_IMAGE = 2
HIGHEST_MAGNITUDE = 30


def strengths(magnitude: float, seed: int, epoch: int, count: int) -> np.ndarray:
    """Images × OPERATIONS, from -1 to 1, and 0 for those that were not drawn."""
    random, table = generator(seed, Stream.RANDAUGMENT, epoch), np.zeros((count, len(OPERATIONS)), np.float32)
    for _ in range(OPERATIONS_AN_IMAGE):
        signed = random.choice([-1, 1], count) * magnitude / HIGHEST_MAGNITUDE
        table[np.arange(count), random.integers(len(OPERATIONS), size=count)] = signed
    return table


def warps(geometric: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Images × 2 × 3: from a place in the result to its source, on a scale of -1 to 1."""
    shear_x, shear_y, across, down, turn = geometric.T
    angle, ones = np.radians(30 * turn + degrees), np.ones(len(degrees))
    rotation = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], 1).reshape(-1, 2, 2)
    shear = np.stack([ones, 0.3 * shear_x, 0.3 * shear_y, ones], 1).reshape(-1, 2, 2)
    shift = np.stack([across, down], 1)[..., None] * (2 * 150 / 331)
    return np.concatenate([rotation @ shear, shift], 2).astype(np.float32)


def warped(pixels: Tensor, matrices: Tensor) -> Tensor:
    """Of square images. What lies outside them is their reflection."""
    side = pixels.shape[1]
    centres = (2 * torch.arange(side, device=pixels.device) + 1) / side - 1
    columns = matrices[:, None, None].unbind(4)
    grid = columns[0] * centres[:, None] + columns[1] * centres[:, None, None] + columns[2]
    images = pixels.permute(0, 3, 1, 2).float()
    moved = functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    return moved.permute(0, 2, 3, 1)


def change_tones(pixels: Tensor, tonal: Tensor) -> Tensor:
    amount = dict(zip(TONAL, tonal[:, None, None, None].unbind(4), strict=True))
    pixels = pixels.float()

    def away_from(plain: Tensor | float, name: str) -> Tensor:
        return (pixels + 0.9 * amount[name] * (pixels - plain)).clamp(0, 255)

    pixels = away_from(0.0, "brightness")
    pixels = away_from(_grey(pixels), "colour")
    pixels = away_from(_grey(pixels).mean((1, 2), keepdim=True), "contrast")
    pixels = away_from(_blurred(pixels), "sharpness").round()
    step = (4 * amount["posterize"].abs()).round().exp2()
    pixels = (pixels / step).floor() * step
    inverted = (amount["solarize"] != 0) & (pixels >= 255 * (1 - amount["solarize"].abs()))
    pixels = torch.where(inverted, 255 - pixels, pixels)
    low, high = pixels.amin((1, 2), keepdim=True), pixels.amax((1, 2), keepdim=True)
    stretched = ((pixels - low) * 255 / (high - low).clamp(min=1)).floor()
    pixels = torch.where((amount["autocontrast"] != 0) & (high > low), stretched, pixels)
    return torch.where(amount["equalize"] != 0, _equalized(pixels), pixels)


def _grey(pixels: Tensor) -> Tensor:
    red, green, blue = pixels.split(1, 3)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _blurred(pixels: Tensor) -> Tensor:
    """Pillow's smoothing, which leaves the border alone."""
    rows = pixels[:, :-2] + pixels[:, 1:-1] + pixels[:, 2:]
    around, middle = rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:], pixels[:, 1:-1, 1:-1]
    return pixels + functional.pad((around + 4 * middle) / 13 - middle, (0, 0, 1, 1, 1, 1))


def _equalized(pixels: Tensor) -> Tensor:
    values = pixels.flatten(1, 2).long()
    counts = values.new_zeros(len(values), 256, 3).scatter_add_(1, values, torch.ones_like(values))
    step = (math.prod(pixels.shape[1:3]) - counts.gather(1, values.amax(1, keepdim=True))) // 255
    table = ((counts.cumsum(1) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
    return torch.where(step > 0, table.gather(1, values), values).view(pixels.shape).float()
