"""A probe's run: the fitted head on its untouched backbone, written as any other model is."""

import logging
from contextlib import suppress

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from halftone.core.files import scratch_dir, write_cache_file
from halftone.data.loader.geometry import fit_phases
from halftone.data.packed import INFO_FILE, DatasetInfo
from halftone.features.tables import FeatureTable, TableList, tables_of
from halftone.inference.split_outputs import ProbeOutputs
from halftone.models.model_card import LOG_FILE, OUT_OF_FOLD_FILE
from halftone.models.training_record import TRAINING_FILE, TrainingRecord
from halftone.task import TASKS, Task
from halftone.train.calibration import calibrate
from halftone.train.cross_validation import HeadSettings, Pool, cross_validate
from halftone.train.display import logging_to, results_line
from halftone.train.fitted_head import PATIENCE, fit_head
from halftone.train.job import Job
from halftone.train.model_folder import as_stored, write_model

log = logging.getLogger("halftone")


def train_probe(job: Job) -> None:
    job.model_dir.mkdir(parents=True, exist_ok=True)
    (job.model_dir / LOG_FILE).unlink(missing_ok=True)
    with logging_to(job.model_dir / LOG_FILE):
        _train(job)
    _cross_validate(job)
    calibrate(job.model_dir, job.data_dir, ProbeOutputs(job.model_dir))


def _cross_validate(job: Job) -> None:
    recipe = job.recipe
    pool = Pool.of(
        job.data_dir, [FeatureTable.load(path) for path in TableList.load(tables_of(job.name)).paths()]
    )
    settings = HeadSettings(
        metric=recipe.monitor(Task.of_labels(pool.labels).name),
        decay=recipe.init.head_decay,
        patience=recipe.patience or PATIENCE,
        balanced=recipe.balance != "none",
        loss=recipe.loss,
    )
    (job.model_dir / OUT_OF_FOLD_FILE).unlink(missing_ok=True)
    if answers := cross_validate(pool, settings):
        answers.save(job.model_dir)


def _backbone(job: Job, classes: list[str], size: int) -> tuple[dict[str, np.ndarray], int]:
    """Its weights, and how many are parameters. Cached under its feature table's name, to spare torch."""
    file = scratch_dir() / "backbones" / TableList.load(tables_of(job.name)).paths()[0].name
    with suppress(OSError, SafetensorError), safe_open(file, "np") as cached:
        return {name: cached.get_tensor(name) for name in cached.keys()}, int(cached.metadata()["parameters"])  # noqa: SIM118
    from halftone.train.build import initial_network

    body = initial_network(job, classes, size).get_submodule("body")
    weights = as_stored(body.state_dict(prefix="body."))
    parameters = sum(one.numel() for one in body.parameters())
    write_cache_file(file, save(weights, {"parameters": str(parameters)}))
    return weights, parameters


def _train(job: Job) -> None:
    data, fitted = DatasetInfo.load(job.data_dir / INFO_FILE), fit_head(job)
    extraction, head = fitted.extraction, fitted.head
    job = job.model_copy(update={"settled_precision": extraction.precision})
    phases = fit_phases(job.recipe, data, job.plan.image_size)
    size, metric = phases[-1].view.input_size, job.recipe.monitor(data.task)
    log.info("%s sees %s at %d px.", job.name, "whole images" if phases[-1].whole else "central crops", size)
    for decay, row in zip(fitted.decays, fitted.history, strict=True):
        log.info("%s with decay %g: %s", job.name, decay, results_line(row, TASKS[data.task], metric))
    log.info("%s: best decay %g.", job.name, fitted.decays[fitted.best.epoch - 1])
    backbone, parameters = _backbone(job, data.classes, size)
    write_model(job.model_dir, job, data.classes, phases, backbone | head.weights(), fitted.best)
    TrainingRecord(
        hardware=extraction.hardware,
        parameters=parameters + head.weight.size + head.bias.size,
        steps=len(fitted.history),
        skipped_steps=0,
        seconds=fitted.history[-1].seconds,
        images_per_s=extraction.images / extraction.seconds,
        peak_memory_mb=extraction.peak_memory_mb,
        kept_epoch=fitted.best.epoch,
        metric=metric,
        head_decays=fitted.decays,
        seconds_to_target=None,
        history=[row.model_copy(update={"image_size": size}) for row in fitted.history],
        loss_scales=[],
    ).save(job.model_dir / TRAINING_FILE)
