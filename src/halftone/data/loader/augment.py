"""Augmentation of whole batches on the device. Pixels come in as uint8, batch × height × width × 3."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from halftone.core.device.select import memory_format, upload
from halftone.data.images.framing import Preprocessing

# RGB to luma and two chroma axes, in which a change of hue is a rotation.
_YIQ = torch.tensor([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]], device="cpu")


def flip_and_shift(pixels: Tensor, flips: Tensor, shifts: Tensor, padding: int, reflect: bool) -> Tensor:
    count, height, width, _ = pixels.shape
    if padding and reflect:
        pixels = functional.pad(pixels.unsqueeze(0), (0, 0, padding, padding, padding, padding), "reflect")[0]
    elif padding:
        pixels = functional.pad(pixels, (0, 0, padding, padding, padding, padding))
    mirrored = pixels.permute(0, 3, 1, 2).flip(3).permute(0, 2, 3, 1)
    # One gather of whole rows picks each image's orientation and window.
    windows = torch.cat([pixels, mirrored]).flatten(2).unfold(1, height, 1).unfold(2, 3 * width, 3)
    chosen = torch.arange(count, device=pixels.device).add_(flips, alpha=count)
    return windows[chosen, shifts[:, 0], shifts[:, 1]].reshape(count, height, width, 3)


def resized_crops(pixels: Tensor, boxes: Tensor, size: int) -> Tensor:
    centres = (torch.arange(size, device=pixels.device) + 0.5) / size
    axes = 2 * torch.lerp(boxes[:, :2, None], boxes[:, 2:, None], centres) - 1
    grid = torch.stack(torch.broadcast_tensors(axes[:, 0, None, :], axes[:, 1, :, None]), dim=3)
    images = pixels.permute(0, 3, 1, 2).float()
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False).permute(
        0, 2, 3, 1
    )


def colour_matrices(changes: Tensor) -> tuple[Tensor, Tensor]:
    """For each image, the matrix that changes its pixels and the weights that make its grey offset."""
    brightness, contrast, saturation, hue = changes.unbind(1)
    cosine, sine = saturation * (2 * math.pi * hue).cos(), saturation * (2 * math.pi * hue).sin()
    turn = torch.zeros(len(changes), 3, 3)
    turn[:, 0, 0], turn[:, 1, 1], turn[:, 2, 2], turn[:, 1, 2], turn[:, 2, 1] = 1, cosine, cosine, -sine, sine
    matrices = (_YIQ.inverse() @ turn @ _YIQ).transpose(1, 2) * (brightness * contrast)[:, None, None]
    return matrices, (brightness * (1 - contrast))[:, None] * _YIQ[0]


def change_colours(pixels: Tensor, matrices: Tensor, grey_weights: Tensor) -> Tensor:
    flat = pixels.float().flatten(1, 2)
    grey = (flat.mean(1) * grey_weights).sum(1)
    if torch.compiler.is_compiling():  # spelt out, the product fuses with its neighbours
        changed = (flat[..., None] * matrices[:, None]).sum(2) + grey[:, None, None]
        return changed.clamp(0, 255).view(pixels.shape)
    return torch.baddbmm(grey[:, None, None], flat, matrices).clamp_(0, 255).reshape(pixels.shape)


def mixed(own: Tensor, others: Tensor, blend: Tensor, patch: Tensor) -> Tensor:
    """Blend `others` into the square `patch`, which is (top, left, side). This is both mixup and CutMix."""
    offsets = torch.arange(own.shape[2], device=own.device) - patch[:2, None]
    rows, columns = (offsets >= 0) & (offsets < patch[2])
    return own.lerp_(others, blend * (rows[:, None] & columns))


def erase(images: Tensor, boxes: Tensor) -> Tensor:
    """Sets a box of each normalised, square image to the mean colour."""
    centres = (torch.arange(images.shape[2], device=images.device) + 0.5) / images.shape[2]
    columns, rows = ((centres >= boxes[:, :2, None]) & (centres < boxes[:, 2:, None])).unbind(1)
    return images * ~(rows[:, :, None] & columns[:, None])[:, None]


class Normalizer:
    """Pixels on the 0-255 scale to the network's input."""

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
