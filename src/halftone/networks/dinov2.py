"""DINOv2 (Oquab et al., 2023) as its makers publish it, in the layout of transformers, for timm's ViT."""

import math
from typing import TYPE_CHECKING, Any

from halftone.core.errors import HalftoneError

if TYPE_CHECKING:
    from torch import Tensor

ARCHITECTURE = "vit_small_patch14_dinov2"
PREPROCESSING: dict[str, Any] = {
    **{"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "interpolation": "bicubic"},
    **{"crop_pct": 0.875, "fixed_input_size": True},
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
