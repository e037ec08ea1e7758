"""The parameters that choose and prepare the data."""

import codecs
import math
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from halftone.config.layout import Layout
from halftone.core.params import AnyCase, Params, Settings, validate

# Room for a crop at evaluation, as 256 gives to 224.
_CROP_MARGIN = 1.15


class DataSettings(Settings):
    """The `data:` block."""

    val_fraction: float = Field(0.1, ge=0, lt=1)
    test_fraction: float = Field(0.2, gt=0, lt=1)
    """The shares to cut for validation (`val_fraction`, of train; 0 cuts none) and test, where the data has
    none."""
    split_seed: int = 0
    """Decides the splits and `limit`. `seed` does not."""
    split_method: Annotated[Literal["auto", "stable", "exact"], AnyCase] = "auto"
    """`stable` moves no image when others are added; `exact` holds the shares. See
    [Splits](data.md#splits)."""
    copies: Annotated[Literal["altered", "exact"], AnyCase] = "altered"
    """Which copies stay in one split. `exact` skips the search for resized, mirrored and cropped ones."""
    image_size: int | None = Field(None, ge=8, le=4096)
    """Overrides the recipes' input size, and raises `stored_size` to 1.15 times itself if that is more."""
    stored_size: int = Field(352, ge=8, le=8192)
    storage: Annotated[Literal["auto", "raw", "jpeg"], AnyCase] = "auto"
    """Images with a longer short side than `stored_size` are shrunk to it, and stored in this form."""
    value_range: tuple[float, float] | None = None
    """`[black, white]` for 16-bit and float images. Null finds it from the data."""
    on_bad_image: Annotated[Literal["fail", "skip"], AnyCase] = "fail"
    """What to do with a file that cannot be read."""
    labels_from: Annotated[Literal["auto", "folders", "table", "none"], AnyCase] = "auto"
    """Where the labels are, if the data has several candidates. `none` ignores them all."""
    labels_file: str | None = None
    """The table or sheet with the labels, as a path within the dataset."""
    labels_encoding: str | None = None
    """The code page of text tables and of names in a zip, such as `cp1252` or `shift_jis`."""
    file_column: str | None = None
    label_column: str | list[str] | None = None
    label_separator: str | None = Field(None, min_length=1)
    """A table's `file_column` and `label_column` (or a list), and what separates several labels in a cell."""
    uncertain: Annotated[Literal["fail", "negative", "positive", "skip"], AnyCase] = "fail"
    """What an uncertain cell in columns of 0 and 1 counts as."""
    unlabelled: list[str] | None = None
    """The folder names and labels that mean "no label yet". Null is the usual ones, such as `no_label`."""
    group_column: str | None = None
    """A column of any table, such as a patient. Each group stays in one split."""
    task: Annotated[Literal["auto", "single_label", "multi_label"], AnyCase] = "auto"
    """One label an image, or several."""
    exclude: list[str] = Field(default_factory=list)
    """Patterns of files to leave out."""
    corrections: str | None = None
    """A table of [corrections](data.md#corrections) and new labels. `halftone init` sets
    `corrections.csv`."""
    rename: dict[str, str | None] = Field(default_factory=dict)
    """Each class's new name, which may be another class's. Null makes its images unlabelled."""
    layout: Layout | None = None
    """A list of [parts](#a-part-of-datalayout) that say where the images and labels are. It replaces
    detection."""

    @field_validator("exclude", mode="before")
    @classmethod
    def _one_pattern_or_none(cls, patterns: object) -> object:
        return [patterns] if isinstance(patterns, str) else patterns or []

    @field_validator("unlabelled", mode="before")
    @classmethod
    def _one_name_or_several(cls, names: object) -> object:
        return [names] if isinstance(names, str | int) else names

    @field_validator("rename", mode="before")
    @classmethod
    def _names_as_text(cls, names: object) -> object:
        for name in (*names, *names.values()) if isinstance(names, dict) else ():
            if isinstance(name, bool):
                raise ValueError("has true or false for a class. Put that name in quotes")
            if isinstance(name, str) and not name.strip():
                raise ValueError("has an empty name. Write null to make a class unlabelled")
        return {} if names is None else names

    @field_validator("value_range")
    @classmethod
    def _black_below_white(cls, values: tuple[float, float] | None) -> tuple[float, float] | None:
        if values and values[0] >= values[1]:
            raise ValueError("should be [black, white], with black below white")
        return values

    @field_validator("labels_encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")  # Also refuses codecs such as `hex`, which are not for text.
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError("should be an encoding such as utf-8, cp1252 or shift_jis") from None

    @model_validator(mode="after")
    def _leave_images_to_train_on(self) -> Self:
        if self.val_fraction + self.test_fraction >= 1:
            raise ValueError("val_fraction and test_fraction must add up to less than 1")
        return self

    @property
    def short_side(self) -> int:
        """The size that larger images are shrunk to."""
        return max(self.stored_size, math.ceil(_CROP_MARGIN * (self.image_size or 0)))


class DataParams(Settings):
    """The top-level keys that the data stages read."""

    dataset: str = Field(min_length=1)
    """A folder, an archive or a descriptor: see [Data](data.md)."""
    limit: int | None = Field(None, ge=1)
    """At most this many images a split, drawn evenly from the classes after splitting."""
    data: DataSettings = DataSettings()

    @classmethod
    def read(cls, params: Params) -> Self:
        return validate(cls, {key: params[key] for key in cls.model_fields if params.get(key) is not None})
