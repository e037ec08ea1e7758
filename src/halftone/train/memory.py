"""Fits a run into its GPU: first the step, by accumulation, and then as much data as there is room for.

In that order, since accumulation changes what BatchNorm sees, and where the data lies changes nothing.
"""

import logging
from collections.abc import Sequence

import torch

from halftone.core.device.memory import is_out_of_memory, release_cached_memory
from halftone.core.errors import HalftoneError
from halftone.data.loader.step_schedule import SMALLEST_BATCH, Step
from halftone.train.rehearsal import Rehearsal, StepsOfAShape

log = logging.getLogger("halftone")

# Shares of the free memory. A step that fits only just could not be captured: an eager step gives cached
# blocks back when memory runs short, and a capture cannot.
FREE_BESIDE_AN_EAGER_STEP = 0.1
FREE_BESIDE_THE_GRAPHS = 0.02
# Of the GPU's memory, for validation and for libraries.
FREE_BESIDE_THE_DATA = 0.1
# A captured step's memory over an eager one's, at most.
CAPTURED_OVER_EAGER = 1.2


class MemoryPlan:
    def __init__(self, rehearsal: Rehearsal, shapes: Sequence[StepsOfAShape]) -> None:
        """`shapes` has the largest first."""
        self._rehearsal, self._train_step = rehearsal, rehearsal.train_step
        self._device, self._loader = self._train_step.device, self._train_step.loader
        largest: dict[int, Step] = {}
        for steps in shapes:
            largest.setdefault(steps.first.phase, steps.first)
        self._steps = list(largest.values())
        release_cached_memory(self._device)
        self._free, self._total = torch.cuda.mem_get_info(self._device)
        self._ballast: torch.Tensor | None = None
        self._step_bytes = 0

    def choose_accumulation(self) -> None:
        """Doubles it until every worker's largest steps fit."""
        loader, distributed = self._loader, self._train_step.distributed
        most = max(step.size for step in self._steps) // (SMALLEST_BATCH * distributed.size)
        while distributed.all_reduce_max(not self._steps_fit(FREE_BESIDE_AN_EAGER_STEP))[0]:
            if loader.accumulation >= most:
                raise HalftoneError(
                    f"a step does not fit on {self._device} even with {SMALLEST_BATCH} images at a time: "
                    f"{self._free / 2**30:.1f} of its {self._total / 2**30:.1f} GiB are free beside the "
                    "weights and the optimiser. Lower width or data.image_size, or end other programs on "
                    "that GPU"
                )
            release_cached_memory(self._device, collect=True)
            loader.set_accumulation(min(2 * loader.accumulation, most))
        self._hold_back(FREE_BESIDE_THE_GRAPHS)

    def spare_bytes(self, wanted: int) -> int:
        """What data may take. If `wanted` is more, the step is measured again without cuDNN's search."""
        if self._spare() < wanted <= self._free:
            self._steps_fit(FREE_BESIDE_THE_GRAPHS)
        return self._spare()

    def _hold_back(self, share: float) -> None:
        """Reserves `share` of the free memory, and room for the best weights, until the plan is dropped."""
        self._ballast = None
        release_cached_memory(self._device)
        weights = sum(tensor.nbytes for tensor in self._train_step.result.state_dict().values())
        self._ballast = torch.empty(weights + int(share * self._free), dtype=torch.uint8, device=self._device)

    def _spare(self) -> int:
        release_cached_memory(self._device)
        free, _ = torch.cuda.mem_get_info(self._device)
        return max(0, int(free - CAPTURED_OVER_EAGER * self._step_bytes - FREE_BESIDE_THE_DATA * self._total))

    def _steps_fit(self, held_back: float) -> bool:
        try:
            self._hold_back(held_back)
            torch.cuda.reset_peak_memory_stats(self._device)
            before = torch.cuda.memory_reserved(self._device)
            for step in self._steps:
                self._rehearsal.take(step)
                torch.cuda.empty_cache()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            # As text: a handler that keeps its records would keep the failed step's tensors too.
            log.debug("With accumulation %d: %s", self._loader.accumulation, str(error))
            return False
        self._step_bytes = torch.cuda.max_memory_reserved(self._device) - before
        return True
