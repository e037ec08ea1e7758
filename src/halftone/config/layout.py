"""`layout`: where a dataset's images are, and where their labels and splits come from."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from halftone.core.params import AnyCase, Settings


class Join(Settings):
    """A further table, which gives the images of a part their splits or their groups."""

    table: str
    file_column: str | None = None
    # For every image that the table names.
    split: Annotated[Literal["train", "val", "test"], AnyCase] | None = None
    split_column: str | None = None
    group_column: str | None = None

    @model_validator(mode="after")
    def _gives_something(self) -> Self:
        if not (self.split or self.split_column or self.group_column):
            raise ValueError("needs split, split_column or group_column")
        return self


class Part(Settings):
    """Some images with their labels. Paths lie within the dataset."""

    images: str = ""
    """A folder in the dataset, with a folder for each class. Where those lie higher up, `*` stands for
    them."""
    exclude: list[str] = Field(default_factory=list)
    """Patterns to leave out. Each matches a name or several parts of a path, in any letter case."""
    split: Annotated[Literal["train", "val", "test", "folders"], AnyCase] | None = None
    """`folders` is the split that an image's path names. With null, Halftone cuts the splits."""
    rest: bool = False
    """Take only the images that no other part takes."""
    unlabelled: bool = False
    """The images have no labels yet, whatever their folders are called."""
    table: str | None = None
    """A table, a list or a sheet (`labels.xlsx#May`). An image without a row is unlabelled if the table has
    labels, and else left out."""
    file_column: str | None = None
    label_column: str | list[str] | None = None
    label_separator: str | None = Field(None, min_length=1)
    """As in `data`: `file_column`, `label_column`. Without a label column, the folders give the labels."""
    split_column: str | None = None
    group_column: str | None = None
    """The table's `split_column`, and its column of groups."""
    label_pattern: str | None = None
    """A regular expression whose first group takes the label from a file's name."""
    class_names: str | None = None
    """A file with one name a line, for labels that are numbers."""
    join: list[Join] = Field(default_factory=list)
    """Further tables, each with `table`, maybe `file_column`, and `split`, `split_column` or
    `group_column`."""

    @field_validator("images")
    @classmethod
    def _plain_path(cls, path: str) -> str:
        return "/".join(part for part in re.split(r"[/\\]", path) if part not in ("", "."))

    @field_validator("label_pattern")
    @classmethod
    def _has_a_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError("should have brackets around the label")
        except re.error as error:
            raise ValueError(f"is no regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        for key in ("file_column", "label_column", "split_column", "group_column"):
            if getattr(self, key) and not self.table:
                raise ValueError(f"{key} needs a table")
        if self.label_pattern and self.label_column:
            raise ValueError("give label_pattern or label_column, not both")
        if self.unlabelled and (self.label_pattern or self.label_column):
            raise ValueError("unlabelled images take no label_pattern or label_column")
        return self

    def changed(self, **keys: object) -> Self:
        return self.model_copy(update=keys)


Layout = Annotated[list[Part], Field(min_length=1)]
