"""A pretrained backbone with a linear head on its standardised features."""

import math
from contextlib import ExitStack
from typing import Any, Self

import torch
from torch import Tensor, nn


class FittedNetwork(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, body: nn.Module, classes: int, image_size: int, class_token: bool = False) -> None:
        super().__init__()
        from timm.models import VisionTransformer

        self.body: Any = body
        self._adapting: list[nn.Module] = []
        self.reads_tokens = class_token or (
            isinstance(body, VisionTransformer) and body.global_pool == "token"
        )
        with torch.no_grad():
            width = self.eval().features(torch.zeros(1, 3, image_size, image_size)).shape[1]
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.head = nn.Linear(width, classes)
        self.train()

    def train(self, mode: bool = True) -> Self:
        """BatchNorm keeps its pretrained statistics, since the head was fitted to the features they give.

        With a batch's own statistics, a small network's features move so far that a few labels cannot
        bring it back. A teacher can, so a student calls `use_batch_statistics`.
        """
        super().train(mode)
        for norm in self._batch_norms():
            norm.train(mode and norm in self._adapting)
        return self

    @torch.no_grad()
    def use_batch_statistics(self, image_size: int) -> None:
        """For the BatchNorm layers that are trained, but not those that get one value from each image.

        A worker's few images would give those too rough a mean.
        """
        was_training, self._adapting = self.training, []

        def note(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            if inputs[0].shape[2:].numel() > 1 and any(weight.requires_grad for weight in norm.parameters()):
                self._adapting.append(norm)

        with ExitStack() as hooks:
            for norm in self._batch_norms():
                hooks.enter_context(norm.register_forward_pre_hook(note))
            self.eval().features(self.centre.new_zeros(1, 3, image_size, image_size))
        self.train(was_training)

    def _batch_norms(self) -> list[nn.Module]:
        return [module for module in self.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]

    def features(self, images: Tensor) -> Tensor:
        """Of a ViT or DINOv3: its class token, and the patches' mean at the end and two thirds of the way.

        The earlier layer still holds texture, which tells fine classes apart.
        """
        body = self.body
        if not self.reads_tokens:
            return body.forward_head(body.forward_features(images), pre_logits=True).float()
        class_token, last, middle = self._tokens(images)
        return torch.cat([class_token, last.mean(1), middle.mean(1)], 1).float()

    @torch.no_grad()
    def patch_features(self, images: Tensor) -> Tensor:
        """(images, height, width, features), for square images: the tokens that `features` averages."""
        patches = torch.cat(self._tokens(images)[1:], 2)
        return patches.unflatten(1, (math.isqrt(patches.shape[1]), -1))

    def _tokens(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        earlier = [max(0, 2 * len(self.body.blocks) // 3 - 1)]
        last, (middle,) = self.body.forward_intermediates(images, earlier, norm=True, output_fmt="NLC")
        return last[:, 0], last[:, self.body.num_prefix_tokens :], middle

    def get_classifier(self) -> nn.Module:
        return self.head

    def adopted_weights(self, given: dict[str, Tensor]) -> dict[str, Tensor]:
        """From a timm model's or a model folder's. Its head is left out, since ours is fitted anew."""
        own, theirs = self.state_dict(), self.body.pretrained_cfg.get("classifier") or ()
        head = (*([theirs] if isinstance(theirs, str) else theirs), "head.", "centre", "spread")
        plain = {key.removeprefix("body."): tensor for key, tensor in given.items()}
        body = {f"body.{k}": v for k, v in plain.items() if f"body.{k}" in own or not k.startswith(head)}
        return body | {key: tensor for key, tensor in own.items() if not key.startswith("body.")}

    def classify(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.head(((features - self.centre) / self.spread).to(self.head.weight.dtype))

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(self.features(images))
