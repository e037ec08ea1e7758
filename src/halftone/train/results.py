"""What a run leaves behind: its model folder, record and snapshots."""

import logging
import shutil

import torch
from torch import Tensor

from halftone.core.device.select import device_name
from halftone.core.files import copy_file, copy_folder
from halftone.models.model_card import LOG_FILE, SNAPSHOT_DIR
from halftone.models.training_record import TRAINING_FILE, Hardware, TrainingRecord
from halftone.train.best import BestEpoch
from halftone.train.build import Run
from halftone.train.checkpoints import PATTERN
from halftone.train.model_folder import as_stored, write_model
from halftone.train.state import TrainerState

log = logging.getLogger("halftone")

FEW_IMAGES_A_WORKER = 8


def hardware(run: Run) -> Hardware:
    return Hardware(
        device=run.device.type,
        name=device_name(run.device),
        threads=torch.get_num_threads(),
        workers=run.distributed.size,
        accumulation=run.loader.accumulation,
        emulated=run.step.policy.emulated,
        tf32=run.step.policy.tf32,
        compiled=run.runner.compiled,
        captured=run.runner.captured,
        fallbacks=run.runner.fallbacks,
        torch=str(torch.__version__),
    )


def _parameters(run: Run) -> int:
    return sum(parameter.numel() for parameter in run.step.network.parameters())


def announce(run: Run) -> None:
    job, machine = run.job, hardware(run)
    emulated = " (emulated: half numerics, but not half speed)" if machine.emulated else ""
    log.info(
        f"{job.name}: {_parameters(run):,} parameters, {job.precision}{emulated} on {machine.workers} × "
        f"{machine.device} ({machine.name}), {len(run.train):,} images, {run.schedule.total_steps} steps"
    )
    if run.recipe.fit == "auto" and run.phases[-1].whole:
        log.info(f"A crop would lose {run.train.info.crop_loss:.0%} of these images, so they are kept whole.")
    if job.plan.reduced:
        log.info(
            "Reduced from its recipe: %s. To run it in full, set preset=full and leave epochs, batch_size, "
            "width and limit null.",
            ", ".join(job.plan.reduced),
        )
    smallest = min(phase.batch_size for phase in run.phases) // machine.workers
    if run.device.type != "cpu" and machine.workers > 1 and smallest < FEW_IMAGES_A_WORKER:
        log.info(
            "Each worker gets only %d images of a batch, which leaves its GPU idle. The batch does not grow "
            "with the workers, since that would change the result: raise batch_size.",
            smallest,
        )
    if (scale := run.step.optimizer.config.lr_scale / run.recipe.optimizer.lr_scale) != 1:
        log.info("The network has BatchNorm, so its learning rate is %g times optimizer.lr.", scale)
    if job.quick_keys:
        log.info("The quick preset overrides: %s.", ", ".join(job.quick_keys))
    for other in job.work_dir.parent.glob(f"{job.name}-{'?' * 16}"):
        if other != job.work_dir and any(other.glob(f"checkpoints/{PATTERN}")):
            log.info(
                "%s holds a checkpoint from other code, settings or data. It is kept, and not used.", other
            )
    log.debug("Recipe: %s", run.recipe.model_dump_json(indent=2))
    log.debug("Seed %d. Runtime: %s", job.plan.seed, job.runtime.model_dump_json())


def latest_metrics(progress: TrainerState) -> dict[str, float | None]:
    validated = [row for row in progress.history if row.validated]
    scores = {f"val_{name}": value for row in validated[-1:] for name, value in row.metrics("val").items()}
    return {
        "step": progress.step,
        "epoch": len(progress.history),
        "train_loss": progress.sums["loss"] / progress.images if progress.images else None,
        **scores,
    }


def keep_snapshot(run: Run, latest: BestEpoch) -> None:
    runtime, folder = run.job.runtime, run.job.work_dir / SNAPSHOT_DIR
    if runtime.snapshot_every and latest.epoch % runtime.snapshot_every == 0:
        classes, weights = run.train.info.classes, as_stored(run.step.result.state_dict())
        write_model(folder / f"epoch-{latest.epoch:04d}", run.job, classes, run.phases, weights, latest)
        for old in sorted(folder.iterdir(), reverse=True)[runtime.snapshot_keep :]:
            shutil.rmtree(old)


def write_results(run: Run, progress: TrainerState, weights: dict[str, Tensor]) -> None:
    job, best = run.job, progress.best
    assert best is not None
    log.debug("Hardware: %s", hardware(run).model_dump_json())
    write_model(job.model_dir, job, run.train.info.classes, run.phases, as_stored(weights), best)
    TrainingRecord(
        hardware=hardware(run),
        parameters=_parameters(run),
        steps=progress.step,
        skipped_steps=sum(row.skipped_steps for row in progress.history),
        seconds=progress.seconds,
        images_per_s=progress.images_per_s,
        peak_memory_mb=progress.peak_memory_mb,
        other_load=progress.other_load,
        kept_epoch=best.epoch,
        metric=run.metric,
        start=progress.start_metrics,
        seconds_to_target=progress.seconds_to_target,
        history=progress.history,
        loss_scales=progress.loss_scales,
    ).save(job.model_dir / TRAINING_FILE)
    if run.recipe.stop.target and progress.seconds_to_target is None:
        log.info("Validation %s never reached %g.", run.recipe.stop.metric, run.recipe.stop.target)
    if not best.epoch:
        log.info("No epoch beat the fitted head on validation %s, so the backbone is unchanged.", run.metric)
    log.info(
        f"{job.name}: best epoch {best.epoch}; {progress.seconds:.1f} s, {progress.images_per_s:.0f} img/s."
    )
    shutil.rmtree(job.model_dir / SNAPSHOT_DIR, ignore_errors=True)
    if job.runtime.snapshot_every and (job.work_dir / SNAPSHOT_DIR).is_dir():
        copy_folder(job.work_dir / SNAPSHOT_DIR, job.model_dir / SNAPSHOT_DIR)
    copy_file(job.work_dir / LOG_FILE, job.model_dir / LOG_FILE)
