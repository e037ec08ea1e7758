"""The contender's side of a race: times windows of steps, and waits for its turn between them."""

import sys
import time

import psutil
import torch

from benchmarks.race import report
from halftone.runtime.device import peak_memory_mb, synchronize


class Meter:
    def __init__(self, device: torch.device, seconds: float, warm_up_steps: int) -> None:
        self.device, self.seconds, self.warm_up_steps = device, seconds, warm_up_steps
        self.steps = self.images = 0
        self.started = time.perf_counter()

    def tick(self, images: int) -> None:
        """Call after each step. Ends the process when the race is over."""
        self.steps += 1
        self.images += images
        if self.steps == 1:
            synchronize(self.device)
            report()
        elif self.steps > self.warm_up_steps and (
            self.steps == self.warm_up_steps + 1 or time.perf_counter() - self.started >= self.seconds
        ):
            synchronize(self.device)
            report(images_per_s=self.images / (time.perf_counter() - self.started), peak_mb=self._peak_mb())
            if not sys.stdin.readline():
                sys.exit(0)
            self.images, self.started = 0, time.perf_counter()

    def _peak_mb(self) -> float:
        """With the memory that loader processes do not share."""
        children = psutil.Process().children() if self.device.type == "cpu" else []
        return peak_memory_mb(self.device) + sum(child.memory_full_info().uss for child in children) / 2**20
