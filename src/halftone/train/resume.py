"""When a run saves a checkpoint or stops, and how it continues. All workers act on the same step."""

import logging
import time
from collections.abc import Callable

from torch import Tensor

from halftone.train import results
from halftone.train.build import Run
from halftone.train.checkpoints import Checkpoint, Checkpoints
from halftone.train.distributed import Distributed
from halftone.train.interrupts import Interrupted, Interrupts
from halftone.train.state import TrainerState

log = logging.getLogger("halftone")


def newest_checkpoint(
    store: Checkpoints, distributed: Distributed
) -> tuple[TrainerState | None, int, Checkpoint | None]:
    """The furthest state that any machine holds, the rank that holds it, and on that rank the checkpoint.

    Machines may differ, since ranks can change after a restart.
    """
    checkpoint = store.newest() if distributed.keeps_checkpoints else None
    texts = distributed.all_gather(checkpoint.progress if checkpoint else None)
    found = {rank: TrainerState.model_validate_json(text) for rank, text in enumerate(texts) if text}
    source = max(found, key=lambda rank: found[rank].step, default=0)
    return found.get(source), source, checkpoint if source == distributed.rank else None


class Checkpointer:
    def __init__(
        self, run: Run, best_weights: dict[str, Tensor], store: Checkpoints, interrupts: Interrupts
    ) -> None:
        self._run, self._distributed, self._store, self._interrupts = run, run.distributed, store, interrupts
        parts = {**run.step.state(), "best": best_weights}
        self._state = {
            f"{part}/{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()
        }
        self._last_saved, self._signal_number = time.perf_counter(), 0
        self._vote: Callable[[], list[float]] | None = None

    def restore(self) -> TrainerState:
        progress, source, checkpoint = newest_checkpoint(self._store, self._distributed)
        if progress is None:
            return TrainerState(setup=self._run.setup)
        if checkpoint:
            for name, tensor in self._state.items():
                tensor.copy_(checkpoint.tensors[name])
        self._distributed.broadcast(self._state.values(), source)
        log.info(
            "Resuming %s from its checkpoint at step %d of %d, in epoch %d.",
            self._run.job.name,
            progress.step,
            self._run.schedule.total_steps,
            len(progress.history) + 1,
        )
        return progress.model_copy(update={"setup": self._run.setup})

    def is_due(self) -> bool:
        """Call after each step. Several workers act on the previous step's vote, so that none waits."""
        if self._distributed.size == 1:
            self._cast_vote()
        signal_number, overdue = self._vote() if self._vote else (0, 0)
        self._signal_number = int(signal_number)
        if self._distributed.size > 1 and not (signal_number or overdue):
            self._cast_vote()
        return bool(signal_number or overdue)

    def save(self, progress: TrainerState) -> None:
        """Raises Interrupted if a signal asked for the checkpoint."""
        distributed = self._distributed
        if sum(distributed.all_gather(distributed.keeps_checkpoints)) > 1:
            # BatchNorm's statistics differ between workers, and the main one's are those that count.
            distributed.broadcast(self._state.values())
        if distributed.keeps_checkpoints:
            self._store.save(progress.step, Checkpoint(self._state, progress.model_dump_json()))
            log.debug("Checkpoint at step %d.", progress.step)
        self._store.saved(progress.step, results.latest_metrics(progress))
        distributed.barrier()
        if self._signal_number:
            raise Interrupted(
                f"{self._run.job.name} stopped at step {progress.step}; the same command continues from it",
                self._signal_number,
            )
        self._last_saved = time.perf_counter()
        if distributed.size > 1:
            self._cast_vote()

    def _cast_vote(self) -> None:
        overdue = time.perf_counter() - self._last_saved >= self._run.job.runtime.checkpoint_seconds
        self._vote = self._distributed.start_all_reduce_max(self._interrupts.pending, overdue)
