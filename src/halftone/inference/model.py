"""A trained model, loaded from its folder alone."""

import threading
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from halftone.config.network import PretrainedConfig
from halftone.config.recipe import Recipe
from halftone.core.device.precision import PrecisionPolicy
from halftone.core.device.select import memory_format
from halftone.core.errors import HalftoneError
from halftone.core.params import STORED, validate
from halftone.data.images.deep import ValueRange
from halftone.data.images.framing import Preprocessing, framed
from halftone.data.loader.augment import Normalizer
from halftone.inference.modes import ExactConvolutions, HeadInput
from halftone.inference.ood import Distance
from halftone.inference.trust import trusted_code
from halftone.models.build import build_network, to_device
from halftone.models.fitted import FittedNetwork
from halftone.models.model_card import CARD_FILE, CODE_DIR, REFERENCE_FILE, WEIGHTS_FILE, ModelCard
from halftone.models.ood_index import OodIndex, OodThresholds
from halftone.task import confidence

# Building a network draws random numbers, and a custom one is imported through sys.path.
_BUILDING = threading.Lock()


def with_augmentation(
    network: nn.Module, images: Tensor, plain: Tensor, view: Preprocessing, multi_label: bool = False
) -> Tensor:
    """Test-time augmentation, given the `plain` logits of `images`."""
    if view.tta == "none":
        return plain
    if view.tta_below == 1:
        return _over_views(network, images, plain, view.tta)
    unsure = confidence(plain, multi_label) < view.tta_below
    if torch.compiler.is_exporting():  # an exported graph's shapes cannot follow its values
        return torch.where(unsure[:, None], _over_views(network, images, plain, view.tta), plain)
    (rows,) = unsure.nonzero(as_tuple=True)
    if not len(rows):
        return plain
    return plain.index_put((rows,), _over_views(network, images[rows], plain[rows], view.tta))


def _over_views(network: nn.Module, images: Tensor, plain: Tensor, tta: str) -> Tensor:
    centred = (plain + network(images.flip(3))) / 2
    if tta == "mirror":
        return centred
    padded, layout = functional.pad(images, (1, 1, 1, 1), "reflect"), memory_format(images.device)
    moved = [padded[:, :, :-2, :-2], padded[:, :, 2:, 2:]]
    views = [view.contiguous(memory_format=layout) for x in moved for view in (x, x.flip(3))]
    return centred / 2 + torch.stack([network(view) for view in views]).mean(0) / 2


@dataclass(frozen=True)
class Model:
    network: nn.Module
    card: ModelCard
    recipe: Recipe
    device: torch.device
    reference: OodIndex | None = None

    @property
    def classes(self) -> list[str]:
        return self.card.classes

    @property
    def thresholds(self) -> list[float] | None:
        return self.card.thresholds

    @property
    def from_scratch(self) -> bool:
        return self.card.from_scratch

    @property
    def ood_thresholds(self) -> OodThresholds | None:
        return self.reference.usual if self.reference else None

    @property
    def batch_size(self) -> int:
        return self.recipe.evaluation.batch_size

    @property
    def value_range(self) -> ValueRange | None:
        return self.card.preprocessing.value_range

    @cached_property
    def distance(self) -> Distance | None:
        return Distance(self.reference.centre, self.reference.directions) if self.reference else None

    def framed(self, pixels: np.ndarray) -> np.ndarray:
        return framed(pixels, self.card.preprocessing)

    def normalized(self, pixels: np.ndarray) -> Tensor:
        return Normalizer(self.card.preprocessing, self.device)(torch.tensor(pixels, device=self.device))

    def run(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        logits, _, features = (part.cpu().numpy() for part in self.outputs(self.normalized(pixels)))
        with torch.autocast("cpu", enabled=False):
            return logits, self.distance.of(features) if self.distance else None

    def logits(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Calibrated, with the recipe's test-time augmentation and without."""
        return self.outputs(images)[:2]

    @torch.no_grad()
    def outputs(self, images: Tensor, augment: bool = True) -> tuple[Tensor, Tensor, Tensor]:
        """`logits` and the features. Always fp32, as exported models run."""
        with (
            ExactConvolutions() if self.device.type == "cuda" else nullcontext(),
            torch.autocast(self.device.type, enabled=False),
            PrecisionPolicy("fp32", self.device).forward(),
        ):
            return self.traceable_outputs(images, augment)

    def traceable_outputs(self, images: Tensor, augment: bool = True) -> tuple[Tensor, Tensor, Tensor]:
        network, card = self.network, self.card
        if isinstance(network, FittedNetwork):
            plain = network.classify(features := network.features(images))
        else:
            with HeadInput() as head:
                plain = network(images)
            features = head.features(plain)
        best = (
            with_augmentation(network, images, plain, card.preprocessing, card.multi_label)
            if augment
            else plain
        )
        return best / card.temperature, plain / card.temperature, features


def read_card(folder: Path) -> tuple[ModelCard, Recipe]:
    if folder.is_file():
        raise HalftoneError(f"{folder} is a file, and a model folder such as models/probe is needed here")
    for name in (CARD_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            raise HalftoneError(
                f"{folder} is not a model folder: it has no {name}. Try `dvc repro` or `dvc pull`"
            )
    card = ModelCard.load(folder / CARD_FILE)
    return card, validate(Recipe, card.recipe, "recipe", str(folder / CARD_FILE), STORED)


def load_model(folder: Path, device: torch.device, trust_code: bool = True) -> Model:
    """Stages open the folders that they wrote. For a folder that a user names, the user decides on trust."""
    card, recipe = read_card(folder)
    code = folder / CODE_DIR if trust_code else trusted_code(folder, recipe)
    if isinstance(recipe.network, PretrainedConfig):
        recipe = recipe.model_copy(update={"network": recipe.network.model_copy(update={"download": False})})
    with _BUILDING, torch.random.fork_rng(devices=[]):
        network = build_network(recipe, len(card.classes), card.network_size, code).float()
    try:
        network.load_state_dict(load_file(folder / WEIGHTS_FILE))
    except (SafetensorError, RuntimeError):
        raise HalftoneError(
            f"{folder / WEIGHTS_FILE} is damaged, or does not belong with {CARD_FILE}"
        ) from None
    return Model(to_device(network, device).eval(), card, recipe, device, load_ood_index(folder))


def load_ood_index(folder: Path) -> OodIndex | None:
    """DVC has no optional outputs, so a model without a reference may have an empty file in its place."""
    path = folder / REFERENCE_FILE
    return OodIndex.load(path) if path.is_file() and path.stat().st_size else None
