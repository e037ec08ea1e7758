"""Real images for quantising, and how a file does on them."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Self

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.core.progress import track
from halftone.data.images.decode import read_image, shrink
from halftone.data.leaks import counted_split
from halftone.data.packed import INFO_FILE, PREPARED_DIR, DatasetInfo, PackedSplit
from halftone.inference.inputs import image_files
from halftone.inference.model import Model
from halftone.inference.predict import Classifier, run_views

FOR_SCALES, FOR_AGREEMENT, FEWEST_IMAGES = 48, 300, 20
FOR_TIMING = 15


def prepared_data(folder: Path, model: Model) -> tuple[Path | None, bool]:
    """Data with the model's classes, in its project or the working folder, and whether it trained on that."""
    places = [root / PREPARED_DIR for root in (folder.absolute().parent.parent, Path())]
    infos = {place: DatasetInfo.load(place / INFO_FILE) for place in places if (place / INFO_FILE).is_file()}
    for place, info in infos.items():
        if model.held_out and info.digest == model.held_out.data_digest:
            return place, True
    return next((place for place, info in infos.items() if info.classes == model.classes), None), False


def trial_images(
    model: Model, prepared: Path | None, given: Sequence[Path]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Some to set the scales, and others to compare on. The test split is never among them."""
    random, wanted = np.random.default_rng(0), FOR_SCALES + FOR_AGREEMENT
    if given:
        files, view = image_files(given), model.card.preprocessing
        chosen = track([files[row] for row in random.permutation(len(files))[:wanted]], "Reading photos")
        images = [shrink(read_image(file, view.value_range), view.stored_size) for file in chosen]
    elif prepared:
        val, train = counted_split(prepared, "val"), PackedSplit(prepared, "train")
        images = [val.pixels(row) for row in random.permutation(len(val))[:FOR_AGREEMENT]]
        images += [train.pixels(row) for row in random.permutation(len(train))[: wanted - len(images)]]
    else:
        raise HalftoneError(
            f"--int8 needs real images, and there is no {PREPARED_DIR} with this model's classes: run "
            "`dvc pull`, or name a folder of photos with --images"
        )
    if len(images) < FEWEST_IMAGES:
        raise HalftoneError(f"--int8 needs {FEWEST_IMAGES} images or more to judge by, and has {len(images)}")
    cut = len(images) - min(FOR_SCALES, len(images) // 3)
    return images[cut:], images[:cut]


@dataclass(frozen=True)
class Trial:
    """A model's outputs, one row an image."""

    logits: np.ndarray
    distances: np.ndarray

    @classmethod
    def of(
        cls, model: Classifier, images: Iterable[np.ndarray], title: str, count: int | None = None
    ) -> Self:
        rows = [run_views(model, [model.framed(image)])[0] for image in track(images, title, count)]
        return cls(*map(np.array, zip(*rows, strict=True)))


def milliseconds(models: Sequence[Classifier], images: Sequence[np.ndarray]) -> list[float]:
    """Each one's median for an image, resizing included. They take turns, so that load affects all alike."""

    def seconds(model: Classifier, image: np.ndarray) -> float:
        started = time.perf_counter()
        model.run(model.framed(image)[None])
        return time.perf_counter() - started

    rounds = [[seconds(model, image) for model in models] for image in track(images[:FOR_TIMING], "Timing")]
    return [1000 * median(times) for times in zip(*rounds, strict=True)]
