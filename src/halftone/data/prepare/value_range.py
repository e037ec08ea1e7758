"""One range of values for all the deep images of a data set, so that their contrast survives in 8 bits."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from halftone.data.images.deep import ValueRange, whole_range

# The core range ignores this share of the images at each end: at least one, given ten or more images.
OUTLYING_IMAGES = 0.02
# It is then widened to values that lie within this many of its widths: for areas, and for single pixels.
REACH_OF_AREAS, REACH_OF_PIXELS = 3.0, 0.5
# The ends are rounded outwards to steps of about this share, so that a new image seldom moves them.
STEP = 1 / 16
# Images that fill this share of their type's range are not rescaled. 1/15 is just over 12 bits of 16.
ENOUGH, ENOUGH_AMONG_PHOTOS = 1 / 2, 1 / 15


class Extent(NamedTuple):
    """Of one image's finite values."""

    low: float
    high: float
    # Of areas of 2 × 2 pixels, which a sensor's dead and hot pixels do not fill.
    area_low: float
    area_high: float
    # The white of its type, if all its values lie between 0 and that.
    white: float | None


def extent_of(values: np.ndarray) -> Extent:
    white, finite = whole_range(values)[1], np.isfinite(values)
    if not finite.any():
        return Extent(0, 0, 0, 0, None)
    if not (complete := finite.all()):
        values = np.where(finite, values, np.median(values[finite]))
    low, high = float(values.min()), float(values.max())
    area_low, area_high = low, high
    if min(values.shape[:2]) > 1:
        corners = values[1:, 1:], values[1:, :-1], values[:-1, 1:], values[:-1, :-1]
        brightest, darkest = corners[0].copy(), corners[0].copy()
        for corner in corners[1:]:
            np.maximum(brightest, corner, out=brightest)
            np.minimum(darkest, corner, out=darkest)
        area_low, area_high = sorted((float(brightest.min()), float(darkest.max())))
    return Extent(low, high, area_low, area_high, white if complete and low >= 0 and high <= white else None)


def choose_range(extents: Sequence[Extent], ordinary_images: int = 0) -> ValueRange | None:
    """None where the images fill enough of their types' own ranges, which then serve as they are."""
    # A few 16-bit files among photos are photos too, and a dark one must not set the range for all to come.
    enough = ENOUGH_AMONG_PHOTOS if ordinary_images >= 10 * len(extents) else ENOUGH
    if all(extent.white for extent in extents):
        low, high = _bounds(np.array([np.divide(extent[:4], extent.white or 1) for extent in extents]))
        if high - low > enough or high == low:
            return None
    low, high = _bounds(np.array([extent[:4] for extent in extents]))
    if high == low:
        return low, low + max(1.0, abs(low))
    step = 2.0 ** math.floor(math.log2((high - low) * STEP))
    return math.floor(low / step) * step, math.ceil(high / step) * step


def _bounds(extents: np.ndarray) -> ValueRange:
    pixels, areas = extents[:, :2], extents[:, 2:]
    outliers = math.ceil(OUTLYING_IMAGES * len(extents)) if len(extents) >= 10 else 0
    low, high = np.sort(areas[:, 0])[outliers], np.sort(areas[:, 1])[-1 - outliers]
    if high <= low:  # all that tells these images apart is in lone pixels, or in a few of them
        return float(pixels.min()), float(pixels.max())
    for values, reach in ((areas, REACH_OF_AREAS), (pixels, REACH_OF_PIXELS)):
        margin = reach * (high - low)
        near = values[(values >= low - margin) & (values <= high + margin)]
        low, high = near.min(initial=low), near.max(initial=high)
    return float(low), float(high)


def remark_on(extent: Extent, value_range: ValueRange | None) -> str | None:
    """What one image loses in that range, as the end of a sentence that begins "3 image(s)"."""
    black, white = value_range or (0, extent.white or 1)
    if extent.area_low < black or extent.area_high > white:
        return "have areas beyond the range of values, which are clipped; data.value_range sets another"
    if 0 < (extent.high - extent.low) * 255 < 4 * (white - black):
        return "keep under four grey levels of the range of values; data.value_range sets another"
    return None
