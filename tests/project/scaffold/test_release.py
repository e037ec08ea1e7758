"""What the first release made and documented, taken through today's code."""

import json
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from halftone import api
from halftone.config.resolve import resolve_run
from halftone.core.errors import HalftoneError
from halftone.core.files import write_bytes
from halftone.core.params import load_params
from halftone.core.runs import RunName
from halftone.data.packed import PackedSplit
from halftone.data.prepare.pins import pin_splits
from halftone.project.scaffold import upgrade
from halftone.project.scaffold.template import FIRST_RELEASE, Origin
from halftone.project.scaffold.upgrade import upgrade_project
from tests.data import test_layouts as layouts
from tests.data.datasets import write_folders
from tests.project.pipeline.driving import append, card, commit, stages_run, summary, trained
from tests.support import ROOT, leaves, prepare, run, stage, write_params

RELEASE = "dc71314"
OWN_RECIPE = """
  # My own recipe.
  mine:
    network: {name: speedrun, channels: [16, 16]}
    epochs: 2  # enough
    batch_size: 16
    image_size: 28
    optimizer: {name: sgd, lr: 0.5}
    schedule: {name: one_cycle}
"""
OWN_STAGE = """
  # My own stage.
  count:
    cmd: wc -c models/mine/model.safetensors > size.txt  # in bytes
    deps: [models/mine]
    outs: [size.txt]
"""


