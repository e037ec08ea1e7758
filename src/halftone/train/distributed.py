"""Collectives among the workers of one run. With one worker, each is the identity."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from halftone.core.cluster.interfaces import choose_gloo_interface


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
        # Decisions travel between hosts, so that agreeing on one never waits for a GPU.
        self._hosts: Any = dist.new_group(backend="gloo") if self.size > 1 else None

    def all_reduce_sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values, group=self._group_for(values))
        return values

    def all_reduce_max(self, *values: float) -> list[float]:
        packed = torch.tensor(values, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(packed, dist.ReduceOp.MAX, group=self._hosts)
        return packed.tolist()

    def start_all_reduce_max(self, *values: float) -> Callable[[], list[float]]:
        """Returns at once, with a function that waits for the result."""
        if self.size == 1:
            return lambda: list(values)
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
