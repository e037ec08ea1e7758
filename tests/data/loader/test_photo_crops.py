"""A photo's training crop is torchvision's, and the same bytes whether a loader or the card cuts it."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as reference

from halftone.config.recipe import TrainedRecipe
from halftone.data.loader import crops, sampling
from halftone.data.loader.geometry import fit_phases
from halftone.data.loader.resident_photos import ResidentPhotos
from halftone.data.packed import PackedSplit
from tests.support import TINY


@given(
    size=st.integers(8, 150),
    interpolation=st.sampled_from(["bilinear", "bicubic"]),
    fit=st.sampled_from(["crop", "whole"]),
    seed=st.integers(0, 1000),
)
def test_both_ways_give_torchvisions_pixels(photo_data, size, interpolation, fit, seed):
    split, cpu = PackedSplit(photo_data, "train"), torch.device("cpu")
    recipe = {
        **TINY,
        "fit": fit,
        "augment": {"crop": "resized"},
        "evaluation": {"interpolation": interpolation},
    }
    (phase,) = fit_phases(TrainedRecipe.model_validate(recipe), split.info, size)
    # The last photo ends the card's buffer.
    rows = np.append(sampling.order(seed, 0, len(split))[:5], len(split) - 1)
    heights, widths = split.index["height"][rows], split.index["width"][rows]
    boxes = sampling.boxes(phase.min_area, seed, 0, heights, heights if phase.whole else widths)
    windows = np.column_stack([sampling.in_pixels(boxes, heights, widths), rows % 2])

    pixels = [torch.tensor(split.pixels(row)).flatten() for row in range(len(split))]
    on_card = ResidentPhotos(split, [phase], pixels, cpu).crops(0, torch.tensor(rows), torch.tensor(windows))
    for row, (left, top, width, height, flip), resident in zip(rows, windows.tolist(), on_card, strict=True):
        image, mode = split.image(row), InterpolationMode(interpolation)
        assert left + width <= image.width and top + height <= image.height
        theirs = reference.resized_crop(image, top, left, height, width, [size, size], mode)
        theirs = np.asarray(reference.hflip(theirs) if flip else theirs)
        streamed = crops.resized_crop(split, row, left, top, width, height, flip, phase.view)
        np.testing.assert_array_equal(resident, streamed)
        # Pillow may take its two passes in the other order, and clips between them.
        gaps = np.abs(streamed.astype(int) - theirs)
        assert gaps.mean() < 0.3 and (gaps.max() <= 1 or interpolation == "bicubic")


@pytest.mark.parametrize(
    ("mode", "options", "stops_early"),
    [
        ("RGB", {"subsampling": "4:2:0"}, True),
        ("RGB", {"subsampling": "4:2:2", "optimize": True}, True),
        ("RGB", {"subsampling": "4:4:4", "restart_marker_rows": 1}, True),
        ("RGB", {"keep_rgb": True, "comment": b"\xff\xc0\x00\x11\x08\x00\x65\x00\x43"}, True),
        ("RGB", {"progressive": True}, False),
        ("L", {}, False),
    ],
)
def test_the_top_of_a_jpeg_has_the_pixels_of_the_whole(mode, options, stops_early):
    noise, file = np.random.default_rng(0).integers(0, 256, (101, 67, 3), dtype=np.uint8), io.BytesIO()
    Image.fromarray(noise).convert(mode).save(file, "JPEG", **options)
    whole = np.asarray(Image.open(file))
    for rows in range(1, 102):
        top = crops._top_of_jpeg(file.getvalue(), (67, 101), rows)
        assert (top is not None) == stops_early
        if top:
            assert top.height <= rows + 16
            np.testing.assert_array_equal(np.asarray(top)[:rows], whole[:rows])
