"""A probe's run: the fitted head on its untouched backbone, written as any other model is."""

import logging

import torch

from halftone.core.files import copy_file
from halftone.data.loader.geometry import fit_phases
from halftone.data.packed import INFO_FILE, DatasetInfo
from halftone.models.model_card import LOG_FILE
from halftone.models.training_record import TRAINING_FILE, TrainingRecord
from halftone.train.build import initial_network
from halftone.train.display import logging_to, results_line
from halftone.train.fitted_head import fit_head
from halftone.train.job import Job
from halftone.train.model_folder import write_model

log = logging.getLogger("halftone")


def train_probe(job: Job) -> None:
    job.work_dir.mkdir(parents=True, exist_ok=True)
    with logging_to(job.work_dir / LOG_FILE):
        _train(job)
    copy_file(job.work_dir / LOG_FILE, job.model_dir / LOG_FILE)


def _train(job: Job) -> None:
    data, fitted = DatasetInfo.load(job.data_dir / INFO_FILE), fit_head(job)
    phases = fit_phases(job.recipe, data, job.plan.image_size)
    size, metric = phases[-1].view.input_size, job.recipe.monitor(data.task)
    log.info("%s sees %s at %d px.", job.name, "whole images" if phases[-1].whole else "central crops", size)
    for decay, row in zip(fitted.decays, fitted.history, strict=True):
        log.info("%s with decay %g: %s", job.name, decay, results_line(row, data.task, metric))
    log.info("%s: kept decay %g.", job.name, fitted.decays[fitted.best.epoch - 1])
    network = initial_network(job, data.classes, size)
    head = {name: torch.from_numpy(values) for name, values in fitted.head.weights().items()}
    weights = network.state_dict() | head
    write_model(job.model_dir, job, data.classes, phases, weights, fitted.best)
    extraction = fitted.extraction
    TrainingRecord(
        hardware=extraction.hardware,
        parameters=sum(parameter.numel() for parameter in network.parameters()),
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