def replace(path, *pairs):
    text = path.read_text()
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new, 1)
    path.write_text(text)


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def unpack_release(release, folder):
    archive = subprocess.run(["git", "archive", release], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone's history lacks {release}")
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture(scope="module")
def made_by_the_release(tmp_path_factory):
    folder = unpack_release(RELEASE, tmp_path_factory.mktemp("release"))
    start = "from halftone.cli import main; main()"
    run(folder, sys.executable, "-c", start, "init", "project", env={"PYTHONPATH": str(folder / "src")})
    return folder / "project"


@pytest.fixture
def old(made_by_the_release, tmp_path, monkeypatch):
    """With its owner's values, comments, recipe and stage."""
    project = shutil.copytree(made_by_the_release, tmp_path / "project")
    variants = "- resnext29\n- fast_resnet\n- resnet50\n- vgg16\n- proxyless\n"
    replace(project / "params.yaml", (variants, "- mine\n"), ("limit: null", "limit: 200"))
    replace(project / "params.yaml", ("seed: 0\n", "seed: 3  # lucky\n"), ("device: auto", "device: cpu"))
    append(project / "params.yaml", OWN_RECIPE)
    replace(project / "dvc.yaml", ("\n  plot:\n", f"{OWN_STAGE}\n  plot:\n"))
    append(project / ".gitignore", "/size.txt")
    shutil.rmtree(project / "docs")
    commit(project)
    monkeypatch.chdir(project)
    return project


def test_the_package_knows_the_releases_files(made_by_the_release):
    recorded = Origin.of(files_in(made_by_the_release))
    assert Origin.load(FIRST_RELEASE) == recorded.model_copy(update={"release": "0.1.0"})


def test_the_releases_committed_metrics_are_a_sound_baseline(made_by_the_release):
    shown = run(ROOT, "halftone", "review", RELEASE, RELEASE, "--json", "--fail-on", "stale").stdout
    assert {result["verdict"] for result in json.loads(shown).values()} == {"equivalent"}


def test_an_upgrade_keeps_what_is_the_users(old):
    before = load_params()
    append(old / "README.md", "Ours.")
    commit(old)
    run(old, "dvc", "stage", "add", "--name", "added", "--outs", "added.txt", "touch", "added.txt")
    commit(old)
    assert "src/halftone/recipes/recipe.py" in upgrade_project(keep=[])
    after = load_params()
    assert dict(leaves(before | {"recipes": {}})).items() <= dict(leaves(after)).items()
    assert after["training"]["lr"] is None and not after["audit"]["enabled"]
    assert after["recipes"].keys() == {"resnext29", "finetune", "mine"}
    for name in map(RunName, before["recipes"]):
        assert resolve_run(after, name) == resolve_run(before, name)
    assert all(
        words in (old / "params.yaml").read_text() for words in ("# lucky", "# My own recipe.", "# enough")
    )
    assert all(
        words in (old / "dvc.yaml").read_text() for words in ("# My own stage.", "# in bytes", "added:")
    )
    assert "/size.txt" in (old / ".gitignore").read_text() and not (old / "docs/photos.md").exists()
    # The copy of Halftone goes. The data and an edited file stay.
    assert not (old / "src").exists() and not (old / "Makefile").exists()
    assert (old / after["dataset"]).is_file() and "Ours." in (old / "README.md").read_text()
    # All of it is one staged diff.
    assert {line[1] for line in run(old, "git", "status", "--porcelain").stdout.splitlines()} == {" "}
    assert upgrade_project(keep=[]) == []


@pytest.mark.parametrize(
    ("name", "old_text", "new_text", "named"),
    [
        ("src/halftone/training/trainer.py", "import", "# mine\nimport", "src/halftone/training/trainer.py"),
        ("stages/plot.py", "import", "# mine\nimport", "stages/plot.py"),
        ("dvc.yaml", "python stages/plot.py", "nice python stages/plot.py", "dvc.yaml, stage plot"),
        ("dvc.yaml", "  download:", "  # mine\n  download:", "dvc.yaml, stage download"),
    ],
)
def test_an_upgrade_stops_at_an_edit_and_changes_nothing(old, name, old_text, new_text, named):
    replace(old / name, (old_text, new_text))
    before = files_in(old)
    with pytest.raises(HalftoneError, match=f"edited:\n  {named}\nUndo"):
        upgrade_project(keep=[])
    assert files_in(old) == before
    assert upgrade_project(keep=[Path(name)]) and (old / name).read_bytes() == before[name]


def test_an_upgrade_looks_into_the_folders_that_become_outputs(old):
    (old / "data/features").mkdir()
    (old / "data/features/mine.npy").write_text("mine")
    (old / "models/speedrun").mkdir(parents=True)
    (old / "models/speedrun/train.log").write_text("an output already")
    before = files_in(old)
    with pytest.raises(HalftoneError, match=r"would delete .*: data/features/mine\.npy$"):
        upgrade_project(keep=[])
    assert files_in(old) == before


@pytest.mark.parametrize("last", ["stages/plot.py", "git"])
def test_an_interrupted_upgrade_finishes_when_run_again(old, monkeypatch, last):
    def write_until_interrupted(path, content):
        write_bytes(path, content)
        if path.as_posix() == last:
            raise KeyboardInterrupt

    (lock := old / ".git/index.lock").touch()
    with monkeypatch.context() as patch, pytest.raises(HalftoneError if last == "git" else KeyboardInterrupt):
        patch.setattr(upgrade, "write_bytes", write_until_interrupted)
        upgrade_project(keep=[])
    lock.unlink()
    assert {"dvc.yaml", "params.yaml", "stages/plot.py"} <= set(upgrade_project(keep=[]))
    assert {line[1] for line in run(old, "git", "status", "--porcelain").stdout.splitlines()} == {" "}
    assert upgrade_project(keep=[]) == []


READ_EACH = """
import os, sys
from halftone.ingest import download, preprocess
for folder in sys.argv[1:]:
    os.chdir(folder)
    download.main()
    preprocess.main()
"""


def test_the_layouts_that_the_release_read_give_the_same_splits(made_by_the_release, tmp_path, monkeypatch):
    given = [layouts.split_folders, layouts.splits_within_classes, layouts.table_with_a_split_column]
    given += [layouts.table_for_each_split, layouts.one_table_over_split_folders]
    for number, form in enumerate(given):
        form(tmp_path / f"{number}/photos", layouts.SET, layouts.Style(splits="seg_{}", cells="name"))
    write_folders(tmp_path / "plain/photos/set", {"cat": 20, "cat/a": 6, "dog/2023": 9, "dog/2024": 9})
    write_folders(tmp_path / "held back/photos", {"train/a": 20, "train/b": 20, "valid/a": 3, "test": 30})
    for name in ("table", "groups"):
        paths = [layouts.put(tmp_path / name / "photos", f"day{n % 2}/{n}.png", n) for n in range(60)]
        rows = [("file", "label", "plot"), *((path, "abc"[n % 3], n // 4) for n, path in enumerate(paths))]
        layouts.lines(tmp_path / name / "photos", "labels.csv", rows)
    folders = sorted(tmp_path.iterdir())
    for folder in folders:
        write_params(
            folder, {"dataset": "photos", "data": {"group_column": "plot"} if folder.name == "groups" else {}}
        )
    run(
        tmp_path,
        sys.executable,
        "-c",
        READ_EACH,
        *folders,
        env={"PYTHONPATH": str(made_by_the_release / "src")},
    )
    for folder in folders:
        released = PackedSplit(folder / "data/prepared", "test")
        assert released.files.names[0] == "test image 0"
        with chdir(folder):
            pin_splits(load_params())  # as `plan` and `upgrade` do
        today = PackedSplit(prepare(folder, load_params(folder / "params.yaml")), "test")
        assert (today.info.classes, today.info.digests) == (released.info.classes, released.info.digests), (
            folder
        )


@pytest.mark.slow
def test_the_releases_results_open_and_its_commands_work_after_an_upgrade(old, photos, tmp_path):
    run(old, "dvc", "repro")
    commit(old)
    keys, answers = (
        summary(old),
        json.loads(run(old, "halftone", "predict", "models/speedrun", photos, "--json").stdout),
    )
    assert card(old, "speedrun")["format_version"] == 1
    today = api.predict(api.load_model(old / "models/speedrun", "cpu"), photos)
    assert today == [
        {**answer, "probability": pytest.approx(answer["probability"], abs=1e-4)} for answer in answers
    ]

    run(old, "halftone", "upgrade")
    commit(old)
    # Today's stages, on the release's prepared data, models and metrics.
    for command in ("evaluate speedrun", "evaluate mine", "plot"):
        run(old, *stage(*command.split()))
    assert {name: {key: summary(old)[name][key] for key in values} for name, values in keys.items()} == keys
    run(old, "halftone", "export", "models/mine", "--onnx", tmp_path / "mine.onnx")
    run(old, "git", "restore", "metrics")

    assert "count" in stages_run(old, "repro") and card(old, "mine")["seed"] == 3
    assert {name: set(values) for name, values in keys.items()}.items() <= {
        name: set(values) & set(keys[name]) for name, values in summary(old).items()
    }.items()
    assert json.loads(run(old, "halftone", "review", "HEAD~1", "--json").stdout).keys() == keys.keys()
    commit(old)
    settings = ["variants=[mine]", "precision=fp16", "extra_seeds=[1]", "compare_precisions=[fp32]"]
    names = trained(old, "exp", "run", *(word for setting in settings for word in ("-S", setting)))
    assert names == ["train@mine", "train_seed@mine-1", "train_precision@mine-fp32"]
    assert "mine.top1" in run(old, "dvc", "metrics", "diff", "--md", "--all").stdout
    run(old, "dvc", "plots", "diff")
    assert "params.yaml is valid" in run(old, "halftone", "check").stdout
