"""`halftone init`, from this checkout and from an installed package."""

import os
import re
import shutil
import sys
import sysconfig
import tomllib
import venv

import pytest

from benchmarks.workspace import copy_checkout
from halftone.core.errors import HalftoneError
from halftone.core.params import load_params
from halftone.project.scaffold import template
from halftone.project.scaffold.create import create_project
from halftone.project.scaffold.template import TEMPLATE_PATHS
from halftone.project.scaffold.upgrade import upgrade_project
from tests.project.pipeline.driving import append, card, change, commit, stages_run, summary, trained
from tests.support import ROOT, TINY, run

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def install(requirement, folder):
    """Returns the variables that make it the only Halftone, with no Git identity."""
    # The libraries are borrowed, without the editable Halftone beside them: torch alone is gigabytes.
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run(folder, *pip, "install", "--no-deps", requirement)
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    (folder / "bin/dvc").write_text('#!/bin/sh\nexec python -m dvc "$@"\n')
    (folder / "bin/dvc").chmod(0o755)
    no_identity = {"HOME": str(folder), "XDG_CONFIG_HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
    return {"PATH": f"{folder / 'bin'}{os.pathsep}{os.defpath}", "PYTHONPATH": "", **no_identity}


def test_init_refuses_a_folder_with_files(tmp_path, photos):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(HalftoneError, match="not an empty folder"):
        create_project(tmp_path, photos)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("data", "folder", "words"),
    [
        ("nowhere", "new", "does not exist"),
        ("photos", "photos/new", "inside the data"),
        ("photos", "new", "cannot copy"),
    ],
)
def test_a_refused_init_leaves_nothing_behind(tmp_path, data, folder, words):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/lost.jpg").symlink_to("gone")
    with pytest.raises(HalftoneError, match=words):
        create_project(tmp_path / folder, tmp_path / data)
    assert not (tmp_path / folder).exists() and (tmp_path / "photos/lost.jpg").is_symlink()


def test_a_new_project_takes_no_value_from_the_checkouts_parameters(tmp_path, photos, monkeypatch):
    checkout = copy_checkout(tmp_path / "checkout")
    create_project(tmp_path / "before", photos, in_place=True)
    change(
        checkout, {"precision": "fp16", "data.typo": 1, "data.rename.a": "b", "recipes.probe.image_size": 28}
    )
    monkeypatch.setattr(template, "PACKAGED_TEMPLATE", checkout)
    create_project(tmp_path / "after", photos, in_place=True)
    params = load_params(tmp_path / "after/params.yaml")
    assert params == load_params(tmp_path / "before/params.yaml")
    assert (params["precision"], params["variants"], params["recipes"]) == ("auto", ["probe"], {})
    assert (tmp_path / "after" / params["data"]["corrections"]).read_text() == "file,label\n"


def test_data_in_place_is_named_and_not_copied(tmp_path, photos):
    create_project(tmp_path / "new", photos, in_place=True)
    assert load_params(tmp_path / "new/params.yaml")["dataset"] == str(photos)
    assert not (tmp_path / "new/data/photos").exists()


def test_a_small_project_has_the_review_workflow_and_a_hash_that_dvc_reads(tmp_path, photos, monkeypatch):
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256")
    create_project(project := tmp_path / "new", photos)
    assert ".github/workflows/review.yml" in run(project, "git", "ls-files").stdout
    assert run(project, "git", "rev-parse", "--show-object-format").stdout == "sha1\n"

    run(tmp_path, "git", "init", "modern")
    with pytest.raises(HalftoneError, match="SHA-256"):
        create_project(tmp_path / "modern/new", photos)
    assert [path.name for path in (tmp_path / "modern").iterdir()] == [".git"]


def test_a_project_inside_a_repository_joins_it(tmp_path, photos, monkeypatch):
    run(tmp_path, "git", "init")
    (tmp_path / ".gitignore").write_text("/scratch/\n*.yaml\n!dvc.yaml\n")
    run(tmp_path, "git", "add", ".gitignore")
    create_project(project := tmp_path / "ml/waste", photos)
    assert not (project / ".git").exists()
    assert run(tmp_path, "git", "status", "--porcelain").stdout == "A  .gitignore\n"
    tracked = set(run(tmp_path, "git", "ls-tree", "-r", "--name-only", "HEAD").stdout.split())
    workflow = ".github/workflows/review-ml-waste.yml"
    assert {"ml/waste/data/photos.dvc", "ml/waste/params.yaml", workflow} <= tracked
    assert load_params(tmp_path / workflow)["jobs"]["review"]["env"]["PROJECT_DIR"] == "ml/waste"
    monkeypatch.chdir(project)
    assert upgrade_project(keep=[]) == []
    # What a repository ignores is no part of it.
    create_project(tmp_path / "scratch/own", photos, in_place=True)
    assert (tmp_path / "scratch/own/.git").is_dir()


