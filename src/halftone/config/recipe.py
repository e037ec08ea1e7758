"""A recipe: a network, and the way to fit it. A probe takes no training steps, and all others do."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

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

Fraction = Annotated[float, Field(gt=0, le=1)]
Strength = Annotated[float, Field(ge=0, le=1)]
Smoothing = Annotated[float, Field(ge=0, le=0.5)]
Decay = Annotated[float, Field(gt=0, lt=1)]
BatchSize = Annotated[int, Field(ge=2)]
ImageSize = Annotated[int, Field(ge=8)]
Degrees = Annotated[float, Field(ge=0, le=180)]
Magnitude = Annotated[float, Field(ge=0, le=30)]
Balance = Annotated[Literal["none", "loss", "sampling"], AnyCase]
Fit = Annotated[Literal["crop", "whole", "auto"], AnyCase]

# `metrics.check_recipe` validates it, so that the data and feature stages do not depend on the metrics.
MetricName = Annotated[str, AnyCase]

_NEEDS_VALIDATION = "needs a validation split: raise data.val_fraction, or set it to null"


class Init(Settings):
    start_from: str | None = None
    """A model folder, or a `.pt` or `.safetensors` state dict. All but the head must fit."""
    identity: bool = False
    """Start 3×3 convolutions as copies of their input."""
    whitening_images: NonNegativeInt = 0
    whitening_bias_epochs: PositiveFloat = 3
    """A whitening layer before a built-in network, fitted on `whitening_images`. Only its bias trains, for so
    many epochs."""
    head_decay: PositiveFloat | None = None
    """The L2 penalty of a fitted head. Null chooses it on validation."""


class Loss(Settings):
    smoothing: Smoothing = 0.0
    smoothing_over: Literal["all", "others"] = "all"
    """Label `smoothing`, spread over `all` classes or the `others`."""
    scale: Literal["dynamic"] | PositiveFloat = "dynamic"
    """For fp16: `dynamic`, or a fixed number."""


class Augment(Settings):
    crop: Literal["shift", "resized"] = "shift"
    padding: NonNegativeInt = 4
    pad_mode: Literal["zeros", "reflect"] = "zeros"
    min_area: Fraction = 0.08
    """`crop`: `shift` pads by `padding` pixels in `pad_mode`, and crops; `resized` keeps at least
    `min_area`."""
    flip: Literal["random", "alternating", "none"] = "random"
    flip_vertical: bool = False
    """`flip` mirrors at `random`, `alternating` by epoch, or `none`. Vertical flips affect half of the
    images."""
    rotate: Degrees = 0.0
    """By up to so many degrees either way. Corners are filled by reflection."""
    randaugment: Magnitude = 0.0
    """Two of torchvision's 14 operations for each image, in a fixed order, at this magnitude from 0 to 30."""
    erase: Strength = 0.0
    """The probability of blanking a box of 2 to 33 % of the image."""
    brightness: Strength = 0.0
    contrast: Strength = 0.0
    saturation: Strength = 0.0
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """Jitter of `brightness`, `contrast`, `saturation` and `hue`, as in torchvision."""
    mixup: NonNegativeFloat = 0.0
    cutmix: NonNegativeFloat = 0.0
    """The beta distribution's α for `mixup` or `cutmix`; 0 is off. With both, each batch gets one of them."""


class Normalize(Settings):
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)
    """Each channel's `mean` and deviation, on the 0–1 scale."""


class Evaluation(Settings):
    every: PositiveInt = 1
    batch_size: PositiveInt = 250
    """Validate `every` so many epochs, and after the last."""
    resize_ratio: Annotated[float, Field(ge=1)] = 1.0
    squash: bool = False
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    """Scale the short side (with `squash`, both) to `resize_ratio` times the crop, then cut the centre."""
    tta: Literal["none", "mirror", "mirror_shift"] = "none"
    tta_below: Fraction = 1.0
    """Test-time augmentation (`tta`; `mirror_shift` has six views), for answers with a lower probability."""


class Phase(Settings):
    from_epoch: NonNegativeInt
    image_size: ImageSize
    batch_size: BatchSize
    min_area: Fraction | None = None
    rectangular: bool = False


class Stop(Settings):
    metric: MetricName = "top1"
    target: Fraction | None = None
    """Stop once the validation `metric` reaches this fraction, and report the time it took."""
    extra_epochs: NonNegativeInt = 0
    """Go on at the final learning rate while the target is not met. Ignored under a top-level `epochs`."""


