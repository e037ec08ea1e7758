"""A frozen first layer that decorrelates 2×2 patches, from airbench."""

import torch
from torch import Tensor, nn

EIGENVALUE_FLOOR = 5e-4


class Whitening(nn.Conv2d):
    CHANNELS = 24

    def __init__(self) -> None:
        super().__init__(3, self.CHANNELS, 2)
        self.weight.requires_grad_(False)

    @torch.no_grad()
    def fit(self, images: Tensor) -> None:
        """Set the filters from normalised images."""
        moments = torch.zeros(12, 12, device=images.device)
        for chunk in images.split(250):
            patches = chunk.unfold(2, 2, 1).unfold(3, 2, 1).permute(0, 2, 3, 1, 4, 5).reshape(-1, 12)
            moments += patches.T @ patches * (len(chunk) / len(patches) / len(images))
        values, vectors = torch.linalg.eigh(moments.cpu() if moments.is_mps else moments)
        filters = (vectors / (values.clamp(min=0) + EIGENVALUE_FLOOR).sqrt()).T.reshape(12, 3, 2, 2)
        self.weight.copy_(torch.cat([filters, -filters]))

    def forward(self, input: Tensor) -> Tensor:
        return nn.functional.gelu(super().forward(input))
