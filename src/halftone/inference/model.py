"""A trained model, loaded from its folder alone."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from halftone.core.errors import HalftoneError
from halftone.core.params import validate
from halftone.formats.model_card import CARD_FILE, CODE_DIR, WEIGHTS_FILE, ModelCard
from halftone.networks.build import build_network, to_channels_last
from halftone.recipes.network import PretrainedConfig
from halftone.recipes.recipe import Recipe
from halftone.runtime.precision import Arithmetic


def with_augmentation(network: nn.Module, images: Tensor, plain: Tensor, tta: str) -> Tensor:
    """Test-time augmentation, given the `plain` logits of `images`."""
    if tta == "none":
        return plain
    centred = (plain + network(images.flip(3))) / 2
    if tta == "mirror":
        return centred
    padded = functional.pad(images, (1, 1, 1, 1), "reflect")
    moved = [padded[:, :, :-2, :-2], padded[:, :, 2:, 2:]]
    views = [view.contiguous(memory_format=torch.channels_last) for x in moved for view in (x, x.flip(3))]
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
        with Arithmetic("fp32", self.device).forward():
            plain = self.network(images)
            return with_augmentation(self.network, images, plain, self.card.preprocessing.tta), plain


def load_model(folder: Path, device: torch.device) -> Model:
    for name in (CARD_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            raise HalftoneError(
                f"{folder} is not a model folder: it has no {name}. Try `dvc repro` or `dvc pull`"
            )
    card = ModelCard.load(folder / CARD_FILE)
    recipe = validate(Recipe, card.recipe, "recipe", str(folder / CARD_FILE))
    if isinstance(recipe.network, PretrainedConfig):
        recipe = recipe.model_copy(update={"network": recipe.network.model_copy(update={"download": False})})
    network = build_network(recipe, len(card.classes), card.network_size, folder / CODE_DIR)
    try:
        network.load_state_dict(load_file(folder / WEIGHTS_FILE))
    except (SafetensorError, RuntimeError):
        raise HalftoneError(
            f"{folder / WEIGHTS_FILE} is damaged, or does not belong with {CARD_FILE}"
        ) from None
    return Model(to_channels_last(network, device).eval(), card, recipe, device)
