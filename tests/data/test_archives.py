import io
import re
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from halftone.core.errors import HalftoneError
from halftone.data.sources import archives
from tests.data.datasets import encoded, picture, snapshot, write, write_folders


@pytest.fixture
def archive_of(photos, tmp_path):
    write_folders(photos, {"cat": 6, "café": 6})
    return lambda kind: Path(shutil.make_archive(tmp_path / "photos", kind, tmp_path, photos.name))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_gives_the_same_as_its_folder(project, photos, archive_of, kind):
    write_folders(photos, {"__MACOSX/cat": 1})
    archive = archive_of(kind)
    project.run(photos)
    # The archive has a folder around everything, which is part of each name.
    expected = {
        name: re.sub(rb'"(ca[^"]*/)', rb'"my photos/\1', content)
        if name.endswith(("files.json", "labels.json"))
        else content
        for name, content in snapshot("data/prepared").items()
    }
    assert project.run(archive.rename(archive.with_name("download"))).ignored_files == 1
    assert snapshot("data/prepared") == expected
    assert all(name.startswith("decoded/") for name in snapshot(".work"))


def test_a_folder_of_archives_is_opened(project, photos, tmp_path):
    write_folders(tmp_path, {"train/a": 5, "train/b": 5, "test/a": 2, "test/b": 1})
    for split in ("train", "test"):
        shutil.make_archive(photos / split, "zip", tmp_path / split)
    assert project.run(photos).class_counts["test"] == [2, 1]


def test_an_archive_beside_its_unpacked_files_is_ignored(project, photos, archive_of):
    shutil.move(archive_of("zip"), photos)
    report = project.run(photos)
    assert (sum(report.images.values()), report.examples.ignored_files) == (12, ["photos.zip"])


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("kept", [0.0, 0.3, 0.5, 0.7])
def test_an_archive_cut_short_is_refused(project, archive_of, kind, kept):
    archive = archive_of(kind)
    content = archive.read_bytes()
    write(archive, content[: int(len(content) * kept) // 512 * 512])
    with pytest.raises(HalftoneError, match=f"{archive.name} is cut short"):
        project.run(archive)


def test_a_damaged_zip_member_is_a_bad_image(project, photos, archive_of):
    archive = archive_of("zip")
    content = bytearray(archive.read_bytes())
    content[content.index(b"cat/003.png") + 100] ^= 0xFF
    write(archive, bytes(content))
    assert "cat/003.png: damaged" in project.run(archive, on_bad_image="skip").examples.skipped[0]


@pytest.mark.parametrize("name", ["../out.png", "a/../../out.png", "/out.png", "..\\out.png", "C:\\out.png"])
def test_a_path_that_leaves_the_archive_is_refused(project, archive_of, name):
    with zipfile.ZipFile(archive := archive_of("zip"), "a") as opened:
        opened.writestr(name, b"x")
    with pytest.raises(HalftoneError, match="leaves the archive"):
        project.run(archive)


def test_links_work_only_within_the_archive(project, archive_of):
    def with_link(target):
        link = tarfile.TarInfo("my photos/cat/link.png")
        link.type, link.linkname = tarfile.SYMTYPE, target
        with tarfile.open(archive := archive_of("tar"), "a") as opened:
            opened.addfile(link)
        return archive

    assert project.run(with_link("../cat/000.png")).duplicates == 1
    with pytest.raises(HalftoneError, match="leaves the archive"):
        project.run(with_link("../../../elsewhere.png"))


@pytest.mark.parametrize("kind", ["zip", "tgz"])
def test_extreme_expansion_is_refused(project, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    zeros, path = bytes(4 << 20), tmp_path / f"zeros.{kind}"
    if kind == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a/1.png", zeros)
    else:
        member = tarfile.TarInfo("a/1.png")
        member.size = len(zeros)
        with tarfile.open(path, "w:gz") as archive:
            archive.addfile(member, io.BytesIO(zeros))
    with pytest.raises(HalftoneError, match="more than the limit of 100 times its size"):
        project.run(path)


def test_names_in_a_code_page_get_a_note_and_can_be_read(project, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "set.zip", "w") as archive:
        for name in (f"{label}/{n}.png" for label in ("#1", "#2") for n in range(4)):
            archive.writestr(name, encoded(picture(name)))
    path.write_bytes(
        path.read_bytes().replace(b"#1/", "红/".encode("gbk")).replace(b"#2/", "蓝/".encode("gbk"))
    )
    assert any("not UTF-8" in note for note in project.run(path).notes)
    assert project.run(path, labels_encoding="gbk").classes == ["红", "蓝"]


def test_nesting_past_the_limit_is_refused(project, tmp_path, photos):
    with zipfile.ZipFile(tmp_path / "deep.zip", "w") as archive:
        archive.writestr("a/" * 1100 + "1.png", encoded(picture(1)))
    write(photos / ("a/" * 70 + "1.png"), encoded(picture(1)))
    for dataset in (tmp_path / "deep.zip", photos):
        with pytest.raises(HalftoneError, match="deeper than the limit of 64"):
            project.run(dataset)
