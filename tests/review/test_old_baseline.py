"""A review across an upgrade, against a baseline whose score counted leaked images."""

import json
import sys

import numpy as np
import pytest
from PIL import Image

from tests.project.pipeline.driving import change, commit, summary
from tests.project.scaffold.test_release import unpack_release
from tests.project.scaffold.test_second_release import RELEASE, splits_of
from tests.support import run


@pytest.mark.slow
@pytest.mark.long
def test_leaked_images_count_on_neither_side(tmp_path, tiny_dinov2):
    random, photos, project = np.random.default_rng(0), tmp_path / "photos", tmp_path / "project"
    for number in range(120):
        (folder := photos / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(random.integers(0, 256, (8, 8, 3), dtype=np.uint8))
        (image := coarse.resize((96, 96), Image.Resampling.BICUBIC)).save(folder / f"{number}.png")
        if number < 80:
            image.resize((80, 80), Image.Resampling.LANCZOS).save(folder / f"{number}.copy.png")
    released = {"PYTHONPATH": str(unpack_release(RELEASE, tmp_path / "release") / "src")}
    halftone = sys.executable, "-c", "from halftone.cli import main; main()"
    run(tmp_path, *halftone, "init", project, "--data", photos, env=released)
    values = {"data.image_size": 28, "data.test_fraction": 0.3}
    change(project, values | {"recipes.probe.network.model": str(tiny_dinov2)})
    run(project, "dvc", "repro", env=released)
    commit(project)
    splits, leaky = splits_of(project), summary(project)["probe"]["top1"]
    seen = {file.partition(".")[0] for file, split in splits.items() if split != "test"}
    tested = [file for file, split in splits.items() if split == "test"]
    clean = [file for file in tested if file.partition(".")[0] not in seen]
    assert len(clean) < 0.7 * len(tested)

    def review(*arguments):
        return run(project, "halftone", "review", *arguments, "--fail-on", "stale", check=False)

    run(project, "halftone", "upgrade")
    commit(project)
    assert review("HEAD~1", "HEAD").returncode == 1
    run(project, "dvc", "repro")
    commit(project)
    row = json.loads(review("HEAD~2", "HEAD", "--json").stdout)["probe"]
    assert row["paired"] == len(clean) and row["scores"][0] < leaky and row["verdict"] != "worse"

    # As the workflow sees it, with neither the data nor DVC's cache.
    run(tmp_path, "git", "clone", project, "clone")
    run(tmp_path / "clone", "halftone", "review", "HEAD~2", "HEAD", "--fail-on", "stale")
