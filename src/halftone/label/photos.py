"""All prepared photos, labelled or not, numbered in the order of their names."""

import io
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from halftone.core.errors import HalftoneError
from halftone.data.images.decode import BadImage, decode_image, shrink
from halftone.data.packed import PARTS, PREPARED_DIR, Encoding, PackedSplit
from halftone.data.sources.manifest import MANIFEST_FILE, Manifest, decode_path
from halftone.features.tables import AUDIT_TABLES, FeatureTable, TableList, tables_of

# The short side of the large view.
LARGE_SIZE = 1400


class Photos:
    def __init__(self) -> None:
        parts = [PackedSplit(PREPARED_DIR, name) for name in PARTS]
        places = {name: (part, row) for part in parts for row, name in enumerate(part.files.names)}
        # By name, so that a photo's number, and with it the choice, does not depend on what is labelled.
        self.names = sorted(places)
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self._places = [places[name] for name in self.names]
        self.ids = np.array([part.files.ids[row] for part, row in self._places])
        splits = {part: part.splits.tolist() for part in parts}
        self.splits = [splits[part][row] for part, row in self._places]
        self.training = np.array(self.splits) == "train"
        if not self.training.any():
            raise HalftoneError("no photo lies in the training split. Add more with `halftone add`")
        # Empty where the data has no groups.
        self.groups = [part.files.groups[row] for part, row in self._places if part.files.groups]
        self.features = self._features(parts)
        self._originals = _originals()

    def __len__(self) -> int:
        return len(self.names)

    def size(self, number: int) -> tuple[int, int]:
        """The stored width and height."""
        part, row = self._places[number]
        return int(part.index["width"][row]), int(part.index["height"][row])

    def image(self, number: int) -> Image.Image:
        part, row = self._places[number]
        # Such a part decodes its own record, and writes nothing to the cache of pixels.
        return part.part([row], with_records=True).image(0)

    def jpeg(self, number: int, large: bool = False) -> bytes:
        """The stored picture or, if `large`, the data's own file where that can still be read."""
        part, row = self._places[number]
        if large and (original := self._originals.get(self.names[number])):
            with suppress(OSError, BadImage):
                pixels = decode_image(original.read_bytes(), part.info.value_range).pixels
                return _encoded(Image.fromarray(shrink(pixels, LARGE_SIZE)))
        is_jpeg = part.index["encoding"][row] == Encoding.JPEG
        return part.record(row) if is_jpeg else _encoded(self.image(number))

    def _features(self, parts: list[PackedSplit]) -> np.ndarray:
        table = FeatureTable.load(_feature_table())
        features = np.empty((len(self), table.features.shape[1]), np.float32)
        for part in parts:
            features[[self.numbers[name] for name in part.files.names]] = table.of(part)
        return features


def _feature_table() -> Path:
    """The audit's or, while that is off, the first variant's that has a fitted head."""
    for file in (AUDIT_TABLES, *sorted(tables_of("*").parent.glob("*.json"))):
        if paths := TableList.load(file).paths():
            return paths[0]
    raise HalftoneError(
        "labelling needs a pretrained backbone's features. In params.yaml, set audit.enabled to true or add "
        "probe to the variants"
    )


def _originals() -> dict[str, Path]:
    """The data's files by name. Images inside archives or tables are not among them."""
    manifest = Manifest.load(MANIFEST_FILE)
    root = Path(decode_path(manifest.root))
    return {name: root / name for name in map(decode_path, manifest.files)}


def _encoded(image: Image.Image) -> bytes:
    image.save(content := io.BytesIO(), "JPEG", quality=92)
    return content.getvalue()
