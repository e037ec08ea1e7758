"""Prepared data and parameters for a benchmark, made by the real stages without DVC."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks import ROOT
from halftone.config.schema import default_params
from halftone.core.files import json_sha256, write_bytes
from halftone.core.git import git
from halftone.core.params import Params, editable_yaml, with_values, yaml_text
from halftone.core.runs import RunName
from halftone.data.sources.watching import SWITCH_FILE, switch_text
from halftone.project.plan.plans import LivePlan
from halftone.project.scaffold.template import template
from halftone.train.job import Job

WORK = ROOT / ".work/benchmarks"
SAMPLE_VARIANTS = ["resnext29", "fast_resnet", "resnet50", "vgg16", "proxyless", "speedrun"]


def params_with(changes: dict[str, Any], base: Params | None = None) -> Params:
    return with_values(base or default_params("data/sources/sample.yaml", SAMPLE_VARIANTS), changes)


def copy_checkout(folder: Path) -> Path:
    """Stands for a fresh clone of this repository, with its uncommitted edits and the default parameters."""
    files = template()
    params = editable_yaml(files["params.yaml"])
    params.update(dataset="data/sources/sample.yaml", variants=SAMPLE_VARIANTS)
    files["params.yaml"] = yaml_text(params).encode()
    files["stages/code.yaml"] = (ROOT / "stages/code.yaml").read_bytes()
    files[SWITCH_FILE.as_posix()] = switch_text(watching=False).encode()
    for name, content in files.items():
        write_bytes(folder / name, content)
    for name in ("src", "data/sample", "data/sources"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    git("init", "--initial-branch=main", folder=folder)
    git("config", "user.name", "Test", folder=folder)
    git("config", "user.email", "test@example.com", folder=folder)
    git("add", "--all", folder=folder)
    git("commit", "--message=Start", folder=folder)
    return folder


def job_for(params: Params, name: str) -> Job:
    return Job.from_plan(LivePlan(params), RunName.parse(name))


def stage(name: str, *arguments: str) -> list[str]:
    return [sys.executable, str(ROOT / "stages" / f"{name}.py"), *arguments]


def prepared(dataset: Path, changes: dict[str, Any] | None = None) -> Path:
    """A project folder with `dataset` prepared; kept for later runs."""
    changes = {"dataset": str(dataset.resolve()), "preset": "full", "data.val_fraction": 0, **(changes or {})}
    folder = WORK / json_sha256(changes)[:12]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "params.yaml").write_text(yaml_text(params_with(changes)))
    if not (folder / "metrics/data.json").is_file():
        for name in ("download", "preprocess"):
            subprocess.run(stage(name), cwd=folder, check=True, stdout=sys.stderr)
    return folder


def default_cifar() -> Path:
    local = os.environ.get("HALFTONE_TEST_DATA")
    return Path(local) / "cifar10" if local else ROOT / "data/sources/cifar10.yaml"
