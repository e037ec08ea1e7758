"""Real images for quantising, and how the quantised file compares with the full one on them."""

import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.core.progress import track
from halftone.data.images.decode import read_image, shrink
from halftone.data.packed import INFO_FILE, PREPARED_DIR, PackedSplit
from halftone.inference.inputs import image_files
from halftone.inference.onnx_model import OnnxModel
from halftone.models.model_card import ModelCard

FOR_SCALES, FOR_AGREEMENT, FEWEST_IMAGES = 48, 300, 20


def trial_images(
    folder: Path, card: ModelCard, given: list[Path]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Some to set the scales, and others to compare on. The test split is never among them."""
    random, wanted = np.random.default_rng(0), FOR_SCALES + FOR_AGREEMENT
    if given:
        files = image_files(given)
        chosen = (files[row] for row in random.permutation(len(files))[:wanted])
        view = card.preprocessing
        images = [shrink(read_image(file, view.value_range), view.stored_size) for file in chosen]
    else:
        places = (root / PREPARED_DIR for root in (folder.absolute().parent.parent, Path()))
        prepared = next((place for place in places if (place / INFO_FILE).is_file()), None)
        if prepared is None or PackedSplit(prepared, "val").info.classes != card.classes:
            raise HalftoneError(
                f"--int8 needs real images, and there is no {PREPARED_DIR} with this model's classes: run "
                "`dvc pull`, or name a folder of photos with --images"
            )
        val, train = PackedSplit(prepared, "val"), PackedSplit(prepared, "train")
        images = [val.pixels(row) for row in random.permutation(len(val))[:FOR_AGREEMENT]]
        images += [train.pixels(row) for row in random.permutation(len(train))[: wanted - len(images)]]
    if len(images) < FEWEST_IMAGES:
        raise HalftoneError(f"--int8 needs {FEWEST_IMAGES} images or more to judge by, and has {len(images)}")
    cut = len(images) - min(FOR_SCALES, len(images) // 3)
    return images[cut:], images[:cut]


@dataclass(frozen=True)
class Trial:
    """One file's answers, an image at a time."""

    size: int
    milliseconds: float
    label: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, content: bytes, images: list[np.ndarray]) -> "Trial":
        model, seconds, parts = OnnxModel(content, "the exported model"), [], []
        for image in track(images, "Comparing"):
            started = time.perf_counter()
            parts.append(model.run(model.framed(image)[None])[0])
            seconds.append(time.perf_counter() - started)
        logits = np.concatenate(parts)
        return cls(
            len(content),
            1000 * median(seconds),
            logits.argmax(1),
            model.task.decide(logits, model.thresholds),
        )

    def agreement(self, other: "Trial") -> float:
        """The share of equal answers. For multi-label data, each label's yes or no is an answer too."""
        return float(min((self.label == other.label).mean(), (self.labels == other.labels).mean()))
