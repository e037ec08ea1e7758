"""A pretrained backbone with a linear head on its standardised features."""

from typing import Any

import torch
from torch import Tensor, nn


class FittedNetwork(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, body: nn.Module, classes: int, image_size: int) -> None:
        super().__init__()
        self.body: Any = body
        with torch.no_grad():
            width = self.eval().features(torch.zeros(1, 3, image_size, image_size)).shape[1]
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.head = nn.Linear(width, classes)
        self.train()

    def features(self, images: Tensor) -> Tensor:
        """Of a transformer with a class token: that token beside the mean of the patches' tokens."""
        last = self.body.forward_features(images)
        prefix = getattr(self.body, "num_prefix_tokens", 0)
        if prefix and last.dim() == 3 and getattr(self.body, "global_pool", "") == "token":
            return torch.cat([last[:, 0], last[:, prefix:].mean(1)], 1).float()
        return self.body.forward_head(last, pre_logits=True).float()

    def get_classifier(self) -> nn.Module:
        return self.head

    def classify(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.head(((features - self.centre) / self.spread).to(self.head.weight.dtype))

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(self.features(images))
