"""The evaluate stage: scores a run on the test split and, for a main run, probes its numerics."""

import csv
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from halftone.audit.results import DUPLICATES_FILE
from halftone.config.plan import Plan
from halftone.config.recipe import ProbeRecipe
from halftone.config.runtime import RuntimeSettings
from halftone.core.errors import HalftoneError
from halftone.core.files import file_sha256, json_sha256, write_text
from halftone.core.runs import HEAT_MAPS_DIR, NUMERICS_FILE, PREDICTIONS_FILE, RECORD_FILE, RunName
from halftone.core.spreadsheets import as_written, csv_text
from halftone.data.leaks import counted_split
from halftone.data.packed import PREPARED_DIR, SPLITS, TAG_SEPARATOR, PackedSplit, names_of
from halftone.evaluate.hints import hints, rounding_hint
from halftone.evaluate.learning_curve import cross_validation
from halftone.evaluate.mistakes import explain_mistakes
from halftone.evaluate.promises import promises
from halftone.evaluate.run_record import CrossValidation, RunRecord
from halftone.evaluate.scores import score
from halftone.inference.split_outputs import ProbeOutputs, split_outputs
from halftone.metrics import measure, metrics_of
from halftone.models.model_card import WEIGHTS_FILE, ModelCard, read_card, size_mb
from halftone.models.ood_index import load_ood_index
from halftone.models.out_of_fold import OutOfFold
from halftone.models.training_record import TRAINING_FILE, TrainingRecord
from halftone.task import Task
from halftone.train.launchers.finished import forget_finished

if TYPE_CHECKING:
    from halftone.inference.model import Model

PREDICTION_COLUMNS = ("file", "split", "label", "predicted", "probability", "id")


def main(plan: Plan, run: RunName) -> None:
    runtime = RuntimeSettings.from_params(plan.settings("evaluate"))
    plan.run(run)  # the network's code must still be the plan's
    forget_finished(run)
    with ExitStack() as held:
        _evaluate(plan, run, cache(partial(_load_model, run, runtime, held)))


def _load_model(run: RunName, runtime: RuntimeSettings, held: ExitStack) -> "Model":
    """Only on demand: a probe is scored on stored features, without torch."""
    from halftone.core.device.select import pick_device, prepare_process
    from halftone.core.device.sharing import machine_share
    from halftone.inference.model import load_model

    held.enter_context(machine_share(runtime.own_device))
    prepare_process(device := pick_device(runtime.own_device), runtime.deterministic, autotune=False)
    return load_model(run.model_dir, device)


