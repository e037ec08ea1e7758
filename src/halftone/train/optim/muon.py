"""Muon as airbench uses it: Nesterov momentum, orthogonalised, on filters held at a fixed norm."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 3


def orthogonalized(matrices: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Zero columns change nothing, so on a GPU all matrices of one height share each product."""
    wide = [matrix.T if matrix.shape[0] > matrix.shape[1] else matrix for matrix in matrices]
    groups = defaultdict(list)
    for number, matrix in enumerate(wide):
        groups[tuple(matrix.shape) if matrix.is_cpu else len(matrix)].append(number)
    linear, cubic, quintic = NEWTON_SCHULZ
    for numbers in groups.values():
        columns = max(wide[number].shape[1] for number in numbers)
        x = torch.stack([functional.pad(wide[n], (0, columns - wide[n].shape[1])) for n in numbers])
        x = (x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-7)).to(dtype)
        for _ in range(ITERATIONS):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
        for number, result in zip(numbers, x, strict=True):
            wide[number] = result[:, : wide[number].shape[1]]
    return [new.T if old.shape[0] > old.shape[1] else new for old, new in zip(matrices, wide, strict=True)]


def muon_update(
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    velocities: Sequence[Tensor],
    lr: Tensor,
    momentum: Tensor,
    skip: Tensor,
    dtype: torch.dtype,
) -> None:
    directions = []
    for gradient, velocity in zip(gradients, velocities, strict=True):
        moved = torch.addcmul(gradient, velocity, momentum)
        velocity.copy_(torch.where(skip, velocity, moved))
        # Channels-last filters are a matrix as they lie, and the order of its columns makes no difference.
        directions.append(torch.addcmul(gradient, moved, momentum).permute(0, 2, 3, 1).flatten(1))
    for weight, matrix in zip(weights, orthogonalized(directions, dtype), strict=True):
        update = matrix.unflatten(1, (*weight.shape[2:], -1)).permute(0, 3, 1, 2)
        gain = math.sqrt(len(weight)) / weight.float().norm().clamp(min=1e-12)
        weight.copy_(torch.where(skip, weight, torch.addcmul(weight.float() * gain, update, lr, value=-1)))
