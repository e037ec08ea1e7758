"""The contender's side of a race: times windows of steps, and waits for its turn between them."""

import sys
import time

import psutil
import torch

from benchmarks.race import report
from halftone.core.device.memory import peak_memory_mb
from halftone.core.device.select import synchronize


class Meter:
    def __init__(
        self, device: torch.device, seconds: float, warm_up_steps: int, rounds: int | None = None
    ) -> None:
        """With `rounds`, the contender is alone, and times that many windows without a pause."""
        self.device, self.seconds, self.warm_up_steps, self.rounds = device, seconds, warm_up_steps, rounds
        self.steps = self.images = self.windows = 0
        # Figures to report with the first step.
        self.notes: dict[str, object] = {}
        self.started = time.perf_counter()

    def tick(self, images: int) -> None:
        """Call after each step. Ends the process when the race is over."""
        self.steps += 1
        self.images += images
        if self.steps == 1:
            synchronize(self.device)
            report(cold_seconds=time.perf_counter() - self.started, **self.notes)
        elif self.steps == self.warm_up_steps + 1:
            synchronize(self.device)
            report()
            self._start_window()
        elif self.steps > self.warm_up_steps and time.perf_counter() - self.started >= self.seconds:
            synchronize(self.device)
            report(images_per_s=self.images / (time.perf_counter() - self.started), peak_mb=self._peak_mb())
            self.windows += 1
            self._start_window()

    def _start_window(self) -> None:
        goes_on = sys.stdin.readline() if self.rounds is None else self.windows < self.rounds
        if not goes_on:
            sys.exit(0)
        self.images, self.started = 0, time.perf_counter()

    def _peak_mb(self) -> float:
        """With the memory that loader processes do not share."""
        children = psutil.Process().children() if self.device.type == "cpu" else []
        return peak_memory_mb(self.device) + sum(child.memory_full_info().uss for child in children) / 2**20
