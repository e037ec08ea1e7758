"""The augmentation that follows a crop: drawn on the host for each image, applied on the device."""

import numpy as np
import torch
from torch import Tensor

from halftone.config.recipe import Augment
from halftone.data.loader import augment, randaugment, sampling
from halftone.data.loader.sampling import Stream, generator


def draw(settings: Augment, seed: int, epoch: int, count: int) -> dict[str, Tensor]:
    """Tables with a row for each image, only for what is switched on."""
    tables = {}
    if settings.flip_vertical:
        tables["upside_down"] = generator(seed, Stream.VERTICAL_FLIP, epoch).random(count) < 0.5
    if settings.rotate or settings.randaugment:
        strengths = randaugment.strengths(settings.randaugment, seed, epoch, count)
        geometric, tonal, _ = np.split(strengths, [len(randaugment.GEOMETRIC), -1], axis=1)
        degrees = generator(seed, Stream.ROTATION, epoch).uniform(-1, 1, count) * settings.rotate
        tables["warps"] = randaugment.warps(geometric, degrees)
        tables |= {"tones": tonal.copy()} if settings.randaugment else {}
    if settings.erase:
        tables["erased"] = sampling.erased_boxes(settings.erase, seed, epoch, count)
    draws = {name: torch.from_numpy(table) for name, table in tables.items()}
    if settings.brightness or settings.contrast or settings.saturation or settings.hue:
        changes = torch.from_numpy(sampling.colour_changes(settings, seed, epoch, count))
        draws["colours"], draws["greys"] = augment.colour_matrices(changes)
    return draws


def distorted(pixels: Tensor, drawn: dict[str, Tensor], normalize: augment.Normalizer) -> Tensor:
    """From pixels to the network's input."""
    if "upside_down" in drawn:
        pixels = torch.where(drawn["upside_down"][:, None, None, None], pixels.flip(1), pixels)
    if "warps" in drawn:
        pixels = randaugment.warped(pixels, drawn["warps"])
    if "tones" in drawn:
        pixels = randaugment.change_tones(pixels, drawn["tones"])
    if "colours" in drawn:
        pixels = augment.change_colours(pixels, drawn["colours"], drawn["greys"])
    images = normalize(pixels)
    return augment.erase(images, drawn["erased"]) if "erased" in drawn else images
