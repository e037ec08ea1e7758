"""Collectives among the workers of one run. With one worker, each is the identity."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from halftone.core.cluster.interfaces import choose_gloo_interface

# In elements. Fused optimisers read aligned tensors faster.
ALIGNMENT = 16


class Distributed:
    def __init__(self, local_rank: int | None = None) -> None:
        """Give `local_rank` where the machines may not share a disk."""
        joined = dist.is_available() and dist.is_initialized()
        self.rank = dist.get_rank() if joined else 0
        self.size = dist.get_world_size() if joined else 1
        self.is_main = self.rank == 0
        self.keeps_checkpoints = self.is_main or local_rank == 0
        if self.size > 1:
            choose_gloo_interface()
        # A group on the CPUs for votes and small values, so that these never wait for a GPU.
        self._hosts: Any = dist.new_group(backend="gloo") if self.size > 1 else None

    def all_reduce_sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values, group=self._group_for(values))
        return values

    def all_reduce_max(self, *values: float) -> list[float]:
        return self.start_all_reduce_max(*values)()

    def start_all_reduce_max(self, *values: float) -> Callable[[], list[float]]:
        """Returns at once, with a function that waits for the result."""
        if self.size == 1:
            return lambda: list(map(float, values))
        packed = torch.tensor(values, dtype=torch.float64)
        work = dist.all_reduce(packed, dist.ReduceOp.MAX, group=self._hosts, async_op=True)

        def result() -> list[float]:
            work.wait()
            return packed.tolist()

        return result

    def barrier(self) -> None:
        self.all_reduce_max(0)

    def broadcast(self, tensors: Iterable[Tensor], source: int = 0) -> None:
        if self.size > 1:
            for tensor in tensors:
                # Collectives take plain contiguous memory, which channels-last filters are not.
                plain = tensor.detach().contiguous()
                dist.broadcast(plain, source, group=self._group_for(plain))
                tensor.detach().copy_(plain)

    def all_gather(self, value: Any) -> list[Any]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self._hosts)
        return values

    def _group_for(self, tensor: Tensor) -> Any:
        return self._hosts if tensor.is_cpu else None


class GradientExchange:
    """Sums the workers' gradients, in buffers that never move.

    DistributedDataParallel does this from hooks inside the backward pass, which a CUDA graph cannot hold.
    Here it is one collective between the two halves of a step, and each half can be captured.
    """

    def __init__(self, parameters: Sequence[Tensor], sums: int, distributed: Distributed) -> None:
        """`sums` is the number of the step's summed metrics, which travel with the gradients."""
        self._parameters, self._distributed = parameters, distributed
        templates = [*parameters, torch.empty(sums, device=parameters[0].device)]
        lengths, offsets = defaultdict[torch.dtype, int](int), []
        for template in templates:
            offsets.append(lengths[template.dtype])
            lengths[template.dtype] += -(-template.numel() // ALIGNMENT) * ALIGNMENT
        self._buffers = {
            dtype: templates[-1].new_zeros(length, dtype=dtype) for dtype, length in lengths.items()
        }
        # Each has its parameter's layout, as the optimiser requires.
        *self._gradients, self._sums = (
            self._buffers[template.dtype].as_strided(
                template.shape, torch.empty_like(template).stride(), offset
            )
            for template, offset in zip(templates, offsets, strict=True)
        )

    def pack(self, sums: Tensor) -> None:
        self._sums.copy_(sums)
        places = list(zip(self._gradients, self._parameters, strict=True))
        for dtype in self._buffers:
            pairs = [(place, parameter.grad) for place, parameter in places if place.dtype == dtype]
            if used := [(place, gradient) for place, gradient in pairs if gradient is not None]:
                torch._foreach_copy_([place for place, _ in used], [gradient for _, gradient in used])
            # Another worker's images may have reached a layer that this one's did not.
            if unused := [place for place, gradient in pairs if gradient is None]:
                torch._foreach_zero_(unused)

    def all_reduce(self) -> None:
        for buffer in self._buffers.values():
            self._distributed.all_reduce_sum(buffer)

    def unpack(self) -> Tensor:
        """Gives each parameter its gradient, and returns the sums."""
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient if parameter.requires_grad else None
        return self._sums
