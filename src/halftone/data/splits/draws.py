"""The numbers that decide the splits of image files. They follow from content, never from names or labels."""

from collections.abc import Sequence

from halftone.data.image_list import short_id
from halftone.data.images.decode import open_image
from halftone.data.packed import Split
from halftone.data.prepare.records import content_id, read_content
from halftone.data.readers.samples import Sample
from halftone.data.splits.assign import SplitRules, draw, split_at
from halftone.data.splits.pinned_splits import PinnedSplits


def named_group(sample: Sample) -> str | None:
    """Its group, unless that only joins files whose names mark them as copies within a class."""
    label, _, original = (sample.group or "").rpartition("/")
    marked = original and label == sample.label and sample.name.rpartition("/")[2].startswith(original)
    return None if marked and "/" in (sample.group or "") else sample.group


def likely_split(rules: SplitRules, digest: bytes) -> Split:
    """Where an image goes that has no copy, group or pin."""
    return split_at(draw(content_id(digest), rules.seed), rules.cuts)


class ContentDraws:
    def __init__(
        self, samples: Sequence[Sample], ids: Sequence[str], seed: int, pins: PinnedSplits | None
    ) -> None:
        self._samples, self._ids, self._seed = samples, ids, seed
        places = pins.places() if pins else {}
        self._pinned = {row: place for row, id in enumerate(ids) if (place := places.get(short_id(id)))}
        test, val = (pins.test_fraction, pins.val_fraction) if pins else (0, 0)
        # A pin narrows an image's draw to its split's range, so that other fractions still work as ever.
        self._ranges = {"test": (0, test), "train": (test, 1 - val), "val": (1 - val, 1)}

    def for_split(self, rows: list[int]) -> float:
        """Of images that stay together."""
        if pinned := [row for row in rows if row in self._pinned]:
            # An image and its copy keep their place in test. A long clip cannot, or every clip would.
            tested = [row for row in pinned if self._pinned[row][0] == "test"]
            row = self._original(tested if 2 * len(tested) >= len(pinned) else pinned)
            low, high = self._ranges[self._pinned[row][0]]
            return low + (high - low) * draw(self._ids[row], self._seed)
        groups = [group for row in rows if (group := named_group(self._samples[row])) is not None]
        name = min(groups, key=lambda own: (len(own), own)) if groups else self._ids[self._original(rows)]
        return draw(name, self._seed)

    def for_limit(self, row: int) -> float:
        return self._pinned[row][1] if row in self._pinned else draw(f"limit {self._ids[row]}", self._seed)

    def moved(self, splits: dict[Split, list[int]]) -> int:
        """How many pinned images are in another split."""
        return sum(
            self._pinned[row][0] != split
            for split, rows in splits.items()
            for row in rows
            if row in self._pinned
        )

    def _original(self, rows: list[int]) -> int:
        """The largest picture, because a copy is usually smaller, and adding one should move nothing."""

        def size(row: int) -> tuple[int, int, str]:
            content = read_content(self._samples[row])
            width, height = open_image(content).size
            return width * height, len(content), self._ids[row]

        return rows[0] if len({self._ids[row] for row in rows}) == 1 else max(rows, key=size)
