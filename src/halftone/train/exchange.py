"""Sums the workers' gradients, in buffers that never move.

DistributedDataParallel does this from hooks inside the backward pass, which a CUDA graph cannot hold. Here it
is one collective between the two halves of a step, and each half can be captured.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from halftone.train.distributed import Distributed

# In elements. Fused optimisers read aligned tensors faster.
ALIGNMENT = 16


class GradientExchange:
    def __init__(self, parameters: Sequence[Tensor], sums: int, distributed: Distributed) -> None:
        """The step's `sums` statistics travel with the gradients."""
        self._parameters, self._distributed = parameters, distributed
        models = [*parameters, torch.empty(sums, device=parameters[0].device)]
        lengths, offsets = defaultdict[torch.dtype, int](int), []
        for model in models:
            offsets.append(lengths[model.dtype])
            lengths[model.dtype] += -(-model.numel() // ALIGNMENT) * ALIGNMENT
        self._buffers = {
            dtype: models[-1].new_zeros(length, dtype=dtype) for dtype, length in lengths.items()
        }
        # Each has its parameter's layout, as the optimiser requires.
        *self._gradients, self._sums = (
            self._buffers[model.dtype].as_strided(model.shape, torch.empty_like(model).stride(), offset)
            for model, offset in zip(models, offsets, strict=True)
        )

    def pack(self, sums: Tensor) -> None:
        self._sums.copy_(sums)
        for dtype in self._buffers:
            own = [
                pair for pair in zip(self._gradients, self._parameters, strict=True) if pair[0].dtype == dtype
            ]
            if used := [(place, parameter.grad) for place, parameter in own if parameter.grad is not None]:
                torch._foreach_copy_([place for place, _ in used], [gradient for _, gradient in used])
            # Another worker's images may have reached a layer that this one's did not.
            if unused := [place for place, parameter in own if parameter.grad is None]:
                torch._foreach_zero_(unused)

    def all_reduce(self) -> None:
        for buffer in self._buffers.values():
            self._distributed.all_reduce_sum(buffer)

    def unpack(self) -> Tensor:
        """Gives each parameter its gradient, and returns the sums."""
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient if parameter.requires_grad else None
        return self._sums
