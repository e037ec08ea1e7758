"""The workers of one run. Alone, every method is the identity."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor


class Team:
    def __init__(self) -> None:
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank = distributed.get_rank() if joined else 0
        self.size = distributed.get_world_size() if joined else 1
        # Decisions travel between hosts, so that agreeing on one never waits for a GPU.
        self._hosts: Any = distributed.new_group(backend="gloo") if self.size > 1 else None

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def summed(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values, group=self._hosts if values.is_cpu else None)
        return values

    def largest(self, *values: float) -> list[float]:
        if self.size == 1:
            return list(values)
        packed = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(packed, distributed.ReduceOp.MAX, group=self._hosts)
        return packed.tolist()

    def wait_for_all(self) -> None:
        self.largest(0)

    def copy_from_leader(self, tensors: Iterable[Tensor]) -> None:
        if self.size > 1:
            for tensor in tensors:
                # Collectives take plain contiguous memory, which channels-last filters are not.
                plain = tensor.detach().contiguous()
                distributed.broadcast(plain, 0, group=self._hosts if plain.is_cpu else None)
                tensor.detach().copy_(plain)

    def leaders_text(self, text: str | None) -> str | None:
        shared = [text]
        if self.size > 1:
            distributed.broadcast_object_list(shared, 0, group=self._hosts)
        return shared[0]
