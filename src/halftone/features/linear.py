"""The linear head: L2-regularised logistic regression on standardised features, in NumPy alone.

Labels are class numbers (images,), or for multi-label data flags (images, classes).
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from safetensors import safe_open

# The objective is the mean loss plus decay / 2 times the squared weights.
DECAYS = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003, 0.0001)
# Divided by the number of images, the decay to use when there is no validation set to choose one.
USUAL_PENALTY = 100
MOST_ITERATIONS = 200
# A fit ends once the next step promises to lower the objective by less than this.
TOLERANCE = 2e-7
# Images are processed in blocks of about this many values, which bounds the temporary memory.
BLOCK_VALUES = 2**21
_NAMES = ("centre", "spread", "head.weight", "head.bias")


class Loss(Protocol):
    """A recipe's `loss` block. Importing its class would key the audit on the whole schema."""

    @property
    def smoothing(self) -> float: ...
    @property
    def smoothing_over(self) -> str: ...


@dataclass(frozen=True)
class Head:
    centre: np.ndarray  # (features,)
    spread: np.ndarray  # (features,)
    weight: np.ndarray  # (classes, features)
    bias: np.ndarray  # (classes,)

    @classmethod
    def load(cls, weights: Path) -> Self:
        with safe_open(weights, "np") as file:
            return cls(*map(file.get_tensor, _NAMES))

    def weights(self) -> dict[str, np.ndarray]:
        """As a FittedNetwork names them."""
        return dict(zip(_NAMES, (self.centre, self.spread, self.weight, self.bias), strict=True))

    def logits(self, features: np.ndarray) -> np.ndarray:
        logits = np.empty((len(features), len(self.bias)), np.float32)
        for block in _blocks(*features.shape):
            logits[block] = ((features[block] - self.centre) / self.spread) @ self.weight.T + self.bias
        return logits


class Regression:
    """Prepares one set of features for many fits, each on all of its rows or on some.

    It works along the features' principal axes, each scaled by its curvature, where L-BFGS needs few steps.
    """

    def __init__(self, features: np.ndarray, classes: int) -> None:
        self.classes, self._centre = classes, features.mean(0, np.float64).astype(np.float32)
        values = (features - self._centre).astype(np.float32, copy=False)
        spread = np.sqrt(np.einsum("ij,ij->j", values, values, dtype=np.float64) / len(values))
        # A feature that hardly varies here would otherwise blow up on an image where it does.
        self._spread = np.maximum(spread, max(1e-6, 0.1 * spread.mean())).astype(np.float32)
        values /= self._spread
        self._variances, self._axes = principal_axes(values)
        self._rotated = values[:, : len(self._variances)]
        for block in _blocks(*values.shape):  # in place, so that only one copy of the features is held
            self._rotated[block] = values[block] @ self._axes

    def fit(self, labels: np.ndarray, decay: float, rows: np.ndarray | None = None, **options: Any) -> Head:
        """One head. The options are those of `path`."""
        return next(self.path(labels, [decay], rows, **options))

    def path(
        self,
        labels: np.ndarray,
        decays: Iterable[float],
        rows: np.ndarray | None = None,
        class_weights: np.ndarray | None = None,
        loss: Loss | None = None,
        start: Head | None = None,
    ) -> Iterator[Head]:
        """A head for each decay, fitted on `rows`. Each fit starts from the one before, or from `start`."""
        inputs, labels = (self._rotated, labels) if rows is None else (self._rotated[rows], labels[rows])
        outcomes = self.classes if labels.ndim == 1 else 2
        smoothing = loss.smoothing if loss else 0.0
        if loss and loss.smoothing_over == "others":
            smoothing *= outcomes / (outcomes - 1)

        def objective(decay: float, candidate: np.ndarray) -> tuple[float, np.ndarray]:
            weight, bias = candidate[:, :-1], candidate[:, -1:]
            total, gradient = 0.0, np.zeros_like(candidate)
            for block in _blocks(len(inputs), self.classes):
                logits = np.ascontiguousarray((inputs[block] @ weight.T).T) + bias
                summed, slopes = _summed_loss(logits, labels[block], class_weights, smoothing)
                total += summed
                gradient[:, :-1] += slopes @ inputs[block]
                gradient[:, -1] += slopes.sum(1)
            gradient /= len(inputs)
            gradient[:, :-1] += decay * weight
            return total / len(inputs) + decay / 2 * np.square(weight).sum(dtype=np.float64), gradient

        solution = self._solution_of(start)
        for decay in map(float, decays):
            # A guess at the loss's second derivative in a logit, which falls as the fit gets more certain.
            curvature = min(0.25, decay**0.5) / (self.classes if labels.ndim == 1 else 1)
            curvatures = np.append(curvature * self._variances + decay, np.float32(curvature))
            solution = _minimum(partial(objective, decay), solution, curvatures)
            yield Head(self._centre, self._spread, solution[:, :-1] @ self._axes.T, solution[:, -1].copy())

    def _solution_of(self, head: Head | None) -> np.ndarray:
        """(classes, axes + 1): the weights along the principal axes, and then the bias."""
        if head is None or len(head.bias) != self.classes:
            return np.zeros((self.classes, len(self._variances) + 1), np.float32)
        weight = (head.weight * self._spread / head.spread) @ self._axes
        return np.column_stack([weight, head.logits(self._centre[None])[0]])