def test_check_prints_the_plan(dvc_project):
    shown = run(dvc_project, "halftone", "check").stdout
    assert "device: cpu" in shown and "name: one_cycle" in shown and "at most 101 images" in shown


def test_the_wheel_carries_what_init_copies():
    included = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    assert included == {name: f"halftone_template/{name}" for name in TEMPLATE_PATHS}


def wheel(folder):
    run(folder, sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_an_installed_package_takes_photos_to_a_model(tmp_path, photos, tiny_dinov2, source):
    env = install(wheel(tmp_path) if source == "wheel" else f"git+{ROOT.as_uri()}", tmp_path / "env")
    where = run(tmp_path, "python", "-c", "import halftone; print(halftone.__file__)", env=env).stdout
    assert where.startswith(str(tmp_path / "env"))
    run(tmp_path, "halftone", "init", "team", "--data", photos, env=env)
    team = tmp_path / "team"
    assert run(team, "git", "status", "--porcelain").stdout == ""
    assert len((team / "params.yaml").read_text().splitlines()) <= 100
    change(team, {"recipes.probe.network.model": str(tiny_dinov2), "data.image_size": 28})
    run(team, "dvc", "repro", env=env)
    assert summary(team)["probe"]["top1"] > 0.6


@pytest.mark.slow
@pytest.mark.long
def test_an_installed_package_makes_projects_that_colleagues_can_run(tmp_path, photos):
    env = install(wheel(tmp_path), tmp_path / "env")
    run(tmp_path, "halftone", "init", "team", "--data", photos, env=env)
    team, clone = tmp_path / "team", tmp_path / "clone"
    # Small, and with no weights to download.
    change(team, {"recipes.probe.network.model": "test_resnet", "recipes.probe.network.download": False})
    change(team, {"recipes.tiny": TINY, "variants": ["probe", "tiny"], "data.image_size": 32})
    run(team, "dvc", "remote", "add", "--default", "folder", tmp_path / "remote", env=env)
    run(team, "dvc", "repro", env=env)
    run(team, "dvc", "push", env=env)
    commit(team)
    tracked = [
        name for name in run(team, "git", "ls-files").stdout.split() if not name.startswith("metrics/")
    ]
    assert len(tracked) <= 30 and not re.search(
        r"src/|LICENSE|^README|docs/|sample|\.png", "\n".join(tracked)
    )

    run(tmp_path, "git", "clone", team, clone)
    commit(clone)
    assert len(trained(clone, "exp", "run", "--pull", "-S", "seed=1", env=env)) == 2
    assert card(clone, "probe")["seed"] == 1

    # A later release, in which one network has changed.
    (network,) = (tmp_path / "env").glob("lib/*/site-packages/halftone/models/families/speedrun.py")
    assert stages_run(team, "repro", env=env) == ["watch@inputs"]
    append(network)
    run(team, "halftone", "upgrade", env=env)
    assert sorted(run(team, "git", "diff", "--cached", "--name-only").stdout.split()) == [
        ".halftone.json",
        "stages/code.yaml",
    ]
    assert trained(team, "repro", env=env) == ["train@tiny"]


@pytest.mark.slow
@pytest.mark.long
def test_the_lowest_versions_that_the_package_allows_work(dvc_project, photos, tmp_path):
    floors = [need.replace(">=", "==") for need in PROJECT["project"]["dependencies"]]
    floors = [
        need
        for need in floors
        if need.startswith(("dvc", "typer", "pillow", "pydantic", "ruamel", "urllib3"))
    ]
    run(tmp_path, sys.executable, "-m", "pip", "install", "--quiet", "--target", tmp_path / "lowest", *floors)
    project, env = dvc_project, {"PYTHONPATH": str(tmp_path / "lowest")}
    assert f"dvc=={run(project, 'dvc', '--version', env=env).stdout.strip()}".startswith(floors[0])
    folder = shutil.copytree(photos, tmp_path / "photos")
    write = "import sys; from PIL import Image; Image.new('RGB', (80, 80), 'red').save(sys.argv[1])"
    run(project, "python", "-c", write, folder / "train/=red/new.avif", env=env)
    run(project, "dvc", "exp", "run", "-S", f"dataset={folder}", "-S", "extra_seeds=[1]", env=env)
    commit(project)
    for arguments in (
        ["--help"],
        ["check"],
        ["review", "--fail-on", "worse"],
        ["predict", "models/tiny", folder],
    ):
        run(project, "halftone", *arguments, env=env)
    run(tmp_path, "halftone", "init", "small", "--data", folder, env=env)
    assert "up to date" in run(tmp_path / "small", "halftone", "upgrade", env=env).stdout