def _evaluate(plan: Plan, run: RunName, model: Callable[[], "Model"]) -> None:
    (card, recipe), training = read_card(run.model_dir), TrainingRecord.load(run.model_dir / TRAINING_FILE)
    val, test = counted_split(PREPARED_DIR, "val"), counted_split(PREPARED_DIR, "test")
    if not len(test):
        raise HalftoneError(
            f"every test image has a copy in train or validation, as {DUPLICATES_FILE} shows. Add other "
            "images, or keep related ones together with data.group_column"
        )
    probe = ProbeOutputs(run.model_dir) if isinstance(recipe, ProbeRecipe) else None
    outputs = probe or partial(split_outputs, model())
    val_logits, (logits, plain, features) = outputs(val).logits, outputs(test)
    ood_index = load_ood_index(run.model_dir)
    scores = score(
        logits,
        test.targets,
        None if card.preprocessing.tta == "none" else plain,
        card.thresholds,
        card.temperature,
        ood_index.distances(features) if ood_index else None,
        ood_index.usual.threshold() if ood_index else None,
    )
    scores.keep_for_review(training.metric, logits)
    rows = [*_answers("val", val, val_logits, card), *_answers("test", test, logits, card)]
    write_text(run.scores_dir / PREDICTIONS_FILE, csv_text(PREDICTION_COLUMNS, rows))
    on_val = measure(val_logits, val.targets, card.thresholds) if len(val) else {}
    rounding = rounding_hint(on_val, training, card, test.info)
    record = RunRecord(
        run=str(run),
        variant=run.variant,
        seed=card.seed,
        precision=card.precision,
        plan=card.plan,
        reduced=card.plan["reduced"],
        classes=card.classes,
        test_digest=test.info.digests["test"],
        data_digest=test.info.digest,
        model_digest=json_sha256(
            [file_sha256(run.model_dir / WEIGHTS_FILE), card.preprocessing.model_dump()]
        )[:16],
        training=training,
        test=scores,
        size_mb=size_mb(run.model_dir),
        cv=_cross_validation(run, training.metric) if probe else None,
        promises=promises(run.model_dir),
        val={name: round(value, 6) for name, value in on_val.items() if np.isfinite(value)},
        hints=hints(scores, training.history[-1], recipe, card, test.info, rounding),
    )
    is_main = run == RunName(run.variant)
    if is_main and recipe.teacher:
        from halftone.evaluate.choice import measure_choice

        record.choice = measure_choice(plan, run, test, training.metric, model().device)
    record.save(run.scores_dir / RECORD_FILE)
    _print(record)
    if is_main and scores.mistakes:
        explain_mistakes(model, probe, test, scores.mistakes, run.scores_dir / HEAT_MAPS_DIR)
    if is_main and not probe:
        from halftone.evaluate.numerics import examine

        numerics = examine(model(), PackedSplit(PREPARED_DIR, "train"), training)
        numerics.advice = rounding or numerics.advice
        numerics.save(run.scores_dir / NUMERICS_FILE)
        print(f"{run}: {numerics.advice}")


def _cross_validation(run: RunName, monitored: str) -> CrossValidation | None:
    if (answers := OutOfFold.load(run.model_dir)) is None:
        return None
    # Copies that only the audit found may lie in different folds, where one gives the other away.
    if DUPLICATES_FILE.is_file():
        parts = [PackedSplit(PREPARED_DIR, name).files for name in SPLITS]
        ids = {name: int(text, 16) for part in parts for name, text in zip(part.names, part.ids, strict=True)}
        groups = dict(zip(answers.ids.tolist(), answers.groups.tolist(), strict=True))
        with DUPLICATES_FILE.open(encoding="utf-8", newline="") as file:
            pairs = [
                [ids.get(as_written(row[key]), 0) for key in ("file_a", "file_b")]
                for row in csv.DictReader(file)
            ]
        apart = [pair for pair in pairs if groups.get(pair[0]) != groups.get(pair[1])]
        answers = answers.only(~np.isin(answers.ids, np.array(apart, np.uint64)))
    return cross_validation(answers, monitored) if len(answers.ids) else None


def _print(record: RunRecord) -> None:
    scores = record.test
    shown = {
        name: f"{label} {getattr(scores, name):.2%}{scores.class_scope(name)}"
        for name, label in metrics_of(record.task).items()
    }
    if scores.plain_top1 is not None:
        shown["top1"] += f" ({scores.plain_top1:.2%} without test-time augmentation)"
    print(f"{record.run}: test {', '.join(shown.values())}, loss {scores.loss:.4f}, {scores.images:,} images")
    if cv := record.cv:
        label, images = record.headline_label, len(cv.outcomes.correct)
        interval = f"95% interval {cv.score.low:.1%} to {cv.score.high:.1%}"
        print(f"{record.run}: cross-validated {label} {cv.score.value:.2%} ({interval}), {images:,} images")
    if record.hints:
        print(f"warning: {record.run}:", *record.hints)


def _answers(
    name: str, split: PackedSplit, logits: np.ndarray, card: ModelCard
) -> Iterator[tuple[object, ...]]:
    task = Task.of_thresholds(card.thresholds)
    shares = task.probabilities(logits).max(1).tolist()
    for row, answer in enumerate(task.decide(logits, card.thresholds)):
        both = (TAG_SEPARATOR.join(names_of(target, card.classes)) for target in (split.targets[row], answer))
        yield split.files.names[row], name, *both, round(shares[row], 4), split.files.ids[row]
