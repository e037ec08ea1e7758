"""`metrics/images.json`: which images the results are of. Git keeps it, so that a review can pair them."""

import base64
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, model_validator

from halftone.core.arrays import narrowest, packed, unpacked
from halftone.core.versioned import Versioned
from halftone.data.leaks import counted_split
from halftone.data.packed import SPLITS, PackedSplit, Split

IMAGE_LIST_FILE = Path("metrics/images.json")
# 36 bits: of 100,000 test images, about one is mistaken for any of a million training images.
ID_LETTERS = 6

Labels = tuple[str, ...]


def short_id(content_id: str) -> str:
    return base64.b64encode(bytes.fromhex(content_id)).decode()[:ID_LETTERS]


def each_id(text: str) -> list[str]:
    """From short ids laid end to end."""
    return [text[start : start + ID_LETTERS] for start in range(0, len(text), ID_LETTERS)]


class SplitImages(BaseModel):
    # Base64, end to end. Not compressed, so that Git stores a few new photos as a small delta.
    ids: str
    # Packed: each image's place in `label_sets`, and its group.
    labels: str
    groups: str | None = None


class ImageList(Versioned):
    data_digest: str
    label_sets: list[Labels]
    # Empty for data that an earlier release prepared.
    splits: dict[Split, SplitImages]
    # The ids of the images that have no label, end to end.
    unlabelled: str = ""

    @classmethod
    def of(cls, prepared: Path) -> Self:
        test = counted_split(prepared, "test")
        if not all(test.files.ids):  # release 0.1 stored no ids
            return cls.pack(test.info.digest, {}, test.groups)
        # Validation is listed whole: it tells a review what a model may have seen.
        parts = {name: test if name == "test" else PackedSplit(prepared, name) for name in SPLITS}
        images = {name: list(zip(p.files.ids, p.label_names(), strict=True)) for name, p in parts.items()}
        unlabelled = PackedSplit(prepared, "unlabelled").files.ids
        return cls.pack(test.info.digest, images, test.groups, unlabelled)

    @classmethod
    def pack(
        cls,
        digest: str,
        images: dict[Split, list[tuple[str, list[str]]]],
        groups: list[int] | None,
        unlabelled: Iterable[str] = (),
    ) -> Self:
        """From each image's id and labels. `groups` are the test images'."""
        label_sets = sorted({tuple(sorted(labels)) for split in images.values() for _, labels in split})
        numbers, splits = {labels: number for number, labels in enumerate(label_sets)}, {}
        for name, listed in images.items():
            places = [numbers[tuple(sorted(labels))] for _, labels in listed]
            splits[name] = SplitImages(
                ids="".join(short_id(id) for id, _ in listed),
                labels=packed(np.array(places, narrowest(len(numbers)))),
                groups=packed(np.array(groups, "<u4")) if groups and name == "test" else None,
            )
        waiting = "".join(map(short_id, unlabelled))
        return cls(data_digest=digest, label_sets=label_sets, splits=splits, unlabelled=waiting)

    @model_validator(mode="after")
    def _readable(self) -> Self:
        for split in self.splits.values():
            numbers = unpacked(split.labels, narrowest(len(self.label_sets)))
            if len(numbers) * ID_LETTERS != len(split.ids) or numbers.max(initial=0) >= len(self.label_sets):
                raise ValueError("ids and labels do not match")
        return self

    def images(self, *splits: Split) -> list[tuple[str, Labels]]:
        """Each one's id and sorted labels, in the order of the rows."""
        return [
            (split.ids[ID_LETTERS * row : ID_LETTERS * (row + 1)], self.label_sets[number])
            for split in (self.splits[name] for name in splits)
            for row, number in enumerate(unpacked(split.labels, narrowest(len(self.label_sets))).tolist())
        ]

    @property
    def test_groups(self) -> np.ndarray | None:
        groups = self.splits["test"].groups
        return None if groups is None else unpacked(groups, "<u4")
