"""Cropping and mixing of whole batches on the device. Pixels come in as uint8, N × H × W × 3."""

import torch
from torch import Tensor
from torch.nn import functional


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
    """`boxes` are (left, top, right, bottom) in fractions of the image."""
    centres = (torch.arange(size, device=pixels.device) + 0.5) / size
    axes = 2 * torch.lerp(boxes[:, :2, None], boxes[:, 2:, None], centres) - 1
    grid = torch.stack(torch.broadcast_tensors(axes[:, 0, None, :], axes[:, 1, :, None]), dim=3)
    images = pixels.permute(0, 3, 1, 2).float()
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False).permute(
        0, 2, 3, 1
    )


def mixed(images: Tensor, others: Tensor, blend: Tensor, patch: Tensor) -> Tensor:
    """Blend `others` into the square `patch`, which is (top, left, side). This is both mixup and CutMix."""
    offsets = torch.arange(images.shape[2], device=images.device) - patch[:2, None]
    rows, columns = (offsets >= 0) & (offsets < patch[2])
    return images.lerp_(others, blend * (rows[:, None] & columns))
