"""The card's memory, counted by the rules of torch's CUDACachingAllocator. No byte lies here.

Memory is reserved in segments and handed out in blocks. A freed block stays reserved for its stream and its
pool, so eager steps cannot use a graph's memory, nor the other way round.
"""

from bisect import bisect_left, insort
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from itertools import count

import torch

from simulated_card.activity import state
from simulated_card.models import PROPERTIES

MIB = 2**20
SMALLEST_BLOCK = 512


@dataclass(eq=False)
class Block:
    # The graphs' pool or None, the stream, and whether it is for small blocks.
    home: tuple
    address: tuple[int, int]
    size: int
    used: bool = False
    before: "Block | None" = None
    after: "Block | None" = None


class Allocator:
    def __init__(self):
        self.reserved = self.allocated = self.peak_reserved = self.peak_allocated = 0
        # The graphs that are alive in each pool.
        self.graphs = Counter()
        self._free, self._segments = defaultdict(list), count()
        # The garbage collector frees tensors at any moment, even in the middle of an allocation.
        self._given_back = deque()

    def allocate(self, size):
        self.settle()
        size = max(1, -(-size // SMALLEST_BLOCK)) * SMALLEST_BLOCK
        small = size <= MIB
        home = state.capture and state.capture.pool(), state.stream, small
        free = self._free[home]
        place = bisect_left(free, (size,))
        block = free.pop(place)[2] if place < len(free) else self._reserve(home, size)
        if block.size - size >= (SMALLEST_BLOCK if small else MIB + 1):
            segment, offset = block.address
            rest = Block(home, (segment, offset + size), block.size - size, False, block, block.after)
            if block.after:
                block.after.before = rest
            block.size, block.after = size, rest
            insort(free, _entry(rest))
        block.used = True
        self.allocated += block.size
        self.peak_allocated = max(self.peak_allocated, self.allocated)
        return block

    def free(self, block):
        self._given_back.append(block)

    def settle(self):
        while self._given_back:
            block = self._given_back.popleft()
            block.used, free = False, self._free[block.home]
            self.allocated -= block.size
            for neighbour in (block.before, block.after):
                if neighbour and not neighbour.used:
                    del free[bisect_left(free, _entry(neighbour)[:2])]
                    block = _joined(*sorted((block, neighbour), key=lambda own: own.address))
            insort(free, _entry(block))
        return self

    def empty_cache(self):
        """Releases whole free segments, but not those of a pool that still has graphs."""
        self.settle()
        for (pool, *_), free in self._free.items():
            if not self.graphs[pool]:
                self.reserved -= sum(size for size, _, block in free if not (block.before or block.after))
                free[:] = [entry for entry in free if entry[2].before or entry[2].after]

    def reset_peaks(self):
        self.peak_reserved, self.peak_allocated = self.reserved, self.settle().allocated

    def _reserve(self, home, size):
        size = 2 * MIB if size <= MIB else 20 * MIB if size < 10 * MIB else -(-size // (2 * MIB)) * 2 * MIB
        if self.reserved + size > PROPERTIES.total_memory and state.capture is None:
            self.empty_cache()
        if self.reserved + size > PROPERTIES.total_memory:
            raise torch.OutOfMemoryError(
                f"CUDA out of memory. Tried to allocate {size / MIB:.2f} MiB, with {self.reserved / MIB:.0f} "
                f"of {PROPERTIES.total_memory / MIB:.0f} MiB reserved."
            )
        self.reserved += size
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        return Block(home, (next(self._segments), 0), size)


def _entry(block):
    """The smallest block that fits is taken, and of equal ones the first."""
    return block.size, block.address, block


def _joined(first, second):
    first.size, first.after = first.size + second.size, second.after
    if second.after:
        second.after.before = first
    return first


allocator = Allocator()
