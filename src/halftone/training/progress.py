"""The state of a run that lives on the host. With the learner's tensors it is a whole checkpoint."""

import math

from pydantic import BaseModel, ConfigDict, Field

from halftone.formats.training_record import EpochRow
from halftone.training.learner import Outcome
from halftone.training.loss_scale import FLOOR

# Steps in a row that a smaller loss scale could not have saved, after which a run has diverged.
HOPELESS_STEPS = 10


class Tally(BaseModel):
    """Sums over some images."""

    images: int = 0
    loss: float = 0
    top1: float = 0
    top5: float = 0

    def mean(self, name: str) -> float | None:
        value = getattr(self, name) / self.images if self.images else math.nan
        return value if math.isfinite(value) else None


class Best(BaseModel):
    epoch: int
    phase: int
    top1: float
    loss: float


class Speed(BaseModel):
    images: int = 0
    seconds: float = 0


class Progress(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    step: int = 0
    seconds: float = 0
    history: list[EpochRow] = Field(default_factory=list)
    tally: Tally = Field(default_factory=Tally)
    skipped_in_epoch: int = 0
    hopeless_steps: int = 0
    updates: int = 0
    loss_scales: list[tuple[int, float]] = Field(default_factory=list)
    best: Best | None = None
    seconds_to_target: float | None = None
    # The first step of a process or phase pays for autotuning, compiling and loading.
    steady: Speed = Field(default_factory=Speed)
    warming: Speed = Field(default_factory=Speed)
    peak_memory_mb: float = 0

    def count(self, index: int, images: int, outcome: Outcome, dynamic_scale: bool) -> None:
        self.step = index + 1
        if not self.loss_scales or self.loss_scales[-1][1] != outcome.scale:
            self.loss_scales.append((index, outcome.scale))
        if math.isfinite(outcome.loss):
            self.tally.images += images
            self.tally.loss += outcome.loss
            self.tally.top1 += outcome.top1
            self.tally.top5 += outcome.top5
        if outcome.skipped:
            self.skipped_in_epoch += 1
            self.hopeless_steps += not (
                dynamic_scale and outcome.scale > FLOOR and math.isfinite(outcome.loss)
            )
        else:
            self.updates += 1
            self.hopeless_steps = 0

    @property
    def images_per_s(self) -> float:
        speed = self.steady if self.steady.images else self.warming
        return speed.images / speed.seconds if speed.seconds else 0.0
