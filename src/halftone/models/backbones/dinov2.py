"""DINOv2 (Oquab et al., 2023) as its makers publish it, in the layout of transformers, for timm's ViT."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from halftone.core.errors import HalftoneError

if TYPE_CHECKING:
    from torch import Tensor

ARCHITECTURE = "vit_small_patch14_dinov2"
_BILINEAR, _BICUBIC = 2, 3
# The makers' own preprocessor_config.json, for whatever a repository leaves unsaid.
_PROCESSOR: dict[str, Any] = {
    **{"do_normalize": True, "image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)},
    **{"do_rescale": True, "rescale_factor": 1 / 255, "resample": _BICUBIC},
    **{"do_resize": True, "size": 256, "do_center_crop": True, "crop_size": 224},
}
_ARGUMENTS = {
    **{"embed_dim": "hidden_size", "depth": "num_hidden_layers", "num_heads": "num_attention_heads"},
    **{"patch_size": "patch_size", "mlp_ratio": "mlp_ratio"},
}
_RENAMED = {
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.": "",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


def arguments(config: dict[str, Any]) -> dict[str, Any]:
    if config.get("use_swiglu_ffn"):
        raise HalftoneError(
            "network.model: for the giant DINOv2, name timm's vit_giant_patch14_dinov2.lvd142m"
        )
    if missing := [key for key in _ARGUMENTS.values() if key not in config]:
        raise HalftoneError(f"network.model: its config.json has no {missing[0]}")
    return {ours: config[theirs] for ours, theirs in _ARGUMENTS.items()}


def preprocessing(processor: dict[str, Any]) -> dict[str, Any]:
    """A preprocessor_config.json, in the keys of timm's pretrained configs."""
    given = _PROCESSOR | {key: value for key, value in processor.items() if value is not None}
    try:
        # Halftone's statistics are of pixels from 0 to 1.
        scale = round(255 * (given["rescale_factor"] if given["do_rescale"] else 1), 6)
        statistics = (given["image_mean"], given["image_std"]) if given["do_normalize"] else (0, 1)
        mean, std = ((np.broadcast_to(values, 3) / scale).tolist() for values in statistics)
        size, crops = given["size"], given["do_resize"] and given["do_center_crop"]
        crop_pct = _side(given["crop_size"]) / _side(size) if crops else 1.0
    except (TypeError, ValueError, KeyError, ZeroDivisionError) as error:
        raise HalftoneError(f"network.model: its preprocessor_config.json is damaged ({error!r})") from None
    squashes = given["do_resize"] and isinstance(size, dict) and size.get("height")
    return {
        **{"mean": mean, "std": std, "crop_pct": crop_pct, "fixed_input_size": True},
        "crop_mode": "squash" if squashes else "center",
        "interpolation": "bilinear" if given["resample"] == _BILINEAR else "bicubic",
    }


def _side(size: Any) -> int:
    return int((size.get("shortest_edge") or size["height"]) if isinstance(size, dict) else size)


def converted(published: dict[str, "Tensor"], patches: int) -> dict[str, "Tensor"]:
    import torch
    from timm.layers import resample_abs_pos_embed

    weights = {}
    for key, tensor in published.items():
        name = key.removeprefix("dinov2.")
        for old, new in _RENAMED.items():
            name = name.replace(old, new)
        if ".query." in name:
            parts = [published[key.replace("query", part)] for part in ("query", "key", "value")]
            weights[name.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
        elif not any(part in name for part in ("attention.attention", "mask_token", "classifier")):
            weights[name] = tensor
    side = math.isqrt(patches)
    weights["pos_embed"] = resample_abs_pos_embed(weights["pos_embed"], [side, side], antialias=False)
    return weights
