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

from halftone.task import Task

# The objective is the mean loss plus decay / 2 times the squared weights.
DECAYS = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003, 0.0001)
# Divided by the number of images, the decay to use when there is no validation set to choose one.
USUAL_PENALTY = 100
MOST_ITERATIONS = 200
# A fit ends once the next step promises to lower the objective by less than this.
TOLERANCE = 1e-6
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
        smoothing = (loss.smoothing, loss.smoothing_over) if loss else (0.0, "all")

        def objective(decay: float, candidate: np.ndarray) -> tuple[float, np.ndarray]:
            weight, bias = candidate[:, :-1], candidate[:, -1]
            total, gradient = 0.0, np.zeros_like(candidate)
            for block in _blocks(len(inputs), self.classes):
                summed, slopes = _summed_loss(
                    inputs[block] @ weight.T + bias, labels[block], smoothing, class_weights
                )
                total += summed
                gradient += np.column_stack([slopes.T @ inputs[block], slopes.sum(0)]) / len(inputs)
            gradient[:, :-1] += decay * weight
            return total / len(inputs) + decay / 2 * np.square(weight).sum(dtype=np.float64), gradient

        solution = self._solution_of(start)
        for decay in map(float, decays):
            # A guess at the loss's second derivative in a logit, which falls as the fit gets more certain.
            curvature = 0.1 * min(1, decay**0.5) / (self.classes if labels.ndim == 1 else 1)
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
    logits: np.ndarray, labels: np.ndarray, smoothing: tuple[float, str], class_weights: np.ndarray | None
) -> tuple[float, np.ndarray]:
    """With its gradient in the logits. Each of several labels is a regression of its own."""
    task, classes = Task.of_labels(labels), logits.shape[1]
    total = float(task.losses(logits, labels, *smoothing, class_weights).sum())
    predicted, targets = task.probabilities(logits), task.soft_targets(labels, classes, *smoothing)
    slopes = predicted - targets
    if class_weights is not None and task.multi_label:  # a label's weight applies to its positives
        slopes += (class_weights - 1) * targets * (predicted - 1)
    elif class_weights is not None:
        slopes *= class_weights[labels, None]
    return total * (classes if task.multi_label else 1), slopes.astype(np.float32)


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
