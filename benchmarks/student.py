"""How much of the gap between a frozen small network and its teacher the `student` recipe closes.

    python -m benchmarks.student flowers-50 flowers leaves

It runs the real stages with the shipped recipes, and scores the three models on the test split. The frozen
network is the student's own backbone, with a head fitted on the labels alone. The data is that of
`benchmarks.real_photos`. Each case's project is kept, so a second run computes no features.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.stats import binomtest

from benchmarks.real_photos import LABELS, location
from benchmarks.workspace import WORK, job_for, params_with, stage
from halftone.core.params import Params, yaml_text
from halftone.data.packed import PREPARED_DIR, PackedSplit, unlabelled_training
from halftone.features.tables import FeatureTable, TableList, tables_of
from halftone.inference.model import load_model
from halftone.inference.split_outputs import ProbeOutputs, split_outputs
from halftone.models.training_record import TRAINING_FILE, TrainingRecord
from halftone.train.fitted_head import fit_head
from halftone.train.teachers import teacher_dir


class Case(NamedTuple):
    data: str
    teacher: str = "probe"
    # How many photos of each class keep their label, by split. The test labels are used only for scoring.
    labels: dict[str, int] | None = None
    changes: dict[str, Any] | None = None


CASES = {
    "flowers-50": Case("flowers", labels={"train": 44, "val": 6}),
    "flowers": Case("flowers"),
    # The teacher trains only its last quarter, for two epochs, which takes a CPU a quarter of the usual time.
    "leaves": Case(
        "leaves", "finetune", changes={"recipes.finetune.epochs": 2, "recipes.finetune.network.frozen": 0.75}
    ),
}


def run_stage(params: Params, *arguments: str) -> dict[str, float]:
    """Its seconds by the clock, and of CPU time."""

    def clocks() -> np.ndarray:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.perf_counter(), usage.ru_utime + usage.ru_stime])

    Path("params.yaml").write_text(yaml_text(params))
    before = clocks()
    subprocess.run(stage(*arguments), check=True, stdout=sys.stderr)
    return dict(zip(("wall", "cpu"), (clocks() - before).round().tolist(), strict=True))


def remove_labels(kept: dict[str, int]) -> str:
    """Writes corrections that leave a random few of each class labelled. No photo changes its split."""
    random, rows = np.random.default_rng(0), ["file,label"]
    for name, count in kept.items():
        split = PackedSplit(PREPARED_DIR, name)
        for label in range(len(split.info.classes)):
            dropped = random.permutation(np.flatnonzero(split.labels == label))[count:]
            rows += [f"{split.files.names[row]},unlabelled" for row in dropped]
    Path("corrections.csv").write_text("\n".join(rows) + "\n")
    return "corrections.csv"


def hits_on_test(params: Params, teacher: str) -> dict[str, np.ndarray]:
    """For each model, whether it is right about each test photo."""
    test, cpu = PackedSplit(PREPARED_DIR, "test"), torch.device("cpu")
    features = FeatureTable.load(TableList.load(tables_of("student")).paths()[0]).of(test)
    folder = teacher_dir(teacher)
    taught = (
        ProbeOutputs(folder)(test) if teacher == "probe" else split_outputs(load_model(folder, cpu), test)
    )
    logits = {
        "frozen": fit_head(job_for(params, "student")).head.logits(features),
        "student": split_outputs(load_model(Path("models/student"), cpu), test).logits,
        "teacher": taught.logits,
    }
    return {name: values.argmax(1) == test.labels for name, values in logits.items()}


def scores(hits: dict[str, np.ndarray]) -> dict[str, list[float]]:
    """In percent, each with its 95 % interval: Wilson's for top-1, and a paired bootstrap's for the gap."""
    count = len(hits["student"])
    results = {
        name: [right.mean(), *binomtest(int(right.sum()), count).proportion_ci(method="wilson")]
        for name, right in hits.items()
    }
    samples = np.vstack([np.arange(count), np.random.default_rng(0).integers(count, size=(10_000, count))])
    frozen, student, teacher = (hits[name][samples].mean(1) for name in ("frozen", "student", "teacher"))
    closed = (student - frozen) / np.maximum(teacher - frozen, 1 / count)
    results["gap closed"] = [closed[0], *np.quantile(closed[1:], [0.025, 0.975])]
    return {name: [round(100 * float(value), 1) for value in values] for name, values in results.items()}


def measure(case: Case) -> dict[str, Any]:
    changes = {"dataset": str(location(case.data)), "variants": ["student"], **LABELS[case.data]}
    params = params_with(changes | {"recipes.student.teacher": case.teacher, **(case.changes or {})})
    if case.labels:
        run_stage(params, "download")
        run_stage(params, "preprocess")
        params = params_with({"data.corrections": remove_labels(case.labels)}, params)
    stages = ("download", "preprocess", "features", "teach", "train student")
    seconds = {name: run_stage(params, *name.split()) for name in stages}
    photos = {name: len(PackedSplit(PREPARED_DIR, name)) for name in ("train", "val", "test")}
    record = TrainingRecord.load(Path("models/student") / TRAINING_FILE)
    return {
        "photos": photos | {"unlabelled": len(unlabelled_training(PREPARED_DIR))},
        **scores(hits_on_test(params, case.teacher)),
        "kept epoch": record.kept_epoch,
        "threads": record.hardware.threads,
        "seconds": seconds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=CASES)
    for name in parser.parse_args().cases:
        (project := WORK / "student" / name).mkdir(parents=True, exist_ok=True)
        with chdir(project):
            print(name, json.dumps(measure(CASES[name])), flush=True)
