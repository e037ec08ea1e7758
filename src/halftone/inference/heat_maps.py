"""Where in an image a model found its answer: a late layer's activations times their gradients (HiResCAM)."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from halftone.core.progress import track
from halftone.data.images.decode import read_image, shrink
from halftone.data.images.framing import centre_view, crop_shape
from halftone.inference.heat_map_files import overlay, save_picture
from halftone.inference.model import Model
from halftone.inference.predict import Classifier, Prediction

# A layer with fewer cells a side is too coarse to locate anything.
FEWEST_CELLS = 4
_READ_GRIDS = (
    *(torch.conv2d, functional.adaptive_avg_pool2d, functional.adaptive_max_pool2d),
    *(functional.avg_pool2d, functional.max_pool2d, torch.mean, Tensor.mean),
)


class _Activations(TorchFunctionMode):
    """Collects what convolutions and pools read, and what a transformer's layer norms write."""

    def __init__(self, images: Tensor) -> None:
        super().__init__()
        self.grids, self.tokens = [images], list[Tensor]()

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in _READ_GRIDS and args and args[0].dim() == 4 and args[0].requires_grad:
            # Only Swin and its kin average with the channels last.
            if function not in (torch.mean, Tensor.mean) or not self.tokens:
                self.grids.append(args[0])
        elif function is functional.layer_norm and result.dim() in (3, 4) and result.requires_grad:
            self.tokens.append(result)
        return result


def heat_map(model: Model, pixels: np.ndarray, label: int) -> np.ndarray:
    """The evidence for `label` at each pixel of a framed image, from 0 to 1."""
    images = model.normalized(pixels[None]).requires_grad_()
    with torch.enable_grad():
        with _Activations(images) as seen:
            (logits,) = model.network(images)
        evidence = logits[label] if model.task.multi_label else logits[label] - logits.mean()
        fine = [grid for grid in seen.grids if min(grid.shape[2:]) >= FEWEST_CELLS] or [images]
        if seen.tokens and len(fine) <= 2:
            heat = _from_tokens(evidence, seen.tokens, images.shape[3] / images.shape[2])
        else:
            heat = (fine[-1] * torch.autograd.grad(evidence, fine[-1], materialize_grads=True)[0])[0].sum(0)
    heat = functional.interpolate(heat.detach().relu()[None, None], pixels.shape[:2], mode="bilinear")[0, 0]
    return (heat / heat.max().clamp(min=1e-30)).cpu().numpy()


def _from_tokens(evidence: Tensor, layers: list[Tensor], aspect: float) -> Tensor:
    """Summed over the later layers, since each hands some of the evidence to the class token."""
    late = [layer for layer in layers[len(layers) * 2 // 3 :] if layer.shape == layers[-1].shape]
    heat = torch.zeros_like(late[0][0, ..., 0])
    for layer, slope in zip(late, torch.autograd.grad(evidence, late, materialize_grads=True), strict=True):
        # What all patches have in common locates nothing, and would hide the differences.
        heat = heat + ((layer - layer.flatten(0, -2).mean(0)) * slope)[0].sum(-1)
    if heat.dim() == 1:
        height = max(1, math.isqrt(int(len(heat) / aspect)))
        width = max(1, min(int(height * aspect), len(heat) // height))
        heat = heat[-height * width :].view(height, width)
    # Single patches are noisy.
    return 0.3 * heat + 0.7 * functional.avg_pool2d(heat[None], 3, 1, 1, count_include_pad=False)[0]


def explained(model: Model, image: Image.Image, label: int) -> Image.Image:
    """The picture, bright and warm where it is evidence for `label`. What the model did not see is dim."""
    view = model.card.preprocessing
    shape = crop_shape(view, image.width / image.height)
    return overlay(image, view, heat_map(model, centre_view(image, view, shape), label))


def write_heat_maps(model: Classifier, predictions: Sequence[Prediction], folder: Path) -> None:
    """`a.jpg` gets `a.jpg.heat.png`, and a second photo of that name `a.jpg.2.heat.png`."""
    assert isinstance(model, Model)
    named = Counter[str]()
    for prediction in track(predictions, "Drawing heat maps"):
        assert prediction.path is not None
        name = prediction.path.name[-50:].lstrip(".")
        named[name.casefold()] += 1
        if (count := named[name.casefold()]) > 1:
            name += f".{count}"
        pixels = read_image(prediction.path, model.value_range)
        image = Image.fromarray(shrink(pixels, model.card.preprocessing.stored_size))
        picture = explained(model, image, model.classes.index(prediction.ranking[0][0]))
        save_picture(picture, folder / f"{name}.heat.png", "png")
