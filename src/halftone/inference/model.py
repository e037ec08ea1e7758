"""A trained model, loaded from its folder alone."""

import threading
from contextlib import nullcontext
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
from halftone.data.images.framing import Preprocessing, framed
from halftone.data.loader.normalize import Normalizer
from halftone.inference.modes import ExactConvolutions, HeadInput
from halftone.inference.predict import Classifier
from halftone.inference.trust import trusted_code
from halftone.models.build import build_network, to_device
from halftone.models.fitted import FittedNetwork
from halftone.models.held_out import HeldOutAnswers, load_held_out
from halftone.models.model_card import CARD_FILE, CODE_DIR, WEIGHTS_FILE, ModelCard, read_card
from halftone.models.ood_index import OodIndex, load_ood_index
from halftone.task import SINGLE_LABEL, Task

# Building a network draws random numbers, and a custom one is imported through sys.path.
_BUILDING = threading.Lock()


def with_augmentation(
    network: nn.Module, images: Tensor, plain: Tensor, view: Preprocessing, task: Task = SINGLE_LABEL
) -> Tensor:
    """Test-time augmentation, given the `plain` logits of `images`."""
    if view.tta == "none":
        return plain
    if view.tta_below == 1:
        return _over_views(network, images, plain, view.tta)
    unsure = task.tensor_confidence(plain) < view.tta_below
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


class Model(Classifier):
    def __init__(
        self,
        network: nn.Module,
        card: ModelCard,
        recipe: Recipe,
        device: torch.device,
        index: OodIndex | None,
        held_out: HeldOutAnswers | None,
    ) -> None:
        self.network, self.card, self.recipe, self.device, self.ood_index = (
            network,
            card,
            recipe,
            device,
            index,
        )
        self.classes, self.thresholds, self.from_scratch = card.classes, card.thresholds, card.from_scratch
        self.batch_size, self.value_range = recipe.evaluation.batch_size, card.preprocessing.value_range
        self.ood_thresholds, self.held_out = index.usual if index else None, held_out

    def framed(self, pixels: np.ndarray) -> np.ndarray:
        return framed(pixels, self.card.preprocessing)

    def normalized(self, pixels: np.ndarray) -> Tensor:
        return Normalizer(self.card.preprocessing, self.device)(torch.tensor(pixels, device=self.device))

    def run(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        logits, _, features = (part.cpu().numpy() for part in self.outputs(self.normalized(pixels)))
        return logits, self.ood_index.distances(features) if self.ood_index else None

    @torch.no_grad()
    def outputs(self, images: Tensor, augment: bool = True) -> tuple[Tensor, Tensor, Tensor]:
        """Calibrated logits with test-time augmentation and without, and features. Always in fp32."""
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
        best = with_augmentation(network, images, plain, card.preprocessing, self.task) if augment else plain
        return best / card.temperature, plain / card.temperature, features


def load_model(folder: Path, device: torch.device, trust_code: bool = True) -> Model:
    """Stages trust the folders that they wrote. For a folder that a user names, pass the user's choice."""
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
    network = to_device(network, device).eval()
    return Model(network, card, recipe, device, load_ood_index(folder), load_held_out(folder))
