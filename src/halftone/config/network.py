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


class ResNetConfig(Settings):
    name: Literal["resnet"]
    depth: Literal[50, 101, 152] = 50
    stem: Literal["imagenet", "cifar"] = "imagenet"
    zero_last_norm: bool = False
    head_init: Literal["uniform", "normal"] = "uniform"
    dropped_strides: Annotated[int, Field(ge=0, le=2)] | None = None


class VGGConfig(Settings):
    name: Literal["vgg"]
    batch_norm: bool = True
    dropout: Dropout = 0.0
    conv_init: Literal["xavier", "kaiming"] = "xavier"


class ProxylessWidths(Settings):
    stem: PositiveInt
    first_block: PositiveInt
    stages: list[PositiveInt] = Field(min_length=6, max_length=6)
    head: PositiveInt


class ProxylessConfig(Settings):
    name: Literal["proxyless"]
    # A published network's name, a JSON file that NNI exported, or that file's content.
    architecture: str | dict[str, NonNegativeInt] = "mobile"
    # A published network's name, or `nni`; null is the architecture's own.
    widths: str | ProxylessWidths | None = None
    dropout: Dropout = 0.0
    dropped_strides: Annotated[int, Field(ge=0, le=2)] | None = None


class SpeedrunConfig(Settings):
    name: Literal["speedrun"]
    channels: list[PositiveInt] = Field(default=[64, 256, 256], min_length=1)
    activation: Literal["gelu", "silu"] = "gelu"
    norm_momentum: Annotated[float, Field(gt=0, le=1)] = 0.4
    # airbench's 1e-12 lets a channel that is constant over a batch blow the gradient up.
    norm_eps: PositiveFloat = 1e-5
    # The same function with fewer multiplications and bytes: see models/pooling.py.
    lean_pooling: bool = False


class PretrainedConfig(Settings):
    name: Literal["pretrained"]
    # A timm name, a repository on Hugging Face's hub, or a folder. The first two may end in @REVISION.
    model: str = Field(min_length=1)
    # The hub's. The plan moves it here from `model`, or from the project's pins.
    commit: Commit | None = None
    download: bool = True
    # `fitted` starts as a logistic regression on the backbone's features.
    head: Literal["random", "fitted"] = "random"
    # The share of the backbone's layers, from the input, that is not trained.
    frozen: Annotated[float, Field(ge=0, le=1)] = 0.0
    # What timm builds. The plan takes the rest from `model`, so that a trained model needs no other file.
    architecture: str | None = None
    arguments: dict[str, Any] = Field(default_factory=dict)
    # Read a transformer's class token, also where timm would average its patches.
    class_token: bool = False
    licence: str | None = None

    @model_validator(mode="after")
    def _one_commit(self) -> Self:
        if self.commit and self.model.partition("@")[2] not in ("", self.commit):
            raise ValueError("model and commit name different revisions; keep one of them")
        return self


class CustomConfig(Settings):
    name: Literal["custom"]
    factory: str = Field(pattern=r"^\w+(\.\w+)*:\w+$")
    arguments: dict[str, Any] = Field(default_factory=dict)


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
