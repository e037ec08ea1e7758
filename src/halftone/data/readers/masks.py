"""Finds segmentation masks that lie among the images. They are no examples."""

import re
from collections import defaultdict

import numpy as np

from halftone.data.images.decode import BadImage, decode_image
from halftone.data.readers.folders import glob_escape
from halftone.data.readers.samples import without_extension
from halftone.data.sources.source_files import SourceFile

_MASK_FOLDER = re.compile(r"(?i).*(mask|trimap|annotation|segment|ground.?truth).*|labels?|segs?|gt")
_PAIRS_LOOKED_AT = 6


def mask_patterns(images: list[SourceFile]) -> list[str]:
    """Patterns for files that are named after another image and, unlike it, are a few flat tones."""
    by_path = {without_extension(image.name): image for image in images}
    in_mask_folder = {image.name: _mask_folder(image) for image in images}
    by_stem = {
        without_extension(image.parts[-1]): image for image in images if not in_mask_folder[image.name]
    }
    pairs, sizes = defaultdict(list), defaultdict[str, int](int)
    for path, image in by_path.items():
        suffix = re.search(r"[-_ .][^\W\d_]+(?=[-_ ]?\d*$)", path.rpartition("/")[2])
        stem = path.rpartition("/")[2]
        plain = stem[: suffix.start()] if suffix else stem
        if suffix and (partner := by_path.get(path.removesuffix(stem) + plain)):
            pairs[f"*{glob_escape(suffix[0])}*.*"].append((image, partner))
        elif folder := in_mask_folder[image.name]:
            sizes[glob_escape(folder)] += 1
            if partner := by_stem.get(stem) or by_stem.get(plain):
                pairs[glob_escape(folder)].append((image, partner))
    return [
        pattern
        for pattern, found in pairs.items()
        if len(found) > max(1, sizes[pattern] / 2)
        and all(
            _is_flat(mask) and not _is_flat(photo)
            for mask, photo in found[:: -(-len(found) // _PAIRS_LOOKED_AT)]
        )
    ]


def _mask_folder(image: SourceFile) -> str | None:
    parts = image.parts[:-1]
    return next(
        ("/".join(parts[:end]) for end in range(len(parts), 0, -1) if _MASK_FOLDER.fullmatch(parts[end - 1])),
        None,
    )


def _is_flat(image: SourceFile) -> bool:
    """Nearly all neighbouring pixels are equal."""
    try:
        pixels = decode_image(image.read()).pixels
    except (BadImage, OSError):
        return False
    return pixels.shape[1] > 1 and float(np.mean((pixels[:, 1:] == pixels[:, :-1]).all(2))) > 0.9
