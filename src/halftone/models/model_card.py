"""A model folder's `model.json`: all that is needed, beside the weights, to use the model."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, PositiveFloat

from halftone.config.recipe import AnyRecipe, recipe_type
from halftone.core.errors import HalftoneError
from halftone.core.params import STORED, validate
from halftone.core.versioned import Versioned
from halftone.data.images.framing import Preprocessing
from halftone.models.training_record import TRAINING_FILE

CARD_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
# A custom network's source files.
CODE_DIR = "code"
REFERENCE_FILE = "reference.safetensors"
OUT_OF_FOLD_FILE = "out_of_fold.safetensors"
LOG_FILE = "train.log"
SNAPSHOT_DIR = "snapshots"
FOLDER_ENTRIES = (
    *(CARD_FILE, WEIGHTS_FILE, REFERENCE_FILE, OUT_OF_FOLD_FILE, TRAINING_FILE, LOG_FILE),
    *(CODE_DIR, SNAPSHOT_DIR),
)


class Backbone(BaseModel, frozen=True):
    """Where a model's pretrained weights came from."""

    name: str
    # On Hugging Face's hub. None for a folder, and for the few of timm's weights that lie elsewhere.
    repository: str | None = None
    commit: str | None = None
    # As its publisher states it.
    licence: str | None = None


class ModelCard(Versioned):
    """Readers pass over unknown keys, so a key that changes a model's answers needs a new version."""

    VERSION = 3

    classes: list[str]
    # Only for multi-label data: the probability above which each label applies.
    thresholds: list[float] | None = None
    # The network's logits are divided by this.
    temperature: PositiveFloat = 1.0
    preprocessing: Preprocessing
    # The image size that the network was laid out for.
    network_size: int
    # With all that came from other files spelled out.
    recipe: dict[str, Any]
    # As params.yaml gave it.
    plan: dict[str, Any]
    precision: str
    seed: int
    backbone: Backbone | None = None

    @property
    def multi_label(self) -> bool:
        return self.thresholds is not None

    @property
    def from_scratch(self) -> bool:
        return self.recipe["network"]["name"] != "pretrained"

    @classmethod
    def migrate(cls, content: dict[str, Any], version: int) -> dict[str, Any]:
        network = content.get("recipe", {}).get("network", {})
        if version == 1 and network.get("name") == "speedrun":
            network["norm_eps"] = 1e-12
        return content


def size_mb(folder: Path) -> float:
    """Of a model's weights, in millions of bytes."""
    return round((folder / WEIGHTS_FILE).stat().st_size / 1e6, 2)


def read_card(folder: Path) -> tuple[ModelCard, AnyRecipe]:
    if folder.is_file():
        raise HalftoneError(f"{folder} is a file, and a model folder such as models/probe is needed here")
    for name in (CARD_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            raise HalftoneError(
                f"{folder} is not a model folder: it has no {name}. Try `dvc repro` or `dvc pull`"
            )
    card = ModelCard.load(folder / CARD_FILE)
    return card, validate(recipe_type(card.recipe), card.recipe, "recipe", str(folder / CARD_FILE), STORED)
