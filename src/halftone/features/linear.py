"""Logistic regression on standardised features, at falling strengths of regularisation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from halftone.config.recipe import Loss
from halftone.task import image_losses

# The penalty is half of this times the squared weights, beside the mean loss.
DECAYS = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003, 0.0001)
# Over the number of images, the decay to use where nothing can choose one.
USUAL_PENALTY = 100
MOST_ITERATIONS = 200
_NAMES = ("centre", "spread", "head.weight", "head.bias")


@dataclass(frozen=True)
class Head:
    centre: Tensor
    spread: Tensor
    weight: Tensor
    bias: Tensor

    @classmethod
    def load(cls, weights: Path) -> Self:
        with safe_open(weights, "pt") as file:
            return cls(*map(file.get_tensor, _NAMES))

    def weights(self) -> dict[str, Tensor]:
        """As a FittedNetwork names them."""
        return dict(zip(_NAMES, (self.centre, self.spread, self.weight, self.bias), strict=True))

    def logits(self, features: np.ndarray) -> np.ndarray:
        return (
            ((torch.from_numpy(features) - self.centre) / self.spread) @ self.weight.T + self.bias
        ).numpy()


class Regression:
    """L-BFGS along the features' principal axes, each scaled by its curvature, takes few iterations."""

    def __init__(self, features: np.ndarray, classes: int) -> None:
        values = torch.from_numpy(features)
        self._centre, spread = values.mean(0), values.std(0, correction=0)
        # A feature that hardly varies here would otherwise blow up on an image where it does.
        self._spread = spread.clamp(min=max(1e-6, 0.1 * spread.mean().item()))
        values = (values - self._centre).div_(self._spread)
        variances, axes = torch.linalg.eigh((values.T @ values).double() / len(values))
        self._variances, self._axes = variances.clamp(min=0).float(), axes.float()
        self._rotated, self._classes = values @ self._axes, classes

    def path(
        self,
        labels: np.ndarray,
        decays: tuple[float, ...],
        rows: np.ndarray | None = None,
        class_weights: np.ndarray | None = None,
        loss: Loss | None = None,
    ) -> Iterator[Head]:
        """A head for each decay, fitted on `rows`. Each fit starts from the one before."""
        own, loss = slice(None) if rows is None else rows, loss or Loss()
        inputs, targets = self._rotated[own], torch.from_numpy(labels[own])
        weights = None if class_weights is None else torch.from_numpy(class_weights)
        # Each label of multi-label data is a regression of its own.
        share = (self._classes if labels.ndim == 2 else 1) / len(inputs)
        # The last column is the bias.
        solution = torch.zeros(self._classes, inputs.shape[1] + 1)

        def objective(decay: float, candidate: Tensor) -> Tensor:
            weight, bias = candidate[:, :-1], candidate[:, -1]
            logits = (inputs @ weight.T + bias).double()
            losses = image_losses(logits, targets, loss.smoothing, loss.smoothing_over, weights)
            return losses.sum() * share + decay / 2 * weight.double().square().sum()

        for decay in decays:
            curvature = min(0.25, decay**0.5) / self._classes ** (labels.ndim == 1)
            scale = torch.cat([curvature * self._variances + decay, torch.tensor([curvature])]).rsqrt()
            solution = _minimum(partial(objective, decay), solution, scale)
            yield Head(self._centre, self._spread, solution[:, :-1] @ self._axes.T, solution[:, -1].clone())


def _minimum(objective: Callable[[Tensor], Tensor], start: Tensor, scale: Tensor) -> Tensor:
    point = (start / scale).requires_grad_()
    search = torch.optim.LBFGS(
        [point],
        max_iter=MOST_ITERATIONS,
        tolerance_change=1e-6,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def value() -> Tensor:
        point.grad = None
        (result := objective(point * scale)).backward()
        return result

    search.step(value)
    return point.detach() * scale