class Distil(Settings):
    temperature: PositiveFloat = 2.0
    """Softens the probabilities of teacher and student before they are compared."""
    label_weight: NonNegativeFloat = 0.3
    """The weight of the usual loss, on the images that have a label."""
    feature_weight: NonNegativeFloat = 8.0
    """The weight of the cosine distance to the teacher's features."""
    batch_statistics: bool = True
    """BatchNorm's statistics follow the data in the layers that are trained. `false` keeps the pretrained
    ones, and needs a learning rate about a fifth as high."""


class Recipe(Settings):
    """What ProbeRecipe and TrainedRecipe share."""

    network: NetworkConfig
    """One of the kinds below."""
    width: PositiveFloat = 1.0
    """Multiplies the channels, rounded to multiples of 8. Pretrained networks ignore it."""
    image_size: ImageSize
    enlarge: bool = False
    """`image_size` shrinks to the data's, unless `enlarge` scales smaller images up."""
    fit: Fit = "crop"
    """`whole` squeezes the image into the square, and its resized crops keep at least 90 %. `auto` does so
    where a central `crop` would lose over 35 % on average."""
    balance: Balance = "none"
    """`loss` weights each class (or each label's positives) by its rarity. `sampling` draws each class
    equally often, going by an image's rarest label."""
    metric: MetricName | None = None
    """Chooses the best checkpoint on validation: `loss` or any score. Null is `top1`, `balanced_top1` under a
    `balance`, and `map` for several labels. Without validation the last weights are kept."""
    patience: PositiveInt | None = None
    """Stop after so many epochs without a gain in `metric`. At an equal value, a lower loss is a gain."""
    init: Init = Init()
    loss: Loss = Loss()
    augment: Augment = Augment()
    normalize: Normalize = Normalize()
    evaluation: Evaluation = Evaluation()

    @property
    def fits_head(self) -> bool:
        return isinstance(self.network, PretrainedConfig) and self.network.head == "fitted"

    def monitor(self, task: str) -> str:
        usual = "map" if task == "multi_label" else "top1" if self.balance == "none" else "balanced_top1"
        return self.metric or usual

    def all_phases(self) -> list[Phase]:
        """At least one, each with the batch size that it really has."""
        return [
            Phase(from_epoch=0, image_size=self.image_size, batch_size=max(2, self.evaluation.batch_size))
        ]

    def check_possible(self, variant: str, validates: bool) -> None:
        if self.patience and not validates:
            raise HalftoneError(f"training.patience {_NEEDS_VALIDATION}")

    @model_validator(mode="after")
    def _init_suits_network(self) -> Self:
        if self.init.head_decay and not self.fits_head:
            raise ValueError("init.head_decay needs network.head: fitted")
        if self.init.whitening_images and self.network.name in ("pretrained", "custom"):
            raise ValueError(f"init.whitening_images: a {self.network.name} network takes plain RGB; set 0")
        return self


class ProbeRecipe(Recipe):
    """A frozen backbone, with a head that is fitted in one go on its stored features."""

    teacher: ClassVar[None] = None

    @model_validator(mode="before")
    @classmethod
    def _takes_no_steps(cls, block: Any) -> Any:
        if isinstance(block, Mapping) and (given := [key for key in block if key in STEP_KEYS]):
            raise ValueError(f"a probe's head is fitted in one go, so it takes no {', '.join(given)}")
        return block

    @model_validator(mode="after")
    def _sees_stored_features(self) -> Self:
        if self.augment.mixup or self.augment.cutmix or self.evaluation.tta != "none":
            raise ValueError("a probe sees each image's stored features, so it takes no mixup, cutmix or tta")
        return self


