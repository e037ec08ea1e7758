"""Heat maps as files: for `halftone predict --explain`, and for a run's confident mistakes."""

import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from halftone.core.files import write_bytes
from halftone.data.images.decode import read_image, shrink
from halftone.data.packed import PackedSplit
from halftone.evaluate.run_record import Mistake
from halftone.inference.heat_maps import explained
from halftone.inference.model import Model
from halftone.inference.predict import Classifier, Prediction

REPORT_SIDE = 128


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
        _save(picture, folder / f"{name}{number}.heat.png", "png")


def explain_mistakes(model: Model, test: PackedSplit, mistakes: Sequence[Mistake], folder: Path) -> None:
    """For the class that was wrongly given or, where a label was only missed, for that one."""
    for mistake in mistakes:
        truth, given = (
            own if isinstance(own, list) else [own] for own in (mistake.label, mistake.prediction)
        )
        picture = explained(
            model, test.image(mistake.row), min(set(given) - set(truth) or set(truth) - set(given))
        )
        picture.thumbnail((REPORT_SIDE, REPORT_SIDE))
        _save(picture, folder / f"{mistake.row}.jpg", "jpeg")


def _save(picture: Image.Image, path: Path, kind: str) -> None:
    picture.save(encoded := io.BytesIO(), kind)
    write_bytes(path, encoded.getvalue())
