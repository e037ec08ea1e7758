from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from halftone import api
from halftone.cli import app
from halftone.data.packed import PREPARED_DIR, PackedSplit
from halftone.inference.heat_maps import heat_map
from halftone.inference.patch_maps import patch_maps
from halftone.inference.split_outputs import ProbeOutputs
from tests.support import run_stages, small, with_backbone

SIDE, PATCH = 70, 14


def planted(random, label):
    """Grey noise with one square, whose colour is the class. Returns its row and column of patches too."""
    pixels = random.integers(90, 160, (SIDE, SIDE, 1), np.uint8).repeat(3, 2)
    top, left = place = random.integers(SIDE // PATCH, size=2)
    pixels[top * PATCH : (top + 1) * PATCH, left * PATCH : (left + 1) * PATCH] = 255 * np.eye(3)[label]
    return pixels, place


def trained_on_patches(tmp_path, tiny_dinov2, variant, random):
    for number in range(120):
        (folder := tmp_path / f"photos/{number % 3}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(planted(random, number % 3)[0]).save(folder / f"{number}.png")
    changes = {"dataset": str(tmp_path / "photos"), "data.image_size": SIDE, "limit": None, "epochs": 4}
    changes["recipes.probe.evaluation.resize_ratio"] = 1
    # Or a handful of validation images would choose it, and the weakest lets the head lean on the noise.
    changes["recipes.probe.init.head_decay"] = 1
    params = small(changes) if variant == "tiny" else with_backbone(tiny_dinov2, "", changes)
    run_stages(params, "download", "preprocess", "features", f"train@{variant}")
    return api.load_model(f"models/{variant}")


def test_a_probes_maps_in_the_report_find_the_patch_and_need_the_network_once(
    tmp_path, monkeypatch, tiny_dinov2
):
    monkeypatch.chdir(tmp_path)
    model = trained_on_patches(tmp_path, tiny_dinov2, "probe", np.random.default_rng(0))
    probe, test = ProbeOutputs(Path("models/probe")), PackedSplit(PREPARED_DIR, "test")
    labels = dict(enumerate(test.targets.tolist()))
    maps = patch_maps(probe, lambda: model, test, labels)
    for row, heat in maps.items():
        colourful = np.ptp(np.asarray(test.image(row))[PATCH // 2 :: PATCH, PATCH // 2 :: PATCH], axis=2)
        assert heat.argmax() == colourful.argmax()
    again = patch_maps(probe, None, test, labels)
    assert len(maps) > 10 and all((again[row] == maps[row]).all() for row in labels)


@pytest.mark.parametrize("variant", ["tiny", "probe"])
def test_the_heat_lies_on_the_patch_that_decides(tmp_path, monkeypatch, tiny_dinov2, variant):
    monkeypatch.chdir(tmp_path)
    model = trained_on_patches(tmp_path, tiny_dinov2, variant, random := np.random.default_rng(0))
    for number in range(9):
        pixels, place = planted(random, number % 3)
        heat = heat_map(model, pixels, number % 3)
        assert (
            np.abs(np.unravel_index(heat.argmax(), heat.shape) - (place + 0.5) * PATCH).max() < 0.75 * PATCH
        )

    # A wide photo is cropped, and its heat must be drawn where the crop was.
    Image.fromarray(np.pad(pixels, ((0, 0), (35, 35), (0, 0)), constant_values=125)).save("wide.png")
    command = ["predict", f"models/{variant}", "wide.png", "wide.png", "--explain", "heat"]
    assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    assert sorted(path.name for path in (tmp_path / "heat").iterdir()) == [
        "wide.png.2.heat.png",
        "wide.png.heat.png",
    ]
    drawn = api.read_image("heat/wide.png.heat.png").astype(int)
    warmth = drawn[..., 0] - drawn[..., 2]
    assert (
        np.abs(np.unravel_index(warmth.argmax(), warmth.shape) - (place + 0.5) * PATCH - (0, 35)).max()
        < PATCH
    )