def _summed_loss(
    logits: np.ndarray, labels: np.ndarray, class_weights: np.ndarray | None, smoothing: float
) -> tuple[float, np.ndarray]:
    """With its gradient. Logits are (classes, images) here, since NumPy is slow along a short last axis."""
    if labels.ndim == 2:  # each label is a regression of its own, and a weight applies to its positives
        targets = labels.T.astype(np.float32) * (1 - smoothing) + smoothing / 2
        positive = targets if class_weights is None else targets * class_weights[:, None]
        both, softplus = positive + 1 - targets, np.maximum(logits, 0) + np.log1p(_exp(-np.abs(logits)))
        losses = both * softplus - positive * logits
        return float(losses.sum(dtype=np.float64)), both * _exp(logits - softplus) - positive
    shifted, true = logits - logits.max(0), (labels, np.arange(len(labels)))
    slopes = _exp(shifted)
    sums = slopes.sum(0)
    losses = np.log(sums) - (1 - smoothing) * shifted[true] - smoothing * shifted.mean(0)
    slopes /= sums
    slopes -= smoothing / len(logits)
    slopes[true] -= 1 - smoothing
    if class_weights is not None:
        losses *= class_weights[labels]
        slopes *= class_weights[labels]
    return float(losses.sum(dtype=np.float64)), slopes


def _exp(values: np.ndarray) -> np.ndarray:
    """Never subnormal, since such numbers slow a matrix product down many times."""
    return np.exp(np.maximum(values, -50))


def _blocks(rows: int, width: int) -> list[slice]:
    size = max(1, BLOCK_VALUES // width)
    return [slice(start, start + size) for start in range(0, rows, size)]


def principal_axes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variances (axes,) and the axes (features, axes) of centred values."""
    images, width = values.shape
    if images >= width:
        squares, axes = np.linalg.eigh((values.T @ values).astype(np.float64))
    else:  # the images span fewer axes than there are features, and their Gram matrix is the smaller one
        exact = values.astype(np.float64)
        squares, mixtures = np.linalg.eigh(exact @ exact.T)
        spanned = squares > 1e-9 * squares[-1]
        squares = squares[spanned]
        axes = exact.T @ (mixtures[:, spanned] / np.sqrt(squares))
    return (squares.clip(0) / images).astype(np.float32), axes.astype(np.float32)


def _minimum(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]], point: np.ndarray, curvatures: np.ndarray
) -> np.ndarray:
    """L-BFGS for a convex objective. SciPy's takes longer to import than a small project's fits take."""
    value, gradient = objective(point)
    # The last steps, each with the change in the gradient that it made and the product of the two.
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=10)
    for _ in range(MOST_ITERATIONS):
        direction, shares = -gradient, []
        for step, change, product in reversed(history):
            shares.append(np.vdot(step, direction) / product)
            direction -= shares[-1] * change
        direction /= curvatures
        if history:
            _, change, product = history[-1]
            direction *= product / np.vdot(change, change / curvatures)
        for step, change, product in history:
            direction += (shares.pop() - np.vdot(change, direction) / product) * step
        while (promised := -float(np.vdot(gradient, direction))) > TOLERANCE:
            new_value, new_gradient = objective(point + direction)
            if new_value <= value - 1e-4 * promised:
                break
            direction /= 3
        else:
            break
        change = new_gradient - gradient
        if (product := float(np.vdot(direction, change))) > 0:
            history.append((direction, change, product))
        point, value, gradient = point + direction, new_value, new_gradient
    return point
