"""Which features a run needs. Runs that see the images alike through one backbone share a table."""

from itertools import product
from pathlib import Path

from pydantic import BaseModel

from halftone.config.network import PretrainedConfig
from halftone.config.plan import PlannedRun
from halftone.config.recipe import Augment
from halftone.core.files import json_sha256
from halftone.data.images.framing import Preprocessing
from halftone.data.loader.geometry import fit_phases
from halftone.data.packed import DatasetInfo

# Of each training image, where a probe's augmentation has no flip to decide the number.
AUGMENTED_COPIES = 2
# A probe takes no random crops, has a copy for each flip, and refuses mixing. Every other setting reaches it.
NOT_DISTORTIONS = {"crop", "padding", "pad_mode", "min_area", "flip", "flip_vertical", "mixup", "cutmix"}


class Copy(BaseModel, frozen=True):
    number: int
    # Of batch × height × width × 3.
    flipped_axes: tuple[int, ...]
    augment: Augment


class FeatureView(BaseModel, frozen=True):
    """All that decides an image's features."""

    network: PretrainedConfig
    start_weights: Path | None
    sources: dict[str, str]
    code: str
    preprocessing: Preprocessing
    precision: str
    augmented: Copy | None = None

    @property
    def name(self) -> str:
        return json_sha256(self.model_dump(mode="json"))[:16]


def views_of(run: PlannedRun, data: DatasetInfo, code: str) -> list[FeatureView]:
    recipe = run.recipe
    if not recipe.fits_head:
        return []
    view = fit_phases(recipe, data, run.plan.image_size)[-1].view
    plain = FeatureView.model_validate(
        {
            "network": recipe.network.model_copy(update={"frozen": 0.0, "licence": None}),
            "start_weights": run.start_weights,
            "sources": run.sources,
            "code": code,
            "preprocessing": view.model_copy(update={"rectangular": False, "tta": "none", "tta_below": 1.0}),
            "precision": run.plan.precision,
        }
    )
    copies = _copies(recipe.augment) if recipe.is_probe else []
    return [plain, *(plain.model_copy(update={"augmented": copy}) for copy in copies)]


def _copies(augment: Augment) -> list[Copy]:
    """One for each flip, each also distorted at random in every other way that is switched on."""
    across, down = [(), (2,)][: 1 + (augment.flip != "none")], [(), (1,)][: 1 + augment.flip_vertical]
    rest = Augment(**augment.model_dump(exclude=NOT_DISTORTIONS))
    flips = [first + second for first, second in product(across, down)][1:]
    if not flips and rest != Augment():
        flips = [()] * AUGMENTED_COPIES
    return [Copy(number=number, flipped_axes=axes, augment=rest) for number, axes in enumerate(flips)]
