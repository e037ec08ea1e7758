"""A frozen first layer that decorrelates 2×2 patches, from airbench."""

import torch
from torch import Tensor, nn

EIGENVALUE_FLOOR = 5e-4
# Of a filter's output. On CIFAR-10 the faintest gives 0.5.
LEAST_VARIANCE = 0.01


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
        moments = torch.zeros(13, 13, dtype=torch.float64, device=images.device)
        for chunk in images.split(250):
            patches = chunk.double().unfold(2, 2, 1).unfold(3, 2, 1).permute(0, 2, 3, 1, 4, 5).reshape(-1, 12)
            patches = nn.functional.pad(patches, (0, 1), value=1)  # the last column gathers the means
            moments += patches.T @ patches * (len(chunk) / len(patches) / len(images))
        moments = moments.cpu()
        values, vectors = torch.linalg.eigh(moments[:12, :12])
        filters = (vectors / (values.clamp(min=0) + EIGENVALUE_FLOOR).sqrt()).T
        variances = values / (values + EIGENVALUE_FLOOR) - (filters @ moments[:12, 12]).square()
        # Grey images have no colour, and flat ones no edges. A filter for either gives a constant, whose
        # rounding error each BatchNorm after it magnifies. The filters that see something take its place.
        useful = filters[variances >= min(LEAST_VARIANCE, variances.max().item())]
        filters = useful[torch.arange(12) % len(useful)].reshape(12, 3, 2, 2).float()
        self.weight.copy_(torch.cat([filters, -filters]))

    def forward(self, input: Tensor) -> Tensor:
        kind = input.device.type
        if not torch.is_autocast_enabled(kind) or torch.get_autocast_dtype(kind) != torch.bfloat16:
            return nn.functional.gelu(super().forward(input))
        # Gains of up to 45 would lift bf16's rounding of the pixels to the size of the faint directions.
        with torch.autocast(kind, enabled=False):
            return nn.functional.gelu(super().forward(input.float()).bfloat16())
