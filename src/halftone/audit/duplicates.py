"""Pairs that may be resized, recompressed, cropped or mirrored copies, by their features.

Whitening takes out what the images share, such as a class or a plain background, and leaves what is one
picture's own. A pair then counts if it is far more alike than its two images are to their other neighbours.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# Listed for each image. A larger group of copies is still joined through them.
NEAREST = 5
# The neighbour whose similarity is the usual one around an image. Up to so many copies still stand out.
USUAL_NEIGHBOUR = 10
# The share of the way from the usual similarity to 1.
LEAST_LEAD = 0.2
# Alike whatever the neighbours are, as in a burst of shots.
CERTAIN = 0.8
# Of the similarities, only so many are in memory at a time.
VALUES_AT_A_TIME = 2**24


class Pair(NamedTuple):
    first: int
    second: int
    similarity: float


def likely_copies(features: np.ndarray, ids: np.ndarray) -> list[Pair]:
    """The most alike first. Images with the same id have the same pixels."""
    _, originals, kinds = np.unique(ids, return_index=True, return_inverse=True)
    pairs = {(int(originals[kind]), row): 1.0 for row, kind in enumerate(kinds) if originals[kind] != row}
    if len(originals) > 2:
        similarities, neighbours = _neighbours(_whitened(torch.from_numpy(features[originals])))
        usual, near, nearest = similarities[:, -1], neighbours[:, :NEAREST], similarities[:, :NEAREST]
        around = ((usual[:, None] + usual[near]) / 2).clip(0)
        found = (nearest - around > LEAST_LEAD * (1 - around)) | (nearest > CERTAIN)
        for one, rank in np.argwhere(found).tolist():
            first, second = sorted(originals[[one, near[one, rank]]].tolist())
            pairs[first, second] = min(1.0, float(nearest[one, rank]))
    return sorted(
        (Pair(*ends, value) for ends, value in pairs.items()), key=lambda pair: (-pair.similarity, pair)
    )


def _whitened(features: Tensor) -> Tensor:
    """Of unit length. Changes `features`."""
    spread = features.std(0)
    features.sub_(features.mean(0)).div_(spread.clamp(min=max(1e-6, 0.1 * spread.mean().item())))
    variances, axes = torch.linalg.eigh((features.T @ features).double() / len(features))
    # With few images, the difference within one pair would be an axis of its own, and be blown up.
    floor = max(0.5, features.shape[1] / len(features))
    return torch.nn.functional.normalize(features @ (axes / (variances.clamp(min=0) + floor).sqrt()).float())


def _neighbours(vectors: Tensor) -> tuple[np.ndarray, np.ndarray]:
    count, rows = min(USUAL_NEIGHBOUR, len(vectors) - 1), max(1, VALUES_AT_A_TIME // len(vectors))
    parts = []
    for start in range(0, len(vectors), rows):
        block = vectors[start : start + rows] @ vectors.T
        block.diagonal(start).fill_(-2)
        parts.append(block.topk(count))
    similarities, neighbours = map(torch.cat, zip(*parts, strict=True))
    return similarities.numpy(), neighbours.numpy()
