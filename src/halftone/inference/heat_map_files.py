"""Heat maps as files, for `halftone predict --explain`."""

import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from halftone.core.files import write_bytes
from halftone.data.images.decode import read_image, shrink
from halftone.inference.heat_maps import explained
from halftone.inference.model import Model
from halftone.inference.predict import Classifier, Prediction


def write_heat_maps(model: Classifier, predictions: Sequence[Prediction], folder: Path) -> None:
    """`a.jpg` gets `a.jpg.heat.png`, and a second photo of that name `a.jpg.2.heat.png`."""
    assert isinstance(model, Model)
    named = Counter[str]()
    for prediction in predictions:
        assert prediction.path is not None
        name = prediction.path.name[-50:].lstrip(".")
        named[name.casefold()] += 1
        number = f".{named[name.casefold()]}" * (named[name.casefold()] > 1)
        pixels = read_image(prediction.path, model.value_range)
        image = Image.fromarray(shrink(pixels, model.card.preprocessing.stored_size))
        picture = explained(model, image, model.classes.index(prediction.ranking[0][0]))
        save_picture(picture, folder / f"{name}{number}.heat.png", "png")


def save_picture(picture: Image.Image, path: Path, kind: str) -> None:
    picture.save(encoded := io.BytesIO(), kind)
    write_bytes(path, encoded.getvalue())
