"""How unlike the training images an image is: its cosine distance to a near one (Sun et al., 2022)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from halftone.models.ood_index import OodIndex, OodThresholds

# The nearest alone would let one odd training image vouch for strangers.
NEIGHBOUR = 5
ROWS_AT_A_TIME = 1024


class Distance(nn.Module):
    centre: Tensor
    directions: Tensor
    lengths: Tensor

    def __init__(self, centre: np.ndarray, directions: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("centre", torch.from_numpy(centre))
        self.register_buffer("directions", torch.from_numpy(directions).T.contiguous())
        self.register_buffer("lengths", self.directions.float().norm(dim=0).clamp(min=1))

    def forward(self, features: Tensor) -> Tensor:
        cosines = functional.normalize(features - self.centre) @ self.directions.float() / self.lengths
        return 1 - cosines.topk(min(NEIGHBOUR, len(self.lengths))).values[:, -1]

    def of(self, features: np.ndarray) -> np.ndarray:
        return torch.cat([self(part) for part in torch.from_numpy(features).split(ROWS_AT_A_TIME)]).numpy()


def fit_ood_index(train: np.ndarray, val: np.ndarray) -> OodIndex:
    """From the features of training and validation images."""
    centre = train.mean(0)
    offsets = train - centre
    directions = np.rint(127 * offsets / np.abs(offsets).max(1, keepdims=True).clip(1e-12)).astype(np.int8)
    return OodIndex(centre, directions, OodThresholds.of(Distance(centre, directions).of(val)))
