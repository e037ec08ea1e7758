"""The state of a run that lives on the host. With the step's tensors it is a whole checkpoint."""

import math

from pydantic import BaseModel, ConfigDict

from halftone.data.loader.step_schedule import Step
from halftone.metrics import metrics_of
from halftone.models.training_record import EpochRow
from halftone.task import Task
from halftone.train.best import BestEpoch
from halftone.train.optim.step_state import FLOOR
from halftone.train.step import SUMMED_METRICS, StepStats

# Steps in a row that a smaller loss scale could not have saved, after which a run has diverged.
MOST_CONSECUTIVE_SKIPS = 10


class Speed(BaseModel):
    images: int = 0
    seconds: float = 0


class Setup(BaseModel):
    """What a run chose for its device, and must keep to be resumed exactly."""

    precision: str
    accumulation: int
    workers: int


class TrainerState(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    setup: Setup | None = None
    step: int = 0
    seconds: float = 0
    history: list[EpochRow] = []
    # Over the current epoch.
    images: int = 0
    sums: dict[str, float] = dict.fromkeys(SUMMED_METRICS, 0.0)
    skipped_in_epoch: int = 0
    consecutive_skips: int = 0
    updates: int = 0
    loss_scales: list[tuple[int, float]] = []
    best: BestEpoch | None = None
    # On validation before the first step, for a run that starts from a fitted head.
    start: BestEpoch | None = None
    start_metrics: dict[str, float | None] | None = None
    out_of_patience: bool = False
    seconds_to_target: float | None = None
    # The first step of a process or phase pays for autotuning and loading.
    steady: Speed = Speed()
    warming: Speed = Speed()
    peak_memory_mb: float = 0
    # The share of the machine's cores that other programs kept busy.
    other_load: float | None = None

    def count(self, step: Step, stats: StepStats, dynamic_scale: bool) -> None:
        if not self.loss_scales or self.loss_scales[-1][1] != stats.loss_scale:
            self.loss_scales.append((step.index, stats.loss_scale))
        self.skipped_in_epoch += stats.skipped
        scale_can_fall, finite = dynamic_scale and stats.loss_scale > FLOOR, math.isfinite(stats.sums["loss"])
        if step.index == 0 and stats.skipped and scale_can_fall:
            return  # the trainer repeats it
        self.step = step.index + 1
        if finite:
            self.images += step.size
            self.sums = {name: total + stats.sums[name] for name, total in self.sums.items()}
        if stats.skipped:
            self.consecutive_skips += not (scale_can_fall and finite)
        else:
            self.updates += 1
            self.consecutive_skips = 0

    def means(self, task: Task) -> dict[str, float | None]:
        """Of the current epoch. None where nothing was measured, or the mean is not finite."""
        return {
            name: total / self.images if self.images and math.isfinite(total) else None
            for name, total in self.sums.items()
            if name in ("loss", *metrics_of(task))
        }

    def end_epoch(self, row: EpochRow) -> None:
        self.history.append(row)
        self.images, self.sums, self.skipped_in_epoch = 0, dict.fromkeys(SUMMED_METRICS, 0.0), 0

    @property
    def stops_early(self) -> bool:
        return self.out_of_patience or self.seconds_to_target is not None

    @property
    def images_per_s(self) -> float:
        speed = self.steady if self.steady.images else self.warming
        return speed.images / speed.seconds if speed.seconds else 0.0
