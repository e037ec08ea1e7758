"""One block under `recipes` in params.yaml."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from halftone.config.network import NetworkConfig, PretrainedConfig
from halftone.config.optimization import OptimizerConfig, ScheduleConfig
from halftone.core.errors import HalftoneError
from halftone.core.params import AnyCase, Settings

MicroBatch = Annotated[float, Field(gt=0, le=1)]
Strength = Annotated[float, Field(ge=0, le=1)]
Smoothing = Annotated[float, Field(ge=0, le=0.5)]
Decay = Annotated[float, Field(gt=0, lt=1)]
BatchSize = Annotated[int, Field(ge=2)]
ImageSize = Annotated[int, Field(ge=8)]
Degrees = Annotated[float, Field(ge=0, le=180)]
Magnitude = Annotated[float, Field(ge=0, le=30)]
Balance = Annotated[Literal["none", "loss", "sampling"], AnyCase]
Fit = Annotated[Literal["crop", "whole", "auto"], AnyCase]

# A probe takes no steps. These stand in for the keys that others need, and are never shown or stored.
_NO_STEPS = {
    "epochs": 1,
    "batch_size": 2,
    "optimizer": {"name": "sgd", "lr": 1},
    "schedule": {"name": "constant"},
}
STEP_KEYS = (
    *(*_NO_STEPS, "phases", "drop_last", "accumulation", "clip_norm", "half_weights"),
    *("average_decay", "average_from_epoch", "stop"),
)


# `metrics.check_recipe` validates it, so that the data and feature stages do not depend on the metrics.
MetricName = Annotated[str, AnyCase]


class Init(Settings):
    start_from: str | None = None
    identity: bool = False
    whitening_images: NonNegativeInt = 0
    whitening_bias_epochs: PositiveFloat = 3
    # The L2 penalty of a fitted head. None chooses it on validation.
    head_decay: PositiveFloat | None = None


class Loss(Settings):
    smoothing: Smoothing = 0.0
    smoothing_over: Literal["all", "others"] = "all"
    scale: Literal["dynamic"] | PositiveFloat = "dynamic"


class Augment(Settings):
    crop: Literal["shift", "resized"] = "shift"
    padding: NonNegativeInt = 4
    pad_mode: Literal["zeros", "reflect"] = "zeros"
    min_area: MicroBatch = 0.08
    flip: Literal["random", "alternating", "none"] = "random"
    flip_vertical: bool = False
    rotate: Degrees = 0.0
    randaugment: Magnitude = 0.0
    erase: Strength = 0.0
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
    tta_below: MicroBatch = 1.0


class Phase(Settings):
    from_epoch: NonNegativeInt
    image_size: ImageSize
    batch_size: BatchSize
    min_area: MicroBatch | None = None
    rectangular: bool = False


class Stop(Settings):
    metric: MetricName = "top1"
    target: MicroBatch | None = None
    # Epochs at the final rate after the schedule's end, while the target is not met.
    extra_epochs: NonNegativeInt = 0


class Distil(Settings):
    temperature: PositiveFloat = 2.0
    """Softens the probabilities of teacher and student before they are compared."""
    label_weight: NonNegativeFloat = 0.3
    """The weight of the usual loss, on the images that have a label."""
    feature_weight: NonNegativeFloat = 8.0
    """The weight of the cosine distance to the teacher's features."""


class Recipe(Settings):
    network: NetworkConfig
    width: PositiveFloat = 1.0
    epochs: PositiveInt
    batch_size: BatchSize
    image_size: ImageSize
    enlarge: bool = False
    # `auto` is `whole` where a crop would lose much of the images.
    fit: Fit = "crop"
    balance: Balance = "none"
    # On validation, it chooses the weights to keep. None follows the task and `balance`.
    metric: MetricName | None = None
    patience: PositiveInt | None = None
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
    teacher: str | None = None
    """The variant to learn from, on labelled and unlabelled images. It is trained first."""
    distil: Distil = Distil()
    """The loss of a recipe that has a teacher."""

    @property
    def schedule_epochs(self) -> int:
        return self.schedule.epochs or self.epochs

    @property
    def fits_head(self) -> bool:
        return isinstance(self.network, PretrainedConfig) and self.network.head == "fitted"

    @property
    def is_probe(self) -> bool:
        return isinstance(self.network, PretrainedConfig) and self.fits_head and self.network.frozen == 1

    def monitor(self, task: str) -> str:
        usual = "map" if task == "multi_label" else "top1" if self.balance == "none" else "balanced_top1"
        return self.metric or usual

    def check_possible(self, variant: str, validates: bool, task: str | None = None) -> None:
        key = f"recipes.{variant}"
        for name, value in ((f"{key}.stop.target", self.stop.target), ("training.patience", self.patience)):
            if value and not validates:
                raise HalftoneError(
                    f"{name} needs a validation split, since the test split never stops a run: raise "
                    "data.val_fraction, or set it to null"
                )

    @model_validator(mode="before")
    @classmethod
    def _probe_takes_no_steps(cls, block: Any) -> Any:
        network = block.get("network") if isinstance(block, Mapping) else None
        if not isinstance(network, Mapping) or (network.get("head"), network.get("frozen")) != ("fitted", 1):
            return block
        if given := [key for key in STEP_KEYS if key in block]:
            raise ValueError(f"a probe's head is fitted in one go, so it takes no {', '.join(given)}")
        return {**block, **_NO_STEPS}

    @model_serializer(mode="wrap")
    def _without_stand_ins(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unused = (*(STEP_KEYS if self.is_probe else ()), *(() if self.teacher else ("teacher", "distil")))
        return {key: value for key, value in dump(self).items() if key not in unused}

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if getattr(self.optimizer, "layer_decay", 1) < 1 and self.network.name != "pretrained":
            raise ValueError("optimizer.layer_decay is for pretrained networks")
        if self.is_probe and (self.augment.mixup or self.augment.cutmix or self.evaluation.tta != "none"):
            raise ValueError("a probe sees each image's stored features, so it takes no mixup, cutmix or tta")
        if self.init.head_decay and not self.fits_head:
            raise ValueError("init.head_decay needs network.head: fitted")
        if self.teacher is not None and (self.is_probe or not self.fits_head):
            raise ValueError(
                "teacher: a student is a pretrained network with head: fitted, and frozen below 1"
            )
        if self.teacher and self.init.head_decay:
            raise ValueError("init.head_decay: a student's head is fitted to its teacher, and takes none")
        if self.teacher is None and self.distil != Distil():
            raise ValueError("distil needs a teacher")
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


def keys_of_kind(block: str, kind: object) -> dict[str, Any]:
    """The fields of the `network`, `optimizer` or `schedule` with this `name`. Empty for an unknown one."""
    kinds = (model.model_fields for model in get_args(Recipe.model_fields[block].annotation))
    return next((fields for fields in kinds if kind in get_args(fields["name"].annotation)), {})
