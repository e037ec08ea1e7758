"""Prepared data and parameters for a benchmark, made by the real stages without DVC."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks import ROOT
from halftone.config.schema import default_params
from halftone.core.files import json_sha256
from halftone.core.params import Params, with_values, yaml_text
from halftone.core.runs import RunName
from halftone.project.plan.plans import LivePlan
from halftone.train.job import Job

WORK = ROOT / ".work/benchmarks"
SAMPLE_VARIANTS = ["resnext29", "fast_resnet", "resnet50", "vgg16", "proxyless", "speedrun"]


def params_with(changes: dict[str, Any], base: Params | None = None) -> Params:
    return with_values(base or default_params("data/sources/sample.yaml", SAMPLE_VARIANTS), changes)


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