class TrainedRecipe(Recipe):
    """A network that is trained by gradient steps."""

    epochs: PositiveInt
    batch_size: BatchSize
    """`epochs`, and the batch over all workers and accumulation steps."""
    optimizer: OptimizerConfig
    schedule: ScheduleConfig
    """One of the kinds of `optimizer` and `schedule` below."""
    phases: list[Phase] = Field(default_factory=list)
    """Each has `from_epoch`, `image_size`, `batch_size`, and may have `min_area` and `rectangular`
    validation. They scale so that the last has the run's image size, the first its batch size, and each at
    least one step."""
    drop_last: bool = False
    """Leave out an epoch's incomplete batch. Otherwise a last batch of one joins the one before."""
    accumulation: PositiveInt = 1
    """Passes for each worker's batch, to save memory. On a GPU it rises by itself if a batch does not fit."""
    clip_norm: PositiveFloat | None = None
    """Limit on the norm of the unscaled gradients."""
    average_decay: Decay | None = None
    average_from_epoch: NonNegativeFloat = 0
    """Validate and save a moving average of the weights with `average_decay`, from this epoch on."""
    half_weights: bool = False
    """Keep convolution and linear weights in the half type, with no fp32 copies. Not with Adam."""
    stop: Stop = Stop()
    teacher: str | None = None
    """The variant to learn from, on labelled and unlabelled images. It is trained first."""
    distil: Distil = Distil()

    @property
    def schedule_epochs(self) -> int:
        return self.schedule.epochs or self.epochs

    def all_phases(self) -> list[Phase]:
        phases = self.phases or [Phase(from_epoch=0, image_size=self.image_size, batch_size=self.batch_size)]
        sizes = (max(2, round(phase.batch_size * self.batch_size / phases[0].batch_size)) for phase in phases)
        return [phase.model_copy(update={"batch_size": n}) for phase, n in zip(phases, sizes, strict=True)]

    def check_possible(self, variant: str, validates: bool) -> None:
        if self.stop.target and not validates:
            raise HalftoneError(f"recipes.{variant}.stop.target {_NEEDS_VALIDATION}")
        super().check_possible(variant, validates)

    @model_serializer(mode="wrap")
    def _distil_only_with_a_teacher(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unused = () if self.teacher else ("teacher", "distil")
        return {key: value for key, value in dump(self).items() if key not in unused}

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.teacher is not None and not self.fits_head:
            raise ValueError("teacher: a student is a pretrained network with head: fitted")
        if self.teacher and self.init.head_decay:
            raise ValueError("init.head_decay: a student's head is fitted to its teacher, and takes none")
        if self.teacher is None and self.distil != Distil():
            raise ValueError("distil needs a teacher")
        if getattr(self.optimizer, "layer_decay", 1) < 1 and self.network.name != "pretrained":
            raise ValueError("optimizer.layer_decay is for pretrained networks")
        length, warmup = self.schedule_epochs, getattr(self.schedule, "warmup_epochs", 0)
        starts = [phase.from_epoch for phase in self.phases]
        if starts and (starts[0] != 0 or any(a >= b for a, b in pairwise([*starts, length]))):
            raise ValueError(f"phases: from_epoch must start at 0 and rise, below schedule.epochs ({length})")
        if self.network.name == "vgg" and len({phase.image_size for phase in self.phases}) > 1:
            raise ValueError("phases: VGG's classifier takes one image size only")
        if warmup >= length:
            raise ValueError(f"schedule.warmup_epochs must be below schedule.epochs ({length})")
        if (getattr(self.schedule, "until_epoch", None) or length) <= warmup:
            raise ValueError("schedule.until_epoch must be above schedule.warmup_epochs")
        if self.average_decay and self.average_from_epoch >= length:
            raise ValueError(f"average_from_epoch must be below schedule.epochs ({length})")
        if self.half_weights and self.optimizer.name in ("adam", "adamw"):
            raise ValueError("half_weights: Adam's moments underflow in half precision; use sgd or muon")
        return self


# For fields of pydantic models, which would cut a plain `Recipe` down to the shared keys.
AnyRecipe = ProbeRecipe | TrainedRecipe
STEP_KEYS = TrainedRecipe.model_fields.keys() - Recipe.model_fields.keys()


def recipe_type(block: Mapping[str, Any]) -> type[AnyRecipe]:
    network = block.get("network")
    frozen = isinstance(network, Mapping) and (network.get("head"), network.get("frozen")) == ("fitted", 1)
    return ProbeRecipe if frozen else TrainedRecipe


def keys_of_kind(block: str, kind: object) -> dict[str, Any]:
    """The fields of the `network`, `optimizer` or `schedule` with this `name`. Empty for an unknown one."""
    kinds = (model.model_fields for model in get_args(TrainedRecipe.model_fields[block].annotation))
    return next((fields for fields in kinds if kind in get_args(fields["name"].annotation)), {})
