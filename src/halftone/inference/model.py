"""A trained model, loaded from its folder alone."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from halftone.config.network import PretrainedConfig
from halftone.config.recipe import Recipe
from halftone.core.errors import HalftoneError
from halftone.core.params import STORED, validate
from halftone.formats.model_card import CARD_FILE, CODE_DIR, WEIGHTS_FILE, ModelCard, Preprocessing
from halftone.networks.build import build_network, to_device
from halftone.runtime.device import memory_format
from halftone.runtime.precision import PrecisionPolicy, without_tf32
from halftone.tasks.classification import confidence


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

    @property
    def classes(self) -> list[str]:
        return self.card.classes

    @torch.no_grad()
    def logits(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """With the recipe's test-time augmentation, and without. Always fp32, as exported models run."""
        with (
            without_tf32() if self.device.type == "cuda" else nullcontext(),
            PrecisionPolicy("fp32", self.device).forward(),
        ):
            plain = self.network(images)
            return self.augmented(images, plain), plain

    def augmented(self, images: Tensor, plain: Tensor) -> Tensor:
        return with_augmentation(self.network, images, plain, self.card.preprocessing, self.card.multi_label)


def read_card(folder: Path) -> tuple[ModelCard, Recipe]:
    for name in (CARD_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            raise HalftoneError(
                f"{folder} is not a model folder: it has no {name}. Try `dvc repro` or `dvc pull`"
            )
    card = ModelCard.load(folder / CARD_FILE)
    return card, validate(Recipe, card.recipe, "recipe", str(folder / CARD_FILE), STORED)


def load_model(folder: Path, device: torch.device) -> Model:
    card, recipe = read_card(folder)
    if isinstance(recipe.network, PretrainedConfig):
        recipe = recipe.model_copy(update={"network": recipe.network.model_copy(update={"download": False})})
    network = build_network(recipe, len(card.classes), card.network_size, folder / CODE_DIR)
    try:
        network.load_state_dict(load_file(folder / WEIGHTS_FILE))
    except (SafetensorError, RuntimeError):
        raise HalftoneError(
            f"{folder / WEIGHTS_FILE} is damaged, or does not belong with {CARD_FILE}"
        ) from None
    return Model(to_device(network, device).eval(), card, recipe, device)
