"""`data/pinned/splits.json`: the split that each image had while splits followed names. Git keeps it."""

from pathlib import Path

from pydantic import Field

from halftone.core.versioned import Versioned
from halftone.data.image_list import ID_LETTERS
from halftone.data.packed import Split

PINS_FILE = Path("data/pinned/splits.json")


class PinnedSplits(Versioned):
    # The settings that the splits were cut with.
    split_seed: int = 0
    val_fraction: float = 0.1
    test_fraction: float = 0.2
    # False until `preprocess` has added the images that the project's results do not list.
    complete: bool = False
    # As in metrics/images.json, in the order in which `limit` takes them.
    ids: dict[Split, str] = Field(default_factory=dict)

    def places(self) -> dict[str, tuple[Split, float]]:
        """By id, the split and how far along its list the image stands, from 0 to 1."""
        return {
            ids[start : start + ID_LETTERS]: (split, start / len(ids))
            for split, ids in self.ids.items()
            for start in range(0, len(ids), ID_LETTERS)
        }
