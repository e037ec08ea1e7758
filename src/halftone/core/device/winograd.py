"""3×3 convolutions by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016): 36 products a tile instead of 144.

Stride 1, padding 1, fp32, channels-last. The relative error is about 1e-6.
"""

import torch
from torch import Tensor

TILE = 4
# Tiles a pass, so that the intermediate tensors stay in the cache.
TILES_AT_ONCE = 256


def _both_axes(rows: list[list[float]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32, device="cpu")
    return torch.kron(matrix, matrix)


_INPUT = _both_axes(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_FILTER = _both_axes([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24**2
_OUTPUT = _both_axes([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def tile_grid(x: Tensor) -> tuple[int, int]:
    return -(-x.shape[2] // TILE), -(-x.shape[3] // TILE)


def _chunks(x: Tensor) -> tuple[Tensor, ...]:
    down, across = tile_grid(x)
    return x.split(max(1, TILES_AT_ONCE // (down * across)))


def _transformed(x: Tensor, transform: Tensor, halo: int, groups: int) -> Tensor:
    """[36 · groups, tiles, channels of a group]"""
    down, across = tile_grid(x)
    _, channels, height, width = x.shape
    size = TILE + 2 * halo
    padding = (0, 0, halo, across * TILE - width + halo, halo, down * TILE - height + halo)
    pixels = x.permute(0, 2, 3, 1)
    if any(padding):
        pixels = torch.nn.functional.pad(pixels, padding)
    tiles = pixels.unflatten(3, (groups, -1)).unfold(1, size, TILE).unfold(2, size, TILE)
    tiles = tiles.permute(5, 6, 3, 0, 1, 2, 4).reshape(size * size, -1)
    return (transform @ tiles).view(36 * groups, -1, channels // groups)


def convolve(x: Tensor, weight: Tensor, groups: int) -> Tensor:
    down, across = tile_grid(x)
    count, _, height, width = x.shape
    filters = (_FILTER @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36 * groups, -1, weight.shape[1])
    result = torch.empty(
        (count, len(weight), height, width), memory_format=torch.channels_last, device=x.device
    )
    for chunk, target in zip(_chunks(x), _chunks(result), strict=True):
        products = torch.bmm(_transformed(chunk, _INPUT, 1, groups), filters.transpose(1, 2))
        tiles = (_OUTPUT @ products.view(36, -1)).view(TILE, TILE, groups, len(chunk), down, across, -1)
        pixels = tiles.permute(3, 4, 0, 5, 1, 2, 6).reshape(len(chunk), down * TILE, across * TILE, -1)
        target.permute(0, 2, 3, 1).copy_(pixels[:, :height, :width])
    return result


def input_gradient(gradient: Tensor, weight: Tensor, groups: int) -> Tensor:
    turned = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
    return convolve(gradient, turned, groups)


def weight_gradient(gradient: Tensor, x: Tensor, groups: int) -> Tensor:
    outputs, inputs = gradient.shape[1], x.shape[1] // groups
    total = x.new_zeros(36 * groups, outputs // groups, inputs)
    for gradient_chunk, chunk in zip(_chunks(gradient), _chunks(x), strict=True):
        spread = _transformed(gradient_chunk, _OUTPUT.T, 0, groups)
        total.baddbmm_(spread.transpose(1, 2), _transformed(chunk, _INPUT, 1, groups))
    return (_FILTER.T @ total.view(36, -1)).view(3, 3, outputs, inputs).permute(2, 3, 0, 1)
