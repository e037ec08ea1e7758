"""Classifying image files, through the same steps as the test split."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from halftone.core.errors import HalftoneError
from halftone.formats.image_files import find_images
from halftone.formats.images import read_image, shrink
from halftone.formats.packed import names_of
from halftone.inference.model import Model
from halftone.loading.augment import Normalizer
from halftone.loading.crops import centre_view
from halftone.loading.eval_loader import by_own_aspect
from halftone.tasks.classification import probabilities


@dataclass(frozen=True)
class Prediction:
    path: Path
    # (class, probability), likeliest first.
    ranking: list[tuple[str, float]]
    # For a multi-label model, those above their thresholds.
    labels: list[str] | None = None

    def as_dict(self) -> dict[str, object]:
        label, probability = self.ranking[0]
        answer: dict[str, object] = {"path": str(self.path), "label": label, "probability": probability}
        return answer if self.labels is None else answer | {"labels": self.labels}


def image_files(paths: Iterable[Path]) -> list[Path]:
    files = []
    for path in paths:
        if not path.exists():
            raise HalftoneError(f"{path} not found")
        found = find_images(path) if path.is_dir() else [path]
        if not found:
            raise HalftoneError(f"{path} holds no images")
        files += found
    return files


def predict_files(
    model: Model, files: list[Path], top: int = 1, problems: list[str] | None = None
) -> Iterator[Prediction]:
    """With a `problems` list, unreadable files are noted there instead of raising."""
    size = model.recipe.evaluation.batch_size
    for start in range(0, len(files), size):
        readable, pictures = [], []
        for file in files[start : start + size]:
            try:
                pictures.append(
                    Image.fromarray(shrink(read_image(file), model.card.preprocessing.stored_size))
                )
                readable.append(file)
            except HalftoneError as error:
                if problems is None:
                    raise
                problems.append(str(error))
        for file, shares in zip(readable, _probabilities(model, pictures), strict=True):
            likeliest = np.argsort(-shares, kind="stable")[:top]
            thresholds = model.card.thresholds
            labels = None if thresholds is None else names_of(shares > thresholds, model.classes)
            yield Prediction(
                file, [(model.classes[index], float(shares[index])) for index in likeliest], labels
            )


def _probabilities(model: Model, pictures: list[Image.Image]) -> np.ndarray:
    view = model.card.preprocessing
    normalize = Normalizer(view, model.device)
    result = np.empty((len(pictures), len(model.classes)))
    aspects = np.array([picture.width / picture.height for picture in pictures])
    for rows, shape in by_own_aspect(aspects, view, max(1, len(pictures))):
        pixels = torch.from_numpy(np.stack([centre_view(pictures[row], view, shape) for row in rows]))
        logits, _ = model.logits(normalize(pixels.to(model.device)))
        result[rows] = probabilities(logits.cpu().double(), model.card.multi_label).numpy()
    return result
