"""Decides which photos a person should label next.

Only training photos are chosen. Chosen photos are the hard ones, so a score on them would be far too low.
Validation and test photos are drawn at random, in an order that no label and no model changes.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import faiss
import numpy as np

# One place in so many goes to a random validation or test photo.
RANDOM_EVERY = 4
# Of the other places, one in so many goes to a photo far from all labelled ones, which finds new classes.
UNUSUAL_EVERY = 12
# So many times the places are taken by smallest margin, and then clustered.
SHORTLIST = 5
# Distances are measured along this many principal axes, which are estimated from at most so many photos.
AXES, PHOTOS_FOR_AXES = 128, 5000


class Choice(NamedTuple):
    """Rows of the photos."""

    # Cluster centres: of all open training photos at first, and later of the most uncertain ones.
    central: list[int]
    unusual: list[int]
    random: list[int]


class Chooser:
    def __init__(
        self, features: np.ndarray, training: np.ndarray, copies: np.ndarray, names: Sequence[str]
    ) -> None:
        """`training` flags the training split. Copies of one picture share a number in `copies`."""
        self.points = _embedded(features)
        self._training, self._copies = training, copies
        held_out = np.flatnonzero(~training).tolist()
        held_out.sort(key=lambda row: hashlib.sha256(names[row].encode()).digest())
        self.random_order = np.array(held_out, np.int64)

    def choose(
        self, count: int, is_open: np.ndarray, labelled: np.ndarray, margins: np.ndarray | None
    ) -> Choice:
        """`is_open` flags the photos that may be asked for. `margins` is None until a head can be fitted."""
        drawn = self.random_order[is_open[self.random_order]]
        places = min(count - min(count // RANDOM_EVERY, len(drawn)), int((is_open & self._training).sum()))
        pool = self._candidates(is_open, places)
        known = np.flatnonzero(labelled & self._training)
        unusual = self._farthest(pool, known, places // UNUSUAL_EVERY if len(known) else 0)
        pool, rest = np.setdiff1d(pool, unusual), places - len(unusual)
        if margins is not None:
            pool = pool[np.argsort(margins[pool], kind="stable")[: SHORTLIST * rest]]
        return Choice(self._centres(pool, rest), unusual, drawn[: count - places].tolist())

    def _candidates(self, is_open: np.ndarray, at_least: int) -> np.ndarray:
        """One photo of each group of copies that has no answer yet. The others only fill up."""
        rows = np.flatnonzero(is_open & self._training)
        new = rows[~np.isin(self._copies[rows], self._copies[~is_open])]
        new = np.sort(new[np.unique(self._copies[new], return_index=True)[1]])
        return np.concatenate([new, np.setdiff1d(rows, new)[: max(0, at_least - len(new))]])

    def _farthest(self, pool: np.ndarray, known: np.ndarray, count: int) -> list[int]:
        """Greedy k-centre: each is the farthest from the labelled photos and from those taken before it."""
        if not count:
            return []
        points, taken = self.points[pool], []
        distances = faiss.knn(points, self.points[known], 1)[0][:, 0]
        for _ in range(count):
            taken.append(place := int(distances.argmax()))
            distances = np.minimum(distances, np.square(points - points[place]).sum(1))
            distances[place] = -1
        return pool[taken].tolist()

    def _centres(self, pool: np.ndarray, count: int) -> list[int]:
        """The photo nearest to each of `count` k-means centres."""
        if count in (0, len(pool)):
            return pool[:count].tolist()
        points, taken = self.points[pool], list[int]()
        restarts = 5 if count <= 100 else 1  # with many centres, a poor start hardly matters
        clusters = faiss.Kmeans(points.shape[1], count, niter=15, nredo=restarts, min_points_per_centroid=1)
        clusters.train(points)
        squares = np.square(points).sum(1)
        for centre in np.asarray(clusters.centroids):
            taken.append(int((squares - 2 * points @ centre).argmin()))
            squares[taken[-1]] = np.inf
        return pool[taken].tolist()


def margins_of(probabilities: np.ndarray, multi_label: bool) -> np.ndarray:
    """The lead of the likeliest class over the next, or of the least certain label's yes or no."""
    if multi_label:
        return np.abs(2 * probabilities - 1).min(1)
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return first - second


def _embedded(features: np.ndarray) -> np.ndarray:
    """The features at unit length, along their main axes."""
    lengths = np.sqrt(np.einsum("ij,ij->i", features, features))[:, None].clip(1e-12)
    step = 1 + len(features) // PHOTOS_FOR_AXES
    sample = features[::step] / lengths[::step]
    sample -= (mean := sample.mean(0))
    axes = np.linalg.eigh(sample.T @ sample)[1][:, -AXES:]
    return np.ascontiguousarray(features @ axes / lengths - mean @ axes, np.float32)
