"""The `optimizer` and `schedule` blocks of a recipe."""

from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from halftone.core.params import Settings

Momentum = Annotated[float, Field(ge=0, lt=1)]


class _Optimizer(Settings):
    lr: PositiveFloat
    lr_scale: PositiveFloat = 1.0
    """The learning rate is `lr` times `lr_scale`. Quick blocks change only the scale."""
    batch_norm_lr_scale: PositiveFloat = 1.0
    """A further factor on the learning rate, for a network that has BatchNorm."""
    lr_batch_size: PositiveInt | None = None
    """If set, learning rates grow with the real batch size over this one, except for Muon's filters."""
    momentum: Momentum = 0.9
    """For Adam, β₁."""


class _Decaying(_Optimizer):
    weight_decay: NonNegativeFloat = 0.0
    no_decay: list[Literal["norm", "bias"]] = Field(default_factory=list)
    """`weight_decay`, and the parameters that are exempt."""
    head_lr_scale: PositiveFloat = 1.0
    """A factor on the head's learning rate."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """In a pretrained network, each layer's learning rate over the next one's."""


class SGDConfig(_Decaying):
    name: Literal["sgd"]
    nesterov: bool = False
    """Nesterov momentum."""


class AdamConfig(_Decaying):
    name: Literal["adam", "adamw"]


class MuonConfig(_Optimizer):
    name: Literal["muon"]
    head_lr: PositiveFloat
    other_lr: PositiveFloat
    sgd_momentum: Momentum = 0.85
    sgd_decay_per_step: NonNegativeFloat = 0.0
    """Muon trains the filters at `lr`. Nesterov SGD trains the rest, with `head_lr`, `other_lr`,
    `sgd_momentum` and this product of learning rate and weight decay."""


OptimizerConfig = Annotated[SGDConfig | AdamConfig | MuonConfig, Field(discriminator="name")]


class _Schedule(Settings):
    epochs: PositiveInt | None = None
    """The length that warm-ups, milestones and phases are written for. They stretch to the run's length."""


class ConstantSchedule(_Schedule):
    name: Literal["constant"]


class LinearSchedule(_Schedule):
    name: Literal["linear"]
    warmup_epochs: NonNegativeFloat = 0
    until_epoch: PositiveFloat | None = None
    floor: NonNegativeFloat = 0
    """After `warmup_epochs`, a line to zero at `until_epoch` or the end, but not below `floor`."""


class OneCycleSchedule(_Schedule):
    name: Literal["one_cycle"]
    rise: Annotated[float, Field(gt=0, lt=1)] = 0.3
    start: PositiveFloat = 0.04
    end: NonNegativeFloat = 4e-6
    momentum_at_peak: Momentum = 0.85
    """From `start` up for the share `rise` of the run, then down to `end`. Momentum moves the other way."""


class QuadraticSchedule(_Schedule):
    name: Literal["warmup_quadratic"]
    warmup_epochs: NonNegativeFloat = 0
    start: NonNegativeFloat = 0.1
    """Rises from `start` for `warmup_epochs`, then falls quadratically."""


class CosineSchedule(_Schedule):
    name: Literal["cosine"]
    per: Literal["step", "epoch"] = "step"
    warmup_epochs: NonNegativeFloat = 0
    floor: NonNegativeFloat = 0
    counted_from: Literal["warmup_end", "start"] = "warmup_end"
    """After `warmup_epochs`, falls to `floor`, changing `per` step or epoch."""


class MilestoneSchedule(_Schedule):
    name: Literal["milestones"]
    warmup_epochs: NonNegativeFloat = 0
    milestones: list[PositiveFloat]
    gamma: PositiveFloat = 0.1
    """After `warmup_epochs`, multiplied by `gamma` at each epoch in `milestones`."""


class Ramp(Settings):
    until_epoch: PositiveInt
    start: NonNegativeFloat
    end: NonNegativeFloat


class PiecewiseSchedule(_Schedule):
    name: Literal["piecewise"]
    per: Literal["step", "epoch"] = "epoch"
    ramps: list[Ramp] = Field(min_length=1)
    """Lines, each as `{until_epoch, start, end}`, followed `per` step or epoch."""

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
