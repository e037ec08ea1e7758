"""fp32 convolutions on an AVX2 CPU, taking the faster route where oneDNN's kernel is slow.

The thresholds were measured on two Zen 3 cores; `make bench` shows what they buy.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from halftone.runtime import winograd

Pair = tuple[int, int]

# Channels of a group from which the transforms cost less than the products they save.
WINOGRAD_CHANNELS = 128
WINOGRAD_WEIGHT_GRADIENT_CHANNELS = 48
SMALL_MAP_PIXELS = 16


def _pair(value: Any) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """A drop-in for torch.conv2d."""
    ordinary = input.dim() == 4 and input.dtype == weight.dtype == torch.float32 and bias is None
    if ordinary and not isinstance(padding, str) and _pair(dilation) == (1, 1) and weight.shape[2] > 1:
        return _Convolution.apply(input, weight, _pair(stride), _pair(padding), groups)
    return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, stride: Pair, padding: Pair, groups: int) -> Tensor:
        context.save_for_backward(x, weight)
        context.layout = stride, padding, groups
        if _winograd_pays(x, weight, stride, padding, groups, WINOGRAD_CHANNELS):
            return winograd.convolve(x, weight, groups)
        return torch.conv2d(x, weight, None, stride, padding, 1, groups)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        stride, padding, groups = context.layout
        for_input = for_weight = None
        if context.needs_input_grad[0] and _winograd_pays(
            x, weight, stride, padding, groups, WINOGRAD_CHANNELS
        ):
            for_input = winograd.input_gradient(gradient, weight, groups)
        if context.needs_input_grad[1]:
            for_weight = _faster_weight_gradient(gradient, x, weight, *context.layout)
        left = [
            context.needs_input_grad[0] and for_input is None,
            context.needs_input_grad[1] and for_weight is None,
        ]
        if any(left):
            stock = torch.ops.aten.convolution_backward(
                gradient, x, weight, None, stride, padding, (1, 1), False, (0, 0), groups, [*left, False]
            )
            for_input, for_weight = stock[0] if left[0] else for_input, stock[1] if left[1] else for_weight
        return for_input, for_weight, None, None, None


def _winograd_pays(
    x: Tensor, weight: Tensor, stride: Pair, padding: Pair, groups: int, channels: int
) -> bool:
    if weight.shape[2:] != (3, 3) or stride != (1, 1) or padding != (1, 1):
        return False
    down, across = winograd.tile_grid(x)
    filled = x.shape[2] * x.shape[3] / (down * across * winograd.TILE**2)
    return (
        min(weight.shape[1], len(weight) // groups) >= channels
        and filled > 0.7
        and len(x) * down * across >= 64
    )


def _faster_weight_gradient(
    gradient: Tensor, x: Tensor, weight: Tensor, stride: Pair, padding: Pair, groups: int
) -> Tensor | None:
    if _winograd_pays(x, weight, stride, padding, groups, WINOGRAD_WEIGHT_GRADIENT_CHANNELS):
        return winograd.weight_gradient(gradient, x, groups)
    kernel = _pair(weight.shape[2:])
    if groups == 1 and weight.shape[1] >= 64:
        return _by_unfolding(gradient, x, kernel, stride, padding)
    if groups == len(weight) == x.shape[1] and x.shape[2] * x.shape[3] <= SMALL_MAP_PIXELS:
        return _depthwise_on_small_map(gradient, x, kernel, stride, padding)
    return None


def _by_unfolding(gradient: Tensor, x: Tensor, kernel: Pair, stride: Pair, padding: Pair) -> Tensor:
    outputs, inputs = gradient.shape[1], x.shape[1]
    total = x.new_zeros(outputs, kernel[0] * kernel[1] * inputs)
    images = max(1, 2048 // (gradient.shape[2] * gradient.shape[3]))
    for gradient_chunk, chunk in zip(gradient.split(images), x.split(images), strict=True):
        padded = functional.pad(
            chunk.permute(0, 2, 3, 1), (0, 0, padding[1], padding[1], padding[0], padding[0])
        )
        patches = (
            padded.unfold(1, kernel[0], stride[0]).unfold(2, kernel[1], stride[1]).permute(0, 1, 2, 4, 5, 3)
        )
        total.addmm_(
            gradient_chunk.permute(0, 2, 3, 1).reshape(-1, outputs).T, patches.reshape(-1, total.shape[1])
        )
    return total.view(outputs, *kernel, inputs).permute(0, 3, 1, 2)


def _depthwise_on_small_map(gradient: Tensor, x: Tensor, kernel: Pair, stride: Pair, padding: Pair) -> Tensor:
    """oneDNN drops to slow reference code once the kernel overhangs the map."""
    total = x.new_zeros(*kernel, x.shape[1])
    pixels, gradients = x.permute(0, 2, 3, 1), gradient.permute(0, 2, 3, 1)
    for row in range(gradient.shape[2]):
        for column in range(gradient.shape[3]):
            top, left = row * stride[0] - padding[0], column * stride[1] - padding[1]
            window = pixels[:, max(top, 0) : top + kernel[0], max(left, 0) : left + kernel[1]]
            sums = (window * gradients[:, row, column, None, None]).sum(0)
            total[max(-top, 0) :, max(-left, 0) :][: sums.shape[0], : sums.shape[1]] += sums
    return total.permute(2, 0, 1).unsqueeze(1)
