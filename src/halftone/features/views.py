"""Which features a run needs. Runs that see the images alike through one backbone share a table."""

from itertools import product
from pathlib import Path

from pydantic import BaseModel

from halftone.config.network import PretrainedConfig
from halftone.config.plan import PlannedRun
from halftone.config.recipe import Augment, ProbeRecipe
from halftone.core.files import json_sha256
from halftone.core.params import Params
from halftone.data.images.framing import Preprocessing
from halftone.data.loader.geometry import fit_phases
from halftone.data.packed import DatasetInfo

# A probe has one copy of each training image for each flip. With augmentation but no flip, it has this many.
AUGMENTED_COPIES = 2
# A probe takes no random crops, has a copy for each flip, and refuses mixing. Every other setting reaches it.
NOT_DISTORTIONS = {"crop", "padding", "pad_mode", "min_area", "flip", "flip_vertical", "mixup", "cutmix"}


class Copy(BaseModel, frozen=True):
    """One augmented copy of the training images."""

    number: int
    flipped_axes: tuple[int, ...]  # of a batch, (images, height, width, 3)
    augment: Augment


class FeatureView(BaseModel, frozen=True):
    """All that decides an image's features."""

    network: PretrainedConfig
    start_weights: Path | None
    # Digests of the user's files, and of the code that computes the features.
    sources: dict[str, str]
    code: str
    preprocessing: Preprocessing
    precision: str
    augmented: Copy | None = None

    @property
    def name(self) -> str:
        return json_sha256(self.model_dump(mode="json"))[:16]

    @property
    def title(self) -> str:
        copy = f" (augmented copy {self.augmented.number + 1})" if self.augmented else ""
        return f"Features of {self.network.model}{copy}"


def request_of(run: PlannedRun | None) -> Params | None:
    """The part of a run that decides its views, so that a new learning rate does not rerun `features`."""
    if not (run and run.recipe.fits_head):
        return None
    recipe, start = run.recipe, run.inputs.first("start")
    # A probe that sees the images as the run's evaluation does.
    probe = recipe.model_dump(
        mode="json", include={"network", "image_size", "enlarge", "fit", "normalize", "augment"}
    )
    probe["network"] |= {"frozen": 1.0, "licence": None}
    probe["evaluation"] = recipe.evaluation.model_dump(include={"resize_ratio", "squash", "interpolation"})
    if not isinstance(recipe, ProbeRecipe):  # it augments as it trains
        probe["augment"] = {"crop": recipe.augment.crop, "flip": "none"}
    sources = {file.as_posix(): run.sources[file.as_posix()] for file in run.inputs.files()}
    view = {"start_weights": start and str(start), "sources": sources, "precision": run.plan.precision}
    return {"probe": probe, "image_size": run.plan.image_size, "view": view}


def views_of(request: Params, data: DatasetInfo, extractor: str, augmenter: str) -> list[FeatureView]:
    """The plain view, then the augmented ones. The last two arguments are digests of code."""
    probe = ProbeRecipe(**request["probe"])
    preprocessing = fit_phases(probe, data, request["image_size"])[-1].view
    fields = request["view"] | {"network": probe.network, "preprocessing": preprocessing}
    copies = (
        FeatureView(**fields, code=extractor + augmenter, augmented=copy) for copy in _copies(probe.augment)
    )
    return [FeatureView(**fields, code=extractor), *copies]


def _copies(augment: Augment) -> list[Copy]:
    """One for each flip, each also distorted at random in every other way that is switched on."""
    across = [()] if augment.flip == "none" else [(), (2,)]
    down = [(), (1,)] if augment.flip_vertical else [()]
    rest = Augment(**augment.model_dump(exclude=NOT_DISTORTIONS))
    flips = [first + second for first, second in product(across, down)][1:]
    if not flips and rest != Augment():
        flips = [()] * AUGMENTED_COPIES
    return [Copy(number=number, flipped_axes=axes, augment=rest) for number, axes in enumerate(flips)]
