"""Where in an image a model found its answer: a late layer's activations times their gradients (HiResCAM)."""

import math
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from halftone.data.images.framing import centre_box, centre_view, crop_shape
from halftone.inference.model import Model

# A coarser layer says little of where.
FEWEST_CELLS = 4
LEAST_SHOWN_SIDE = 128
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
        evidence = logits[label] if model.card.multi_label else logits[label] - logits.mean()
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
        # What all patches have in common says nothing of where, and would drown the rest.
        heat = heat + ((layer - layer.flatten(0, -2).mean(0)) * slope)[0].sum(-1)
    if heat.dim() == 1:
        height = max(1, math.isqrt(int(len(heat) / aspect)))
        width = max(1, min(int(height * aspect), len(heat) // height))
        heat = heat[-height * width :].view(height, width)
    # Single patches are noisy.
    return 0.3 * heat + 0.7 * functional.avg_pool2d(heat[None], 3, 1, 1, count_include_pad=False)[0]


def explained(model: Model, image: Image.Image, label: int) -> Image.Image:
    """The picture, bright and warm where it speaks for `label`. What the model did not see is dim."""
    view = model.card.preprocessing
    shape = crop_shape(view, image.width / image.height)
    heat = heat_map(model, centre_view(image, view, shape), label)
    zoom = math.ceil(LEAST_SHOWN_SIDE / max(image.size))
    shown = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    left, top, right, bottom = (round(edge * zoom) for edge in centre_box(image, view, shape))
    whole = Image.new("F", shown.size)
    size = max(1, right - left), max(1, bottom - top)
    whole.paste(Image.fromarray(heat).resize(size, Image.Resampling.BILINEAR), (left, top))
    share, grey = np.asarray(whole)[..., None], np.asarray(shown.convert("L"))[..., None]
    warm = np.concatenate([np.full_like(share, 255), 230 * share**2, np.zeros_like(share)], 2)
    return Image.fromarray(((1 - 0.6 * share) * 0.7 * grey + 0.6 * share * warm).astype(np.uint8))
