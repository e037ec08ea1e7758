"""Heat maps of a run's confident mistakes, for the report."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from halftone.data.packed import PackedSplit
from halftone.evaluate.run_record import Mistake
from halftone.inference.heat_map_files import overlay, save_picture
from halftone.inference.patch_maps import patch_maps
from halftone.inference.split_outputs import ProbeOutputs

if TYPE_CHECKING:
    from halftone.inference.model import Model

REPORT_SIDE = 128


def explain_mistakes(
    model: Callable[[], "Model"],
    probe: ProbeOutputs | None,
    test: PackedSplit,
    mistakes: Sequence[Mistake],
    folder: Path,
) -> None:
    """`model` loads the network, which a `probe` on a vision transformer seldom needs."""
    labels = {mistake.row: _label_to_explain(mistake) for mistake in mistakes}
    maps = patch_maps(probe, model, test, labels) if probe else {}
    for row, label in labels.items():
        if probe and maps:
            picture = overlay(test.image(row), probe.card.preprocessing, maps[row])
        else:
            from halftone.inference.heat_maps import explained

            picture = explained(model(), test.image(row), label)
        picture.thumbnail((REPORT_SIDE, REPORT_SIDE))
        save_picture(picture, folder / f"{row}.jpg", "jpeg")


def _label_to_explain(mistake: Mistake) -> int:
    """The class that was wrongly given or, where a label was only missed, that label."""
    truth, given = (
        set(one if isinstance(one, list) else [one]) for one in (mistake.label, mistake.prediction)
    )
    return min(given - truth or truth - given)
