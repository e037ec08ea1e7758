"""The training loop: run, epoch, step."""

import logging
import time

import torch
from torch import Tensor

from halftone.formats.training_record import EpochRow
from halftone.loading.timeline import Step
from halftone.loading.train_loader import Batch
from halftone.runtime.device import peak_memory_mb
from halftone.runtime.ranges import named
from halftone.training import results
from halftone.training.checkpoints import Checkpoint, Checkpoints
from halftone.training.display import StepDisplay, Window, epoch_line
from halftone.training.divergence import Diverged, diverged, first_non_finite
from halftone.training.interrupts import Interrupted, Interrupts
from halftone.training.learner import Outcome
from halftone.training.loss_scale import FLOOR
from halftone.training.progress import HOPELESS_STEPS, Best, Progress, Tally
from halftone.training.setup import Setup
from halftone.training.team import Team
from halftone.training.validation import Validator

log = logging.getLogger("halftone")


class Trainer:
    def __init__(self, setup: Setup, team: Team, checkpoints: Checkpoints, interrupts: Interrupts) -> None:
        self.setup, self.team, self.checkpoints = setup, team, checkpoints
        self.job, self.recipe, self.learner = setup.job, setup.recipe, setup.learner
        self.progress = Progress()
        self.validator = Validator(
            setup.val,
            self.recipe.evaluation.batch_size,
            self.learner.arithmetic,
            team,
            self.job.runtime.resident_mb,
        )
        self.best_weights = {
            name: t.to("cpu", copy=True) for name, t in self.learner.result.state_dict().items()
        }
        self.display = StepDisplay(self.job.name, setup.timeline.total_steps, team.leads)
        self._interrupts = interrupts
        # Steps whose outcomes are still on the device.
        self._unread: list[tuple[Step, Tensor]] = []
        self._warm_phase: int | None = None
        self._clock = self._last_checkpoint = time.perf_counter()
        self._data_seconds = 0.0

    def run(self) -> Progress:
        self._restore()
        epochs = self.recipe.epochs + (self.recipe.stop.extra_epochs if self.recipe.stop.target else 0)
        try:
            with self._interrupts, named("run"):
                while len(self.progress.history) < epochs and self.progress.seconds_to_target is None:
                    steps = self.setup.timeline.steps(len(self.progress.history))
                    with named("epoch"):
                        self.train_steps([step for step in steps if step.index >= self.progress.step])
                    self._finish_epoch(steps[-1])
        finally:
            self.display.close()
        if not self.progress.updates:
            raise self._divergence(self.setup.timeline.steps(0)[0])
        self._note_memory()
        return self.progress

    def train_steps(self, steps: list[Step]) -> None:
        self._lap()
        batches = self.setup.loader.batches(steps)
        for step in steps:
            with named("step"):
                waiting_since = time.perf_counter()
                with named("data load"):
                    batch = next(batches)
                self._data_seconds += time.perf_counter() - waiting_since
                self._unread.append((step, self.setup.take_step(step, batch)))
            if step.index == 0:
                self._fit_loss_scale(step, batch)
            due = (step.index + 1) % self.job.runtime.log_every == 0
            if due or step is steps[-1] or step.phase != self._warm_phase:
                self._read_outcomes()
            self._checkpoint_if_due()

    def validate(self, phase: int) -> Tally:
        with named("validation"):
            return self.validator.score(self.learner.result, self.setup.phases[phase].view)

    def _fit_loss_scale(self, step: Step, batch: list[Batch]) -> None:
        """Repeat the first batch until the scale fits, so that a short run loses no steps to that."""
        while self.learner.scale.dynamic:
            outcome = Outcome(*self._unread[0][1].tolist())
            if not outcome.skipped or outcome.scale <= FLOOR:
                break
            self.progress.loss_scales.append((0, outcome.scale))
            self.progress.skipped_in_epoch += 1
            self._unread[0] = step, self.setup.take_step(step, batch)

    def _read_outcomes(self) -> None:
        """The only place where training waits for the device."""
        if not self._unread:
            return
        steps, table = (
            [step for step, _ in self._unread],
            torch.stack([outcome for _, outcome in self._unread]),
        )
        self._unread = []
        table[:, :3] = self.team.summed(table[:, :3].contiguous())
        for step, values in zip(steps, table.tolist(), strict=True):
            self.progress.count(
                step.index, step.stop - step.start, Outcome(*values), self.learner.scale.dynamic
            )
            if self.progress.hopeless_steps >= HOPELESS_STEPS:
                raise self._divergence(step)

        window = Window(
            len(steps), sum(step.stop - step.start for step in steps), self._lap(), self._data_seconds
        )
        speed = self.progress.steady if steps[-1].phase == self._warm_phase else self.progress.warming
        speed.images += window.images
        speed.seconds += window.seconds
        self._warm_phase, self._data_seconds = steps[-1].phase, 0.0
        self.display.show(
            self.progress.step, self.progress.tally, self.setup.learning_rate(steps[-1]), window
        )

    def _finish_epoch(self, last: Step) -> None:
        progress, epoch = self.progress, last.epoch + 1
        weights_are_finite = torch.stack(
            [weight.isfinite().all() for weight in self.learner.network.parameters()]
        )
        if not weights_are_finite.all() or (progress.hopeless_steps and not progress.tally.images):
            raise self._divergence(last)
        due = epoch % self.recipe.evaluation.every == 0 or epoch >= self.recipe.epochs
        val = self.validate(last.phase) if due else Tally()
        self._lap()
        row = EpochRow(
            epoch=epoch,
            step=progress.step,
            image_size=self.setup.phases[last.phase].view.input_size,
            lr=self.setup.learning_rate(last),
            loss_scale=self.learner.scale.value.item(),
            skipped_steps=progress.skipped_in_epoch,
            seconds=progress.seconds,
            **{f"train_{name}": progress.tally.mean(name) for name in ("loss", "top1", "top5")},
            **{f"val_{name}": val.mean(name) for name in ("loss", "top1", "top5")},
        )
        progress.history.append(row)
        progress.tally, progress.skipped_in_epoch = Tally(), 0
        log.info(epoch_line(self.job.name, row, self.recipe.epochs))

        stop = self.recipe.stop
        if reached := stop.target is not None and (val.mean(stop.metric) or 0) >= stop.target:
            progress.seconds_to_target = progress.seconds
            log.info("Reached validation %s %g after %.1f s.", stop.metric, stop.target, progress.seconds)
        candidate = Best(epoch=epoch, phase=last.phase, top1=row.val_top1 or 0, loss=row.val_loss or 0)
        best = progress.best
        if best is None or reached or not len(self.setup.val) or _is_better(candidate, best, row):
            progress.best = candidate
            for name, tensor in self.learner.result.state_dict().items():
                self.best_weights[name].copy_(tensor)
        if self.team.leads:
            results.keep_snapshot(self.setup, epoch, last.phase)

    def _checkpoint_if_due(self) -> None:
        overdue = time.perf_counter() - self._last_checkpoint >= self.job.runtime.checkpoint_seconds
        signal_number, due = self.team.largest(self._interrupts.pending, overdue)
        if not (signal_number or due):
            return
        self._read_outcomes()
        self._note_memory()
        if self.team.leads:
            self.checkpoints.save(
                self.progress.step, Checkpoint(self._state(), self.progress.model_dump_json())
            )
            log.debug("Checkpoint at step %d.", self.progress.step)
        self.checkpoints.saved(self.progress.step, results.latest_metrics(self.progress))
        self.team.wait_for_all()
        self._lap()
        self._last_checkpoint = self._clock
        if signal_number:
            raise Interrupted(
                f"{self.job.name} stopped at step {self.progress.step}; the same command continues from it",
                int(signal_number),
            )

    def _restore(self) -> None:
        checkpoint = self.checkpoints.newest() if self.team.leads else None
        progress = self.team.leaders_text(checkpoint.progress if checkpoint else None)
        if progress is not None:
            state = self._state()
            if checkpoint:
                for name, tensor in state.items():
                    tensor.copy_(checkpoint.tensors[name])
            self.team.copy_from_leader(state.values())
            self.progress = Progress.model_validate_json(progress)
            step, total, epoch = (
                self.progress.step,
                self.setup.timeline.total_steps,
                len(self.progress.history) + 1,
            )
            log.info(
                "Resuming %s from its checkpoint at step %d of %d, in epoch %d.",
                self.job.name,
                step,
                total,
                epoch,
            )
        self._clock = self._last_checkpoint = time.perf_counter()

    def _state(self) -> dict[str, Tensor]:
        parts = {**self.learner.state(), "best": self.best_weights}
        return {
            f"{part}/{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()
        }

    def _lap(self) -> float:
        """Seconds since the last call, which are added to the run's."""
        previous, self._clock = self._clock, time.perf_counter()
        self.progress.seconds += self._clock - previous
        return self._clock - previous

    def _note_memory(self) -> None:
        (self.progress.peak_memory_mb,) = self.team.largest(
            max(self.progress.peak_memory_mb, peak_memory_mb(self.setup.device))
        )

    def _divergence(self, step: Step) -> Diverged:
        where = first_non_finite(
            self.learner, next(self.setup.loader.batches([step])), step.stop - step.start
        )
        return diverged(self.learner, self.job.variant, self.job.plan.precision, step.index, where)


def _is_better(candidate: Best, best: Best, row: EpochRow) -> bool:
    return row.val_loss is not None and (candidate.top1, -candidate.loss) > (best.top1, -best.loss)
