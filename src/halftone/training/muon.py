"""Muon as airbench uses it: Nesterov momentum, orthogonalised, on filters held at a fixed norm."""

import math

import torch
from torch import Tensor

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 3


def orthogonalized(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ
    x = (matrix / (matrix.norm() + 1e-7)).to(torch.bfloat16 if matrix.is_cuda else torch.float32)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


def muon_update(
    weight: Tensor, gradient: Tensor, velocity: Tensor, rate: float, momentum: float, skip: Tensor
) -> None:
    moved = torch.add(gradient, velocity, alpha=momentum)
    # Channels-last filters are a matrix as they lie, and the order of its columns makes no difference.
    direction = torch.add(gradient, moved, alpha=momentum).permute(0, 2, 3, 1)
    update = orthogonalized(direction.flatten(1)).reshape(direction.shape).permute(0, 3, 1, 2)
    updated = (weight * (math.sqrt(len(weight)) / weight.norm().clamp(min=1e-12))).sub_(update, alpha=rate)
    velocity.copy_(torch.where(skip, velocity, moved))
    weight.copy_(torch.where(skip, weight, updated))
