"""A frozen first layer that decorrelates 2×2 patches, from airbench."""

import torch
from torch import Tensor, nn

EIGENVALUE_FLOOR = 5e-4
# Far below the variance that rounding pixels to 8 bits leaves in any direction that the data uses.
NULL_EIGENVALUE = 1e-7


class Whitening(nn.Conv2d):
    CHANNELS = 24

    def __init__(self) -> None:
        super().__init__(3, self.CHANNELS, 2)
        self.weight.requires_grad_(False)

    @torch.no_grad()
    def fit(self, images: Tensor) -> None:
        """Set the filters from normalised images."""
        # Only fp64 tells an empty direction from a faint one, and Apple's GPUs have none.
        images = images.cpu() if images.is_mps else images
        moments = torch.zeros(12, 12, dtype=torch.float64, device=images.device)
        for chunk in images.split(250):
            patches = chunk.double().unfold(2, 2, 1).unfold(3, 2, 1).permute(0, 2, 3, 1, 4, 5).reshape(-1, 12)
            moments += patches.T @ patches * (len(chunk) / len(patches) / len(images))
        values, vectors = torch.linalg.eigh(moments.cpu())
        # Grey images have no colour: a filter for it would only magnify rounding error.
        gains = (values > NULL_EIGENVALUE) / (values.clamp(min=0) + EIGENVALUE_FLOOR).sqrt()
        filters = (vectors * gains).T.reshape(12, 3, 2, 2).float()
        self.weight.copy_(torch.cat([filters, -filters]))

    def forward(self, input: Tensor) -> Tensor:
        kind = input.device.type
        if not torch.is_autocast_enabled(kind) or torch.get_autocast_dtype(kind) != torch.bfloat16:
            return nn.functional.gelu(super().forward(input))
        # Gains of up to 45 would lift bf16's rounding of the pixels to the size of the faint directions.
        with torch.autocast(kind, enabled=False):
            return nn.functional.gelu(super().forward(input.float()).bfloat16())
