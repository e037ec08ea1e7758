"""The evaluate stage: scores a run on the test split and, for a main run, probes its numerics."""

from collections.abc import Iterator

import numpy as np
import torch

from halftone.config.plan import Plan
from halftone.config.runtime import RuntimeSettings
from halftone.core.files import write_text
from halftone.core.runs import NUMERICS_FILE, PREDICTIONS_FILE, RECORD_FILE, RunName
from halftone.core.spreadsheets import csv_text
from halftone.diagnostics.examine import examine
from halftone.formats.packed import PREPARED_DIR, PackedSplit
from halftone.formats.run_record import RunRecord
from halftone.formats.training_record import TRAINING_FILE, TrainingRecord
from halftone.inference.model import load_model
from halftone.inference.split_logits import split_logits
from halftone.launching.finished import forget_finished
from halftone.runtime.device import pick_device, prepare_process
from halftone.scoring.scores import score
from halftone.tasks.classification import probabilities
from halftone.tasks.metrics import ACCURACIES

PREDICTION_COLUMNS = ("file", "split", "label", "predicted", "probability", "id")


def main(plan: Plan, run: RunName) -> None:
    name, runtime = str(run), RuntimeSettings.from_params(plan.settings("evaluate"))
    plan.run(run)  # the network's code must still be the plan's
    forget_finished(run)
    # With Ray, runtime.device is the cluster's, and this machine may have none.
    device = pick_device("auto" if runtime.launcher == "ray" and runtime.device != "cpu" else runtime.device)
    prepare_process(device, runtime.deterministic, autotune=False)
    model, training = load_model(run.model_dir, device), TrainingRecord.load(run.model_dir / TRAINING_FILE)
    test = PackedSplit(PREPARED_DIR, "test")
    logits, plain = split_logits(model, test)
    scores = score(logits, test.labels, None if model.card.preprocessing.tta == "none" else plain)
    for mistake in scores.mistakes:
        mistake.file = test.files.names[mistake.row]
    val = PackedSplit(PREPARED_DIR, "val")
    rows = [*_answers("val", val, split_logits(model, val)[0]), *_answers("test", test, logits)]
    write_text(run.scores_dir / PREDICTIONS_FILE, csv_text(PREDICTION_COLUMNS, rows))
    RunRecord(
        run=name,
        variant=run.variant,
        seed=model.card.seed,
        precision=model.card.precision,
        plan=model.card.plan,
        reduced=model.card.plan["reduced"],
        classes=model.classes,
        test_digest=test.info.digests["test"],
        training=training,
        test=scores,
    ).save(run.scores_dir / RECORD_FILE)
    shown = {key: f"{accuracy.label} {getattr(scores, key):.2%}" for key, accuracy in ACCURACIES.items()}
    if scores.plain_top1 is not None:
        shown["top1"] += f" ({scores.plain_top1:.2%} without test-time augmentation)"
    print(f"{name}: test {', '.join(shown.values())}, loss {scores.loss:.4f}, {scores.images:,} images")
    if run == RunName(run.variant):
        numerics = examine(model, PackedSplit(PREPARED_DIR, "train"), training)
        numerics.save(run.scores_dir / NUMERICS_FILE)
        print(f"{name}: {numerics.advice}")


def _answers(name: str, split: PackedSplit, logits: np.ndarray) -> Iterator[tuple[object, ...]]:
    classes, files = split.info.classes, split.files
    shares = probabilities(torch.from_numpy(logits)).numpy()
    for row, predicted in enumerate(logits.argmax(1)):
        answer = classes[predicted], round(float(shares[row, predicted]), 4)
        yield files.names[row], name, classes[split.labels[row]], *answer, files.ids[row]
