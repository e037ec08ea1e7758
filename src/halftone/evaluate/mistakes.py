"""Heat maps of a run's confident mistakes, for the report."""

from collections.abc import Sequence
from pathlib import Path

from halftone.data.packed import PackedSplit
from halftone.evaluate.run_record import Mistake
from halftone.inference.heat_map_files import save_picture
from halftone.inference.heat_maps import explained
from halftone.inference.model import Model

REPORT_SIDE = 128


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
        save_picture(picture, folder / f"{mistake.row}.jpg", "jpeg")
