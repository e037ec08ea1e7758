"""Convolutions on an x86 CPU in fp32 or bf16, taking another route where oneDNN's kernel is slow.

The thresholds were measured on Zen 3 (AVX2), Zen 4 and Zen 5 (AVX-512); `make bench` shows what they buy.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from halftone.core.device import winograd

Pair = tuple[int, int]

# Channels of a group from which Winograd's transforms cost less than the products they save, under AVX2.
WINOGRAD_CHANNELS = 128
WINOGRAD_WEIGHT_GRADIENT_CHANNELS = 48
# From here on, a 1×1 convolution in bf16 is faster as a matrix product.
WIDE_CHANNELS = 256
SMALL_MAP_PIXELS = 16
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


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
    """A drop-in for torch.conv2d, outside autocast."""
    ordinary = input.dim() == 4 and input.dtype == weight.dtype and bias is None
    if ordinary and not isinstance(padding, str) and _pair(dilation) == (1, 1):
        layout = _pair(stride), _pair(padding), groups
        half, wide = input.dtype == torch.bfloat16, min(weight.shape[:2]) >= WIDE_CHANNELS
        if half and wide and weight.shape[2:] == (1, 1) and layout == ((1, 1), (0, 0), 1):
            return functional.linear(input.permute(0, 2, 3, 1), weight.flatten(1)).permute(0, 3, 1, 2)
        slow = weight.shape[2] > (3 if half or HAS_AVX512 else 1) or (half and layout[0] != (1, 1))
        if groups == len(weight) == input.shape[1] and slow:
            return _Depthwise.apply(input, weight, *layout)
        # Under AVX-512, oneDNN's fp32 kernels outrun the matrix products that ours are made of.
        if not HAS_AVX512 and input.dtype == torch.float32 and weight.shape[2] > 1:
            return _Convolution.apply(input, weight, *layout)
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
        (x, weight), (stride, padding, groups) = context.saved_tensors, context.layout
        for_input = for_weight = None
        if context.needs_input_grad[0] and _winograd_pays(
            x, weight, stride, padding, groups, WINOGRAD_CHANNELS
        ):
            for_input = winograd.input_gradient(gradient, weight, groups)
        elif context.needs_input_grad[0]:
            for_input = _stock_gradient(gradient, x, weight, stride, padding, groups, of=0)
        if context.needs_input_grad[1]:
            for_weight = _weight_gradient(gradient, x, weight, stride, padding, groups)
        return for_input, for_weight, None, None, None


class _Depthwise(torch.autograd.Function):
    """Gradients in fp32: for strides, and for kernels over 3×3, oneDNN has only reference code in bf16."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, stride: Pair, padding: Pair, groups: int) -> Tensor:
        context.save_for_backward(x, weight)
        context.layout = stride, padding, groups
        return torch.conv2d(x, weight, None, stride, padding, 1, groups)

    @staticmethod
    def backward(context: Any, given: Tensor) -> tuple[Tensor | None, ...]:
        stride, padding, groups = context.layout
        gradient, x, weight = (tensor.float() for tensor in (given, *context.saved_tensors))
        if x.shape[2] * x.shape[3] <= SMALL_MAP_PIXELS:
            for_weight = _depthwise_on_small_map(gradient, x, _pair(weight.shape[2:]), stride, padding)
        else:
            for_weight = _stock_gradient(gradient, x, weight, stride, padding, groups, of=1)
        for_input = _stock_gradient(gradient, x, weight, stride, padding, groups, of=0)
        return for_input.to(given.dtype), for_weight.to(given.dtype), None, None, None


def _stock_gradient(
    gradient: Tensor, x: Tensor, weight: Tensor, stride: Pair, padding: Pair, groups: int, of: int
) -> Tensor:
    wanted = [number == of for number in range(3)]
    return torch.ops.aten.convolution_backward(
        gradient, x, weight, None, stride, padding, (1, 1), False, (0, 0), groups, wanted
    )[of]


def _weight_gradient(
    gradient: Tensor, x: Tensor, weight: Tensor, stride: Pair, padding: Pair, groups: int
) -> Tensor:
    if _winograd_pays(x, weight, stride, padding, groups, WINOGRAD_WEIGHT_GRADIENT_CHANNELS):
        return winograd.weight_gradient(gradient, x, groups)
    if groups == 1 and weight.shape[1] >= 64:
        return _by_unfolding(gradient, x, _pair(weight.shape[2:]), stride, padding)
    return _stock_gradient(gradient, x, weight, stride, padding, groups, of=1)


def _winograd_pays(
    x: Tensor, weight: Tensor, stride: Pair, padding: Pair, groups: int, channels: int
) -> bool:
    if weight.shape[2:] != (3, 3) or stride != (1, 1) or padding != (1, 1):
        return False
    down, across = winograd.tile_grid(x)
    filled = x.shape[2] * x.shape[3] / (down * across * winograd.TILE**2)
    wide = min(weight.shape[1], len(weight) // groups) >= channels
    return wide and filled > 0.7 and len(x) * down * across >= 64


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
