"""An image and its copies share a split, and names and labels have no say in which."""

import gzip
import json
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from halftone.core.errors import HalftoneError
from halftone.data.copies import families
from halftone.data.copies.families import find_families
from halftone.data.copies.sketches import read_sketch, sketch
from tests.data.copies import ALTERATIONS, frames, save, textured
from tests.data.datasets import REPOSITORY, write, write_folders


def homes(project, key="file"):
    return {row[key]: row["split"] for row in project.rows()}


def families_of(images):
    pictures = [read_sketch(sketch(np.asarray(image.convert("RGB")))) for image in images]
    return find_families([number.to_bytes(4) for number in range(len(images))], pictures.__getitem__)


def test_every_kind_of_copy_joins_its_original_and_a_smaller_one_moves_nothing(project, photos):
    kinds = list(ALTERATIONS) * 4
    for number in range(len(kinds)):
        save(textured(number), photos / "ab"[number % 2] / f"{number}.jpg")
    project.run(photos, copies="exact")
    before = homes(project)
    for number, kind in enumerate(kinds):
        save(ALTERATIONS[kind](textured(number)), photos / "a" / f"copy-{number}.jpg")
    assert project.run(photos).altered_copies == len(kinds)
    after = homes(project)
    for number, kind in enumerate(kinds):
        original = f"{'ab'[number % 2]}/{number}.jpg"
        assert after[f"a/copy-{number}.jpg"] == after[original]
        assert after[original] == before[original] or kind in ("squeezed", "mirrored", "brightened")
    assert set(Counter(project.split("test").groups).values()) == {2}
    assert project.run(photos, copies="exact").altered_copies == 0 and homes(project) != after


def test_the_frames_of_a_clip_are_one_family_and_other_clips_are_not():
    found = families_of([frame for clip in range(4) for frame in frames(textured(clip), 25)])
    assert [len(set(found[start : start + 25])) for start in range(0, 100, 25)] == [1] * 4
    assert len(set(found)) == 4


def test_shapes_with_one_outline_are_no_copies_unless_they_are_the_same():
    with gzip.open(REPOSITORY / "data/sample/t10k-images-idx3-ubyte.gz") as file:
        clothes = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 28, 28)[:150]
    images = [Image.fromarray(one) for one in clothes]
    for number in range(20):
        images.append(disc := Image.new("L", (64, 64), 255))
        ImageDraw.Draw(disc).circle((20 + 6 * (number % 5), 22 + 6 * (number // 5)), 9 + number % 7, 0)
    found = families_of([*images, *(image.resize((56, 56), Image.BICUBIC) for image in images[:10])])
    assert len(set(found[:170])) == 170 and found[170:] == found[:10]


def test_each_window_meets_a_bounded_number_of_others():
    vectors = np.random.default_rng(0).integers(-30, 30, (20_000, 48), np.int8)
    leaves = list(families._leaves(vectors))
    assert max(map(len, leaves)) <= families.LEAF
    assert set(np.bincount(np.concatenate(leaves))) == {families.TREES}


def test_a_fixed_cameras_pictures_are_still_split_and_two_clips_are_refused(project, photos, tmp_path):
    for number in range(30):
        ImageDraw.Draw(scene := textured(0)).circle((20 + 4 * number, 60), 4, "white")
        save(scene, photos / "ab"[number % 2] / f"{number}.jpg")
    report = project.run(photos)
    assert report.images["test"] and not report.altered_copies and "one scene" in report.warnings[0]
    for clip in range(2):
        for number, frame in enumerate(frames(textured(clip), 10)):
            save(frame, tmp_path / f"clips/{clip}/{number}.jpg")
    with pytest.raises(HalftoneError, match=r"no image is left for the test split.*data\.copies=exact"):
        project.run(tmp_path / "clips")


@pytest.mark.parametrize("limit", [None, 12])
def test_renaming_and_relabelling_move_no_image(project, photos, limit):
    write_folders(photos, {"cat": 40, "dog": 40})
    project.run(photos, limit)
    before = homes(project, "id")
    (photos / "cat").rename(photos / "zebra")
    for file in sorted(photos.glob("dog/*"))[:10]:
        file.rename(photos / ("dog" if limit else "zebra") / f"renamed-{file.name}")
    project.run(photos, limit)
    assert homes(project, "id") == before and set(before.values()) == {"train", "val", "test"}


def test_a_sender_is_named_until_it_groups_the_split(project, photos):
    write_folders(photos, {"all": 60})
    rows = [f"all/{number:03d}.png,{'ab'[number % 2]},sender{number // 4}" for number in range(60)]
    write(photos / "labels.csv", "\n".join(["file,label,sender_id", *rows]))
    assert "'sender_id'" in project.run(photos, label_column="label").warnings[0]
    report = project.run(photos, label_column="label", group_column="sender_id")
    assert (report.warnings, report.groups) == ([], 15)
    assert set(Counter(project.split("test").groups).values()) == {4}


def test_corrections_of_test_images_are_marked(project, photos):
    write_folders(photos, {"a": 20, "b": 20})
    project.run(photos)
    test, train = (
        [name for name, home in homes(project).items() if home == own] for own in ("test", "train")
    )
    fixes = write(Path("fixes.csv"), f"file,label\n{train[0]},b\n{test[0]},a\n")
    assert project.run(photos, corrections=str(fixes)).warnings == []
    write(fixes, f"file,label\n{test[0]},b\n{test[1]},\n")
    (warning,) = project.run(photos, corrections=str(fixes)).warnings
    assert f"relabel or drop 2 of {len(test)} test images" in warning
    assert json.loads(Path("metrics/data.json").read_text())["warnings"] == [warning]


@pytest.mark.slow
def test_copies_of_real_photos_are_found_and_other_photos_are_not(real_data):
    with tarfile.open(real_data / "imagenette-160-subset.tgz") as archive:
        members = [member for member in archive if member.isfile() and member.name.endswith("JPEG")][::4]
        images = [Image.open(archive.extractfile(member)).convert("RGB") for member in members]
    copies = [alter(image) for alter, image in zip(list(ALTERATIONS.values()) * 20, images, strict=False)]
    found = families_of(images + copies)
    assert len(set(found[: len(images)])) >= len(images) - 1
    assert sum(np.equal(found[len(images) :], found[:160])) >= 154
