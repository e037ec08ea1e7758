"""A project's own photos under real DVC: what is used, what is noticed, and that none is dropped."""

import json
import os
import shutil
from pathlib import Path

import pytest

from halftone.core.errors import HalftoneError
from halftone.data.sources.location import check_exists
from halftone.data.sources.scan import build_manifest
from halftone.data.sources.watching import STATE_FILE, record_state
from halftone.project.scaffold.create import create_project
from tests.project.pipeline.driving import append, change, commit, stages_run
from tests.support import TINY, run


@pytest.fixture(scope="module")
def pushed(tmp_path_factory, photos):
    folder = tmp_path_factory.mktemp("team")
    create_project(project := folder / "project", photos)
    change(project, {"recipes": {"tiny": TINY}, "variants": ["tiny"], "audit.enabled": False})
    run(project, "dvc", "remote", "add", "--default", "team", "../remote")
    run(project, "dvc", "repro", "download")
    run(project, "dvc", "push")
    commit(project)
    return folder


@pytest.fixture
def team(pushed, tmp_path):
    return shutil.copytree(pushed, tmp_path / "team") / "project"


def in_use(project):
    return set(json.loads((project / "data/fetched/manifest.json").read_text())["files"])


def test_what_dvcignore_hides_is_not_used(tmp_path, monkeypatch, photos):
    monkeypatch.chdir(tmp_path)
    Path(".dvc").mkdir()
    everything = set(build_manifest(shutil.copytree(photos, Path("data/raw")), Path()).files)
    Path(".dvcignore").write_text("*.jpg\n!3.jpg\n/data/raw/test/\n")
    kept = {name for name in everything if name.startswith("train") and name.endswith((".png", "/3.jpg"))}
    manifest = build_manifest(Path("data/raw"), Path())
    assert set(manifest.files) == kept and len(kept) == 30 and manifest.hidden == []
    # DVC applies it to nothing outside the project.
    assert set(build_manifest(photos, Path()).files) == everything


def test_what_is_watched_counts_by_content_and_not_by_time(tmp_path, monkeypatch, photos):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    Path("photos/linked").symlink_to(shutil.copytree(photos / "test", tmp_path / "elsewhere"))
    Path("fixes.csv").write_text("file,label\n")

    def state():
        record_state(Path("photos"), [Path("fixes.csv")])
        return STATE_FILE.read_bytes()

    states = [state()]
    for file in (Path("fixes.csv"), Path("elsewhere/=red/1.png")):
        os.utime(file, (0, 0))
        assert state() == states[-1]
        file.write_bytes(file.read_bytes()[::-1])
        states.append(state())
    assert len(set(states)) == 3


def test_the_message_for_a_bucket_names_the_import():
    with pytest.raises(HalftoneError, match=r"`dvc import-url s3://farm/leaves data/bucket`.*version-aware"):
        check_exists(Path("s3://farm/leaves"))


@pytest.mark.slow
@pytest.mark.long
def test_a_link_added_later_is_seen_and_a_clone_leaves_the_lock_alone(team, photos, tmp_path):
    (team / "fixes.csv").write_text("file,label\n")
    change(team, {"data.corrections": "fixes.csv"})
    run(team, "dvc", "repro", "download")
    run(team, "dvc", "push")
    commit(team)
    run(team.parent, "git", "clone", team, clone := team.with_name("clone"))
    run(clone, "dvc", "pull", "--with-deps", "download")
    assert stages_run(clone, "repro", "download") == ["watch@inputs"]
    assert run(clone, "git", "status", "--porcelain").stdout == ""

    (clone / "data/photos/train/linked").symlink_to(photos / "test/=red")
    assert stages_run(clone, "repro", "download") == ["watch@inputs", "plan", "download"]
    assert "train/linked/1.png" in in_use(clone)


@pytest.mark.slow
@pytest.mark.long
def test_a_network_outside_custom_is_watched(dvc_project):
    project = dvc_project
    shutil.copy(project / "custom/nets.py", project / "mine.py")
    change(project, {"recipes.tiny.network": {"name": "custom", "factory": "mine:without_state"}})
    run(project, "dvc", "repro", "plan")
    planned = (project / "data/plans/tiny.json").read_bytes()
    assert stages_run(project, "repro", "plan") == ["watch@inputs"]
    append(project / "mine.py")
    run(project, "dvc", "repro", "plan")
    assert (project / "data/plans/tiny.json").read_bytes() != planned


@pytest.mark.slow
def test_a_colleagues_photos_are_not_dropped_for_want_of_a_pull(team, photos):
    colleague = shutil.copytree(team, team.with_name("colleague"))
    for name in ("theirs.png", "blurred.png"):
        (colleague / "data/photos/train/=red" / name).write_bytes(name.encode())
    run(colleague, "dvc", "add", "data/photos")
    run(colleague, "dvc", "push")
    commit(colleague)
    run(team, "git", "pull", "--ff-only", colleague, "main")

    def stops(*command):
        done = run(team, *command, check=False)
        assert done.returncode and "Run `dvc pull data/photos.dvc` first" in done.stdout, done.stdout
        assert (team / "data/photos.dvc").read_bytes() == (colleague / "data/photos.dvc").read_bytes()
        return done.stdout

    stops("dvc", "repro")
    stops("halftone", "run")
    run(team, "dvc", "fetch", "data/photos.dvc")
    (team / "data/photos/train/=red/mine.png").write_bytes(b"mine")
    assert "Your 1 new or changed file(s)" in stops("dvc", "exp", "run")
    run(team, "dvc", "pull", "--force", "data/photos.dvc")
    shutil.copytree(team / ".work/set-aside/photos", team / "data/photos", dirs_exist_ok=True)
    # Once pulled, a photo may be deleted on purpose.
    (team / "data/photos/train/=red/blurred.png").unlink()
    run(team, "dvc", "repro", "download")
    assert {Path(name).stem for name in in_use(team) if Path(name).stem.isalpha()} == {"theirs", "mine"}


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("dataset", ["data/raw", "../outside"])
def test_a_temporary_run_finds_data_that_git_does_not_hold(team, photos, dataset):
    shutil.copytree(photos / "test", team / dataset)
    (team / "fixes.csv").write_text("file,label\n=red/1.png,\n")
    settings = ["-S", f"dataset={dataset}", "-S", "data.corrections=fixes.csv"]
    run(team, "dvc", "exp", "run", "--temp", "--name", "apart", *settings, "preprocess")
    commit_id = run(team, "git", "for-each-ref", "--format=%(objectname)", "refs/exps/??/*/apart").stdout
    report = json.loads(run(team, "git", "show", f"{commit_id.strip()}:metrics/data.json").stdout)
    assert sum(report["images"].values()) == 14 and len(list((team / dataset).glob("*/*"))) == 15
    assert ".png" not in run(team, "git", "ls-tree", "-r", "--name-only", commit_id.strip()).stdout
