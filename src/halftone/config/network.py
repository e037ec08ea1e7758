"""The `network` block of a recipe. Each name is a file in halftone/models/families."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from halftone.core.params import Settings

COMMIT_PATTERN = r"^[0-9a-f]{40}$"
Commit = Annotated[str, Field(pattern=COMMIT_PATTERN)]

Dropout = Annotated[float, Field(ge=0, lt=1)]


class ResNeXtConfig(Settings):
    name: Literal["resnext"]
    cardinality: PositiveInt = 4
    base_width: PositiveInt = 64
    stem_kernel: PositiveInt = 1
    """`cardinality` groups of `base_width` channels. Grey images need a `stem_kernel` of 3."""


class ResNetConfig(Settings):
    name: Literal["resnet"]
    depth: Literal[50, 101, 152] = 50
    stem: Literal["imagenet", "cifar"] = "imagenet"
    zero_last_norm: bool = False
    head_init: Literal["uniform", "normal"] = "uniform"
    """`depth` and `stem` shape it, and `zero_last_norm` starts each block as the identity."""
    dropped_strides: Annotated[int, Field(ge=0, le=2)] | None = None
    """Early strides to drop. Null drops one for inputs of up to 112 px, and two for up to 56 px."""


class VGGConfig(Settings):
    name: Literal["vgg"]
    batch_norm: bool = True
    dropout: Dropout = 0.0
    conv_init: Literal["xavier", "kaiming"] = "xavier"
    """VGG-16, with `batch_norm` or without, and with `dropout` in the classifier."""


class ProxylessWidths(Settings):
    stem: PositiveInt
    first_block: PositiveInt
    stages: list[PositiveInt] = Field(min_length=6, max_length=6)
    head: PositiveInt


class ProxylessConfig(Settings):
    name: Literal["proxyless"]
    architecture: str | dict[str, NonNegativeInt] = "mobile"
    """`mobile`, `gpu`, `cpu`, `mobile_14`, or a JSON file from NNI 1.x or 2.x."""
    widths: str | ProxylessWidths | None = None
    """One of those names, `nni` (the default for NNI's files), or `{stem, first_block, stages, head}`."""
    dropout: Dropout = 0.0
    dropped_strides: Annotated[int, Field(ge=0, le=2)] | None = None
    """`dropout` comes before the head, and strides are dropped as in `resnet`."""


class SpeedrunConfig(Settings):
    name: Literal["speedrun"]
    channels: list[PositiveInt] = Field(default=[64, 256, 256], min_length=1)
    activation: Literal["gelu", "silu"] = "gelu"
    norm_momentum: Annotated[float, Field(gt=0, le=1)] = 0.4
    """The blocks' `channels` and `activation`, and BatchNorm's momentum."""
    norm_eps: PositiveFloat = 1e-5
    """With airbench's 1e-12, a constant channel blows up the gradient."""
    lean_pooling: bool = False
    """The same function with less work."""


class PretrainedConfig(Settings):
    name: Literal["pretrained"]
    model: str = Field(min_length=1)
    commit: Commit | None = None
    """`model` is a timm name, a Hugging Face repository or a folder. `commit` is the same as NAME@COMMIT."""
    download: bool = True
    """`false` takes weights from `init.start_from` alone."""
    head: Literal["random", "fitted"] = "random"
    """`fitted` starts as a logistic regression on the features."""
    frozen: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of layers, from the input, that is not trained."""
    architecture: str | None = None
    arguments: dict[str, Any] = Field(default_factory=dict)
    class_token: bool = False
    licence: str | None = None
    """Taken from the weights unless set: timm's `architecture` and `arguments`, `licence`, and `class_token`,
    which reads that token where timm would average the patches."""

    @model_validator(mode="after")
    def _one_commit(self) -> Self:
        if self.commit and self.model.partition("@")[2] not in ("", self.commit):
            raise ValueError("model and commit name different revisions; keep one of them")
        return self


class CustomConfig(Settings):
    name: Literal["custom"]
    factory: str = Field(pattern=r"^\w+(\.\w+)*:\w+$")
    arguments: dict[str, Any] = Field(default_factory=dict)
    """The `factory` of [your own network](#your-own-network), and its keyword arguments."""


NetworkConfig = Annotated[
    ResNeXtConfig
    | ResNetConfig
    | VGGConfig
    | ProxylessConfig
    | SpeedrunConfig
    | PretrainedConfig
    | CustomConfig,
    Field(discriminator="name"),
]
