"""One worker's part in a run, whoever launched it."""

import logging
from contextlib import closing, nullcontext

import torch

from halftone.core.device.memory import is_out_of_memory
from halftone.core.errors import HalftoneError
from halftone.models.model_card import LOG_FILE
from halftone.train import results
from halftone.train.build import build_run
from halftone.train.checkpoints import Checkpoints
from halftone.train.display import logging_to
from halftone.train.distributed import Distributed
from halftone.train.interrupts import Interrupts
from halftone.train.job import Job
from halftone.train.resume import newest_checkpoint
from halftone.train.trainer import Trainer

log = logging.getLogger("halftone")


def train(
    job: Job,
    device: torch.device,
    checkpoints: Checkpoints | None = None,
    interrupts: Interrupts | None = None,
    local_rank: int | None = None,
) -> dict[str, float | None]:
    """Returns the last metrics. With several workers, each calls this after joining the process group."""
    distributed = Distributed(local_rank)
    if distributed.is_main:
        job.work_dir.mkdir(parents=True, exist_ok=True)
    with logging_to(job.work_dir / LOG_FILE) if distributed.is_main else nullcontext():
        try:
            checkpoints = checkpoints or Checkpoints(job.work_dir / "checkpoints")
            resumed = newest_checkpoint(checkpoints, distributed)[0]
            run = build_run(job, device, distributed, resumed.setup if resumed else None)
            with closing(run.loader.prefetcher):
                results.announce(run)
                run.runner.prepare(run.most_epochs)
                log.info("The training images are %s.", "resident" if run.loader.is_resident else "streamed")
                trainer = Trainer(run, checkpoints, interrupts or Interrupts(job.supervisor))
                progress = trainer.fit()
        except HalftoneError as error:
            log.debug("error: %s", error)
            raise
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            key = f"recipes.{job.variant}"
            raise HalftoneError(
                f"{job.name} ran out of memory on {device}. Raise {key}.accumulation to keep the batch size, "
                f"or lower batch_size, {key}.evaluation.batch_size, width, data.image_size or "
                "runtime.resident_mb"
            ) from None
        if distributed.is_main:
            results.write_results(run, progress, trainer.best_weights)
    return results.latest_metrics(progress)
