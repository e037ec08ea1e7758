"""Joins each image to its copies, exact or altered, and to their copies in turn. It needs no backbone.

Each picture is described through several windows, so that a crop or a shifted frame has one that matches. A
forest of random splits compares each window with only a few hundred others, so the time grows as n log n.
The pairs that it finds are then confirmed pixel by pixel.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet

from halftone.data.copies.alignment import are_copies, are_the_same, is_plain

# Each window's side, top and left, as shares of the picture.
WINDOWS = np.array(
    [(1, 0, 0)]
    + [(side, *corner) for side in (0.9, 0.8) for corner in product(np.linspace(0, 1 - side, 3), repeat=2)]
)
FREQUENCIES = 7
# The norm of a descriptor. Its integers multiply exactly in float32, so every machine finds the same pairs.
LENGTH = 127
TREES, LEAF = 4, 512
LEAST_SIMILARITY = 0.83
# The most candidates for one picture in one round of the search.
NEAREST = 2

# Two pictures, and the side of what the second shows as a share of the first's.
Lookalike = tuple[int, int, float]

_DOWN, _ACROSS = np.indices((FREQUENCIES, FREQUENCIES)).reshape(2, -1)[:, 1:]


def find_families(digests: Sequence[bytes], picture: Callable[[int], np.ndarray]) -> list[int]:
    """A number for each row, which copies share. `picture` gives a row's small grey picture."""
    # In the order of the digests, so that the names and the order of the files change nothing.
    row_of = dict(sorted({digest: row for row, digest in enumerate(digests)}.items()))
    rows = list(row_of.values())
    windows = np.stack([describe(picture(row)) for row in rows])
    joined, tried = DisjointSet(range(len(rows))), set[tuple[int, int]]()
    families, searching = np.arange(len(rows)), np.ones(len(rows), bool)
    # The frames of a clip are each other's nearest, so a family that has grown looks again beyond itself.
    while searching.any():
        grown = []
        for first, second, scale in lookalikes(windows, families, searching):
            if joined.connected(first, second) or (pair := (min(first, second), max(first, second))) in tried:
                continue
            tried.add(pair)
            if _confirmed(picture(rows[first]), picture(rows[second]), scale):
                joined.merge(first, second)
                grown.append(first)
        families = np.array([joined[member] for member in range(len(rows))])
        searching = np.isin(families, families[grown])
    numbers = dict(zip(row_of, families.tolist(), strict=True))
    return [numbers[digest] for digest in digests]


def _confirmed(first: np.ndarray, second: np.ndarray, scale: float) -> bool:
    """Plain shapes, such as two trousers, fit at some scale and place, so they must match unaligned."""
    images = Image.fromarray(first), Image.fromarray(second)
    return are_the_same(*images) if any(map(is_plain, images)) else are_copies(*images, scale)


def describe(picture: np.ndarray) -> np.ndarray:
    """Windows × the lowest cosine terms of a grey picture. Brightness and mirroring change nothing."""
    down, across = _waves(len(picture), 1), _waves(picture.shape[1], 2)
    terms = (down @ picture @ across.transpose(0, 2, 1))[:, _DOWN, _ACROSS]
    # Higher frequencies are weaker in photos but tell them apart best, so they get more weight.
    terms *= np.hypot(_DOWN, _ACROSS)
    terms[:, _ACROSS % 2 == 1] *= np.where(terms[:, :1] < 0, -1, 1)
    return np.rint(LENGTH * terms / (np.linalg.norm(terms, axis=1, keepdims=True) + 1e-2)).astype(np.int8)


@lru_cache(maxsize=512)
def _waves(length: int, axis: int) -> np.ndarray:
    """Windows × frequencies × pixels."""
    sides, starts = WINDOWS[:, 0, None, None], WINDOWS[:, axis, None, None]
    edges = ((np.arange(length + 1) / length - starts) / sides).clip(0, 1)
    frequencies = np.arange(FREQUENCIES)[:, None]
    return np.diff(edges * np.sinc(frequencies * edges))


def lookalikes(windows: np.ndarray, families: np.ndarray, searching: np.ndarray) -> list[Lookalike]:
    """For each picture in the mask `searching`, the most alike in other families, best first."""
    vectors = windows.reshape(-1, windows.shape[2])
    best, partners = np.zeros(len(vectors), np.float32), np.zeros(len(vectors), np.int64)
    for leaf in _leaves(vectors):
        owners = leaf // len(WINDOWS)
        if not (queries := searching[owners]).any():
            continue
        members, family, rows = vectors[leaf].astype(np.float32), families[owners], leaf[queries]
        products = members[queries] @ members.T
        products[family[queries, None] == family] = 0
        nearest = products.argmax(1)
        values = products[np.arange(len(rows)), nearest]
        better = values > best[rows]
        best[rows[better]], partners[rows[better]] = values[better], leaf[nearest[better]]
    found = np.flatnonzero(best >= LEAST_SIMILARITY * LENGTH**2)
    found = found[np.argsort(-best[found], kind="stable")]
    firsts, seconds = found // len(WINDOWS), partners[found] // len(WINDOWS)
    pairs, listed = [], Counter[int]()
    for place in np.sort(np.unique(firsts * len(windows) + seconds, return_index=True)[1]).tolist():
        listed[first := int(firsts[place])] += 1
        if listed[first] <= NEAREST:
            sides = WINDOWS[np.array([found[place], partners[found[place]]]) % len(WINDOWS), 0]
            pairs.append((first, int(seconds[place]), float(sides[0] / sides[1])))
    return pairs


def _leaves(vectors: np.ndarray) -> Iterator[np.ndarray]:
    """Each tree halves the vectors again and again, along the line between two of them."""
    for tree in range(TREES):
        random, waiting = np.random.RandomState(tree), [np.arange(len(vectors))]
        while waiting:
            if len(rows := waiting.pop()) <= LEAF:
                yield rows
                continue
            first, second = vectors[rows[random.randint(len(rows), size=2)]].astype(np.int32)
            places = np.einsum("ij,j->i", vectors[rows], first - second)
            waiting += np.array_split(rows[np.argsort(places, kind="stable")], 2)
