"""The `optimizer` and `schedule` blocks of a recipe."""

from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from halftone.core.params import Settings

Momentum = Annotated[float, Field(ge=0, lt=1)]


class _Optimizer(Settings):
    lr: PositiveFloat
    # The quick preset adjusts this, never `lr`, so that setting `lr` always has an effect.
    lr_scale: PositiveFloat = 1.0
    # The batch size that `lr` was tuned for; the rate follows the batch in proportion. Null: it does not.
    lr_batch_size: PositiveInt | None = None
    momentum: Momentum = 0.9


class _Decaying(_Optimizer):
    weight_decay: NonNegativeFloat = 0.0
    no_decay: list[Literal["norm", "bias"]] = Field(default_factory=list)
    head_lr_scale: PositiveFloat = 1.0
    # Each layer's rate over the next one's, in a pretrained network.
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0


class SGDConfig(_Decaying):
    name: Literal["sgd"]
    nesterov: bool = False


class AdamConfig(_Decaying):
    name: Literal["adam", "adamw"]


class MuonConfig(_Optimizer):
    """Muon for the filters; Nesterov SGD for the head and all else."""

    name: Literal["muon"]
    head_lr: PositiveFloat
    other_lr: PositiveFloat
    sgd_momentum: Momentum = 0.85
    # Rate × weight decay of the SGD groups.
    sgd_decay_per_step: NonNegativeFloat = 0.0


OptimizerConfig = Annotated[SGDConfig | AdamConfig | MuonConfig, Field(discriminator="name")]


class _Schedule(Settings):
    # The length that warm-ups, milestones and phases are written for; they stretch to the run's.
    epochs: PositiveInt | None = None


class ConstantSchedule(_Schedule):
    name: Literal["constant"]


class LinearSchedule(_Schedule):
    name: Literal["linear"]
    warmup_epochs: NonNegativeFloat = 0
    # Where the line would reach zero; null is the schedule's end.
    until_epoch: PositiveFloat | None = None
    floor: NonNegativeFloat = 0


class OneCycleSchedule(_Schedule):
    name: Literal["one_cycle"]
    rise: Annotated[float, Field(gt=0, lt=1)] = 0.3
    start: PositiveFloat = 0.04
    end: NonNegativeFloat = 4e-6
    momentum_at_peak: Momentum = 0.85


class QuadraticSchedule(_Schedule):
    name: Literal["warmup_quadratic"]
    warmup_epochs: NonNegativeFloat = 0
    start: NonNegativeFloat = 0.1


class CosineSchedule(_Schedule):
    name: Literal["cosine"]
    per: Literal["step", "epoch"] = "step"
    warmup_epochs: NonNegativeFloat = 0
    floor: NonNegativeFloat = 0
    counted_from: Literal["warmup_end", "start"] = "warmup_end"


class MilestoneSchedule(_Schedule):
    name: Literal["milestones"]
    warmup_epochs: NonNegativeFloat = 0
    milestones: list[PositiveFloat]
    gamma: PositiveFloat = 0.1


class Ramp(Settings):
    until_epoch: PositiveInt
    start: NonNegativeFloat
    end: NonNegativeFloat


class PiecewiseSchedule(_Schedule):
    name: Literal["piecewise"]
    per: Literal["step", "epoch"] = "epoch"
    ramps: list[Ramp] = Field(min_length=1)

    @field_validator("ramps")
    @classmethod
    def _in_order(cls, ramps: list[Ramp]) -> list[Ramp]:
        if any(first.until_epoch >= second.until_epoch for first, second in pairwise(ramps)):
            raise ValueError("until_epoch must rise from ramp to ramp")
        return ramps


ScheduleConfig = Annotated[
    ConstantSchedule
    | LinearSchedule
    | OneCycleSchedule
    | QuadraticSchedule
    | CosineSchedule
    | MilestoneSchedule
    | PiecewiseSchedule,
    Field(discriminator="name"),
]
