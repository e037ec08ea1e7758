"""A real Git repository whose "training" writes made-up results that follow its parameters."""

import subprocess
from pathlib import Path

import yaml

from halftone.config.resolve import resolve_run
from halftone.config.selection import Selection
from halftone.core.params import load_params
from halftone.data.data_report import DATA_REPORT_FILE
from tests.report.synthetic import data_report, run_record, training_record

CLASSES = ["cat", "[bold]dog[/]", "<b>|owl\x1b[31m"]
SKILL_BY_RATE = {0.1: 2.0, 0.2: 3.5, 1e-5: 0.0}


def git(*arguments):
    return subprocess.run(["git", *arguments], check=True, capture_output=True, text=True).stdout.strip()


def commit():
    git("add", "--all")
    git("commit", "--quiet", "--allow-empty", "--message", "Results")


def recipe(rate=0.1):
    return {
        "network": {"name": "resnext"},
        "epochs": 2,
        "batch_size": 8,
        "image_size": 32,
        "optimizer": {"name": "sgd", "lr": rate},
        "schedule": {"name": "constant"},
    }


def set_params(**changes):
    path = Path("params.yaml")
    first = {
        "dataset": "photos",
        "variants": ["small", "big"],
        "precision": "fp32",
        "limit": None,
        "seed": 0,
        "extra_seeds": [],
        "data": {"split_seed": 0},
        "review": {"margin": 0.5},
        "recipes": {"small": recipe(), "big": recipe()},
    }
    path.write_text(yaml.safe_dump((load_params() if path.exists() else first) | changes, sort_keys=False))


def train(**training):
    params = load_params()
    images = params["limit"] or 1500
    prepared_with = {key: params[key] for key in ("dataset", "limit", "data")}
    data_report(CLASSES, images, params=prepared_with).save(DATA_REPORT_FILE)
    for run in Selection.from_params(params).runs():
        plan = resolve_run(params, run)
        run_record(
            run,
            CLASSES,
            images,
            skill=SKILL_BY_RATE[plan.recipe.optimizer.lr],
            luck=params["seed"],
            seed=plan.seed,
            precision=plan.precision,
            plan=plan.model_dump(mode="json"),
            training=training_record(**training),
        ).save(run.record_file)


def cripple_small():
    set_params(recipes={"small": recipe(1e-5), "big": recipe()})
    train()
