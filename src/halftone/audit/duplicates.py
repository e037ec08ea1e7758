"""Finds resized, recompressed, cropped or mirrored copies: by their features first, then by their pixels.

Whitening removes what the images share, such as a class or a plain background. A pair is then a candidate
if it is far more similar than its two images are to their other neighbours.
"""

import hashlib
import inspect
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import faiss
import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from halftone.core.files import scratch_dir, write_cache_file
from halftone.core.progress import progress, track
from halftone.data.copies import alignment
from halftone.features.linear import principal_axes

# Each image is paired with at most this many. A larger group of copies is still joined through them.
NEAREST = 5
# The similarity of an image's n-th neighbour is taken as the usual one around it.
USUAL_NEIGHBOUR = 10
# A candidate's similarity lies at least this share of the way from the usual one to 1,
LEAST_LEAD = 0.2
# or above this, as in a burst of shots that are all each other's neighbours.
CERTAIN = 0.8
# Up to this many images, comparing all pairs is as quick as building an index.
EXACT_UP_TO = 10_000
# Of the index's 2√n cells, a search visits this many.
CELLS_VISITED = 128
ROWS_AT_A_TIME = 4096


class Pair(NamedTuple):
    first: int
    second: int
    similarity: float


def find_copies(
    features: np.ndarray, ids: np.ndarray, image: Callable[[int], Image.Image], cached: bool = True
) -> list[Pair]:
    """The likely copies whose pixels agree. `image` gives a row's picture."""
    agree = _pixels_agree if cached else alignment.are_copies
    return [
        pair
        for pair in track(likely_copies(features, ids), "Comparing possible copies")
        if ids[pair.first] == ids[pair.second] or agree(image(pair.first), image(pair.second))
    ]


def _pixels_agree(first: Image.Image, second: Image.Image) -> bool:
    """Cached by the pixels and the code, since a corrected label would repeat every comparison."""
    key = hashlib.sha256(f"{inspect.getsource(alignment)}{first.size}{second.size}".encode())
    key.update(first.tobytes() + second.tobytes())
    file = scratch_dir() / "compared" / key.hexdigest()
    if not file.is_file() or (verdict := file.read_bytes()) not in (b"0", b"1"):
        write_cache_file(file, verdict := b"%d" % alignment.are_copies(first, second))
    return verdict == b"1"


def families(images: int, pairs: Sequence[Pair], groups: Sequence[int] = ()) -> np.ndarray:
    """A number for each image, shared by those that pairs or group numbers join, directly or not."""
    first_of: dict[int, int] = {}
    links = [pair[:2] for pair in pairs]
    links += [(first_of.setdefault(group, row), row) for row, group in enumerate(groups)]
    ends = tuple(np.array(links, np.int64).reshape(-1, 2).T)
    return connected_components(coo_array((np.ones(len(links)), ends), (images, images)), directed=False)[1]


def likely_copies(features: np.ndarray, ids: np.ndarray) -> list[Pair]:
    """The most similar first. Images with the same id have the same pixels."""
    _, distinct, place = np.unique(ids, return_index=True, return_inverse=True)
    pairs = {(first, row): 1.0 for row, first in enumerate(distinct[place].tolist()) if first != row}
    if len(distinct) > 2:
        similarities, neighbours = _neighbours(_whitened(features[distinct]))
        usual, near, nearest = similarities[:, -1], neighbours[:, :NEAREST], similarities[:, :NEAREST]
        around = ((usual[:, None] + usual[near]) / 2).clip(0)
        found = (nearest - around > LEAST_LEAD * (1 - around)) | (nearest > CERTAIN)
        for one, rank in np.argwhere(found).tolist():
            first, second = sorted(distinct[[one, near[one, rank]]].tolist())
            pairs[first, second] = min(1.0, float(nearest[one, rank]))
    listed = (Pair(*ends, similarity) for ends, similarity in pairs.items())
    return sorted(listed, key=lambda pair: (-pair.similarity, pair))


def _whitened(features: np.ndarray) -> np.ndarray:
    """Decorrelates the features in place, and scales each row to unit length."""
    images, width = features.shape
    features -= features.mean(0, np.float64).astype(np.float32)
    spread = np.sqrt(np.einsum("ij,ij->j", features, features, dtype=np.float64) / (images - 1))
    features /= np.maximum(spread, max(1e-6, 0.1 * spread.mean())).astype(np.float32)
    variances, axes = principal_axes(features)
    # With few images, the difference within one pair would be an axis of its own, and be blown up.
    floor = max(0.5, width / images)
    whitening = axes / np.sqrt(variances + floor)
    for block in _blocks(features):  # few images span fewer axes than there are features
        block[:] = np.pad(block @ whitening, ((0, 0), (0, width - len(variances))))
    faiss.normalize_L2(features)
    return features


def _neighbours(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cosines and the rows of each vector's nearest others, both (images, neighbours)."""
    count = min(USUAL_NEIGHBOUR, len(vectors) - 1)
    with progress("Indexing the features"):
        index = _index(vectors)
    found = [index.search(block, count + 1) for block in track(_blocks(vectors), "Searching for copies")]
    similarities, neighbours = map(np.concatenate, zip(*found, strict=True))
    # An image is usually its own first neighbour, but not among equal ones. -1 is an unfilled place.
    similarities[(neighbours == np.arange(len(vectors))[:, None]) | (neighbours < 0)] = -2
    order = np.argsort(-similarities, kind="stable")[:, :count]
    return np.take_along_axis(similarities, order, 1), np.take_along_axis(neighbours, order, 1)


def _index(vectors: np.ndarray) -> faiss.Index:
    """For many images: k-means cells of 4-bit codes, whose best matches are then ranked exactly."""
    images, width = vectors.shape
    cells, codes, is_large = round(2 * math.sqrt(images)), math.ceil(width / 4), images > EXACT_UP_TO
    layout = f"Pad{4 * codes},IVF{cells},PQ{codes}x4fs,RFlat" if is_large else "Flat"
    index = faiss.index_factory(width, layout, faiss.METRIC_INNER_PRODUCT)
    if is_large:
        faiss.extract_index_ivf(index).nprobe = CELLS_VISITED
        faiss.ParameterSpace().set_index_parameter(index, "k_factor_rf", 4)  # matches for each place
        index.train(vectors[:: max(1, images // (40 * cells))])
    index.add(vectors)
    return index


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + ROWS_AT_A_TIME] for start in range(0, len(rows), ROWS_AT_A_TIME)]
