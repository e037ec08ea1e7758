"""Joins each image to its copies, exact or altered, and to their copies in turn. It needs no backbone."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet

from halftone.data.copies.alignment import are_copies, are_the_same, is_plain
from halftone.data.copies.lookalikes import describe, lookalikes


def find_families(digests: Sequence[bytes], picture: Callable[[int], np.ndarray]) -> list[int]:
    """A number for each row, which copies share. `picture` gives a row's small grey picture."""
    # In the order of the digests, so that the names and the order of the files change nothing.
    row_of = dict(sorted({digest: row for row, digest in enumerate(digests)}.items()))
    rows = list(row_of.values())
    windows = np.stack([describe(picture(row)) for row in rows])
    joined, tried = DisjointSet(range(len(rows))), set[tuple[int, int]]()
    families, asking = np.arange(len(rows)), np.ones(len(rows), bool)
    # The frames of a clip are each other's nearest, so a family that has grown looks again beyond itself.
    while asking.any():
        grown = []
        for first, second, scale in lookalikes(windows, families, asking):
            if joined.connected(first, second) or (pair := (min(first, second), max(first, second))) in tried:
                continue
            tried.add(pair)
            if _confirmed(picture(rows[first]), picture(rows[second]), scale):
                joined.merge(first, second)
                grown.append(first)
        families = np.array([joined[one] for one in range(len(rows))])
        asking = np.isin(families, families[grown])
    numbers = dict(zip(row_of, families.tolist(), strict=True))
    return [numbers[digest] for digest in digests]


def _confirmed(first: np.ndarray, second: np.ndarray, scale: float) -> bool:
    """Any two trousers have outlines that fit at some scale and place, so those must match as they stand."""
    images = Image.fromarray(first), Image.fromarray(second)
    return are_the_same(*images) if any(map(is_plain, images)) else are_copies(*images, scale)
