"""One block under `recipes` in params.yaml."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from halftone.config.network import NetworkConfig
from halftone.config.optimization import OptimizerConfig, ScheduleConfig
from halftone.core.errors import HalftoneError
from halftone.core.params import Settings, unknown_choice
from halftone.tasks.metrics import ACCURACIES, HEADLINE_METRIC

Share = Annotated[float, Field(gt=0, le=1)]
Strength = Annotated[float, Field(ge=0, le=1)]
Smoothing = Annotated[float, Field(ge=0, le=0.5)]
Decay = Annotated[float, Field(gt=0, lt=1)]
BatchSize = Annotated[int, Field(ge=2)]
ImageSize = Annotated[int, Field(ge=8)]


class Init(Settings):
    start_from: str | None = None
    identity: bool = False
    whitening_images: NonNegativeInt = 0
    whitening_bias_epochs: PositiveFloat = 3


class Loss(Settings):
    smoothing: Smoothing = 0.0
    smoothing_over: Literal["all", "others"] = "all"
    scale: Literal["dynamic"] | PositiveFloat = "dynamic"


class Augment(Settings):
    crop: Literal["shift", "resized"] = "shift"
    padding: NonNegativeInt = 4
    pad_mode: Literal["zeros", "reflect"] = "zeros"
    min_area: Share = 0.08
    flip: Literal["random", "alternating", "none"] = "random"
    brightness: Strength = 0.0
    contrast: Strength = 0.0
    saturation: Strength = 0.0
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    mixup: NonNegativeFloat = 0.0
    cutmix: NonNegativeFloat = 0.0


class Normalize(Settings):
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)


class Evaluation(Settings):
    every: PositiveInt = 1
    batch_size: PositiveInt = 250
    resize_ratio: Annotated[float, Field(ge=1)] = 1.0
    squash: bool = False
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    tta: Literal["none", "mirror", "mirror_shift"] = "none"
    tta_below: Share = 1.0


class Phase(Settings):
    from_epoch: NonNegativeInt
    image_size: ImageSize
    batch_size: BatchSize
    min_area: Share | None = None
    rectangular: bool = False


class Stop(Settings):
    metric: str = HEADLINE_METRIC
    target: Share | None = None
    # Epochs at the final rate after the schedule's end, while the target is not met.
    extra_epochs: NonNegativeInt = 0

    @field_validator("metric")
    @classmethod
    def _known_metric(cls, metric: str) -> str:
        if metric not in ACCURACIES:
            raise ValueError(unknown_choice("metric", metric, list(ACCURACIES)))
        return metric

    def check_possible(self, variant: str, validates: bool) -> None:
        if self.target and not validates:
            raise HalftoneError(
                f"recipes.{variant}.stop.target needs a validation split, since the test split never "
                "stops a run: raise data.val_fraction, or set the target to null"
            )


class Recipe(Settings):
    network: NetworkConfig
    width: PositiveFloat = 1.0
    epochs: PositiveInt
    batch_size: BatchSize
    image_size: ImageSize
    enlarge: bool = False
    phases: list[Phase] = Field(default_factory=list)
    drop_last: bool = False
    accumulation: PositiveInt = 1
    clip_norm: PositiveFloat | None = None
    average_decay: Decay | None = None
    average_from_epoch: NonNegativeFloat = 0
    half_weights: bool = False
    init: Init = Init()
    optimizer: OptimizerConfig
    schedule: ScheduleConfig
    loss: Loss = Loss()
    augment: Augment = Augment()
    normalize: Normalize = Normalize()
    evaluation: Evaluation = Evaluation()
    stop: Stop = Stop()

    @property
    def schedule_epochs(self) -> int:
        return self.schedule.epochs or self.epochs

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        length = self.schedule_epochs
        starts = [phase.from_epoch for phase in self.phases]
        if starts and (starts[0] != 0 or any(a >= b for a, b in pairwise([*starts, length]))):
            raise ValueError(f"phases: from_epoch must start at 0 and rise, below schedule.epochs ({length})")
        if self.network.name == "vgg" and len({phase.image_size for phase in self.phases}) > 1:
            raise ValueError("phases: VGG's classifier takes one image size only")
        if getattr(self.schedule, "warmup_epochs", 0) >= length:
            raise ValueError(f"schedule.warmup_epochs must be below schedule.epochs ({length})")
        if (getattr(self.schedule, "until_epoch", None) or length) <= getattr(
            self.schedule, "warmup_epochs", 0
        ):
            raise ValueError("schedule.until_epoch must be above schedule.warmup_epochs")
        if self.average_decay and self.average_from_epoch >= length:
            raise ValueError(f"average_from_epoch must be below schedule.epochs ({length})")
        if self.init.whitening_images and self.network.name in ("pretrained", "custom"):
            raise ValueError(
                f"init.whitening_images: a {self.network.name} network takes plain RGB; set it to 0"
            )
        if self.half_weights and self.optimizer.name in ("adam", "adamw"):
            raise ValueError("half_weights: Adam's moments underflow in half precision; use sgd or muon")
        return self
