"""Starting from an earlier model or a state dict."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from halftone.core.errors import HalftoneError
from halftone.models.build import head_layers
from halftone.models.model_card import CARD_FILE, WEIGHTS_FILE, ModelCard

log = logging.getLogger("halftone")


def load_start_weights(network: nn.Module, path: Path, classes: list[str]) -> None:
    """Everything but the head must match. The head is kept only if it is for the same classes."""
    given, needed = _read(path), network.state_dict()
    layers = head_layers(network)
    heads = {name for name, module in network.named_modules() if module in layers}
    head_keys = {key for key in needed if key.rpartition(".")[0] in heads}
    if adopt := getattr(network, "adopted_weights", None):
        given, head_keys = adopt(given), set()
    card = path.with_name(CARD_FILE)
    other_classes = path.name == WEIGHTS_FILE and card.is_file() and ModelCard.load(card).classes != classes
    if (other_classes and head_keys) or any(
        key not in given or given[key].shape != needed[key].shape for key in head_keys
    ):
        log.info("The head of %s is for other classes, so a new one is trained.", path)
        given |= {key: needed[key] for key in head_keys}
    given = {key: needed[key] for key in needed if key.endswith("num_batches_tracked")} | given

    misfits = [f"{key} is missing" for key in needed if key not in given]
    misfits += [f"{key} is not in the network" for key in given if key not in needed]
    misfits += [
        f"{key} is {tuple(given[key].shape)}, not {tuple(needed[key].shape)}"
        for key in needed
        if key in given and given[key].shape != needed[key].shape
    ]
    if misfits:
        raise HalftoneError(
            f"init.start_from: {len(misfits)} tensor(s) of {path} do not fit the recipe's network and width: "
            + "; ".join(misfits[:3])
        )
    network.load_state_dict(given)


def _read(path: Path) -> dict[str, Tensor]:
    try:
        content = (
            load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        )
    except Exception:  # the unpickler's errors are of many kinds
        raise HalftoneError(
            f"init.start_from: {path} is damaged, or holds more than tensors; save `model.state_dict()`"
        ) from None
    for wrapper in ("state_dict", "model_state_dict", "model"):
        if isinstance(content, Mapping) and isinstance(content.get(wrapper), Mapping):
            content = content[wrapper]
    if not isinstance(content, Mapping) or not all(isinstance(value, Tensor) for value in content.values()):
        raise HalftoneError(f"init.start_from: {path} is not a state dict")
    # DDP and torch.compile each add a prefix, in either order.
    return {re.sub(r"^(module\.|_orig_mod\.)+", "", key): value for key, value in content.items()}
