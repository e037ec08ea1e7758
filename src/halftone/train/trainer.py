"""The training loop: run, epoch, step."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import nullcontext

import torch

from halftone.core.device.memory import peak_memory_mb
from halftone.core.device.ranges import profile_range
from halftone.core.device.sharing import OtherLoad, rebalance
from halftone.core.progress import Progress
from halftone.core.progress import progress as progress_bar
from halftone.data.loader.step_schedule import Step
from halftone.models.training_record import EpochRow
from halftone.train import results
from halftone.train.build import Run
from halftone.train.checkpoints import Checkpoints
from halftone.train.display import LiveCurves, epoch_line, metrics_text
from halftone.train.divergence import check_best_epoch, diverged
from halftone.train.interrupts import Interrupts
from halftone.train.optim.optimizer import learning_rate
from halftone.train.optim.schedules import scheduled_at
from halftone.train.resume import Checkpointer
from halftone.train.state import MOST_CONSECUTIVE_SKIPS, TrainerState
from halftone.train.validation import Validation, Validator

log = logging.getLogger("halftone")


class Trainer:
    def __init__(self, run: Run, checkpoints: Checkpoints, interrupts: Interrupts) -> None:
        self.run, self.job, self.recipe = run, run.job, run.recipe
        self.progress, self._task = TrainerState(), run.loader.task
        self.validator = Validator(run)
        # On the device, so that updating them does not wait for it.
        self.best_weights = {name: tensor.clone() for name, tensor in run.step.result.state_dict().items()}
        self._show_progress: Progress | None = None
        self._interrupts = interrupts
        self._live = LiveCurves(
            self.job.live_dir if run.distributed.is_main else None, self.job.name, run.metric
        )
        self._checkpointer = Checkpointer(run, self.best_weights, checkpoints, interrupts)
        self._warm_phase: int | None = None
        self._clock, self._data_seconds = time.perf_counter(), 0.0

    def fit(self) -> TrainerState:
        self.progress = progress = self._checkpointer.restore()
        self._live.show(progress.history, at_once=True)
        self._clock, schedule, others = time.perf_counter(), self.run.schedule, OtherLoad()
        bar = progress_bar(f"{self.job.name} steps", schedule.total_steps, done=progress.step)
        shown = bar if self.run.distributed.is_main else nullcontext()
        with self._interrupts, profile_range("run"), shown as self._show_progress:
            if self.job.inputs["head"] and progress.best is None and len(self.run.val):
                self._validate_start()
            # The first batch is repeated until the loss scale fits, so a short run loses no steps.
            while self.run.step.scale.dynamic and progress.step == 0:
                self.train_steps(schedule.steps(0)[:1])
            while len(progress.history) < self.run.most_epochs and not progress.stops_early:
                steps = schedule.steps(len(progress.history))
                with profile_range("epoch"):
                    self.train_steps([step for step in steps if step.index >= progress.step])
                self._finish_epoch(steps[-1])
                self._lap()
                self._live.show(progress.history)
                self._clock = time.perf_counter()
        if not progress.updates:
            raise diverged(self.run, schedule.steps(0)[0])
        assert progress.best is not None
        # If the start is the best, this checks the last epoch, so that an explosion is still reported.
        check_best_epoch(self.run, progress.history[progress.best.epoch - 1])
        self._note_memory()
        progress.other_load = others.since_start(self.run.distributed.size)
        return progress

    def train_steps(self, steps: Sequence[Step]) -> None:
        """Consecutive steps of one epoch."""
        self._lap()
        run, read = self.run, 0
        shapes = run.step.feed(steps)
        for taken, step in enumerate(steps, 1):
            with profile_range("step"):
                waiting_since = time.perf_counter()
                with profile_range("data load"):
                    shape = next(shapes)
                self._data_seconds += time.perf_counter() - waiting_since
                run.runner(shape)
            rebalance()
            if taken == len(steps) and step.epoch + 1 < run.most_epochs:
                run.loader.draws(step.epoch + 1)  # while the device is still busy
            logs = (step.index + 1) % self.job.runtime.log_every == 0 or taken == len(steps)
            if logs or self._is_cold(step):
                read = self._log_steps(steps, read, taken)
            if (self.progress.step or read < taken) and self._checkpointer.is_due():
                read = self._log_steps(steps, read, taken)
                self._note_memory()
                self._checkpointer.save(self.progress)
                self._lap()

    def validate(self, phase: int) -> Validation:
        with profile_range("validation"):
            return self.validator.score(self.run.phases[phase].view)

    def _validate_start(self) -> None:
        """The start is a candidate for the best checkpoint, so that the run never ends below it."""
        phase = len(self.run.phases) - 1
        start = self.validate(phase)
        self.progress.start_metrics = start.metrics
        self.progress.start = self.progress.best = start.as_best(0, phase, self.run.metric)
        shown = metrics_text(start.metrics, self._task, self.run.metric)
        log.info("%s starts from its fitted head: val %s", self.job.name, shown)

    def _is_cold(self, step: Step) -> bool:
        """A phase's first step pays for autotuning and loading, unless it was rehearsed."""
        return step.phase != self._warm_phase and not (self.run.runner.captured or self.run.runner.compiled)

    def _log_steps(self, fed: Sequence[Step], first: int, last: int) -> int:
        """The only place where steps wait for the device."""
        if steps := fed[first:last]:
            for step, stats in zip(steps, self.run.step.read_stats(first, last), strict=True):
                self.progress.count(step, stats, self.run.step.scale.dynamic)
                if self.progress.consecutive_skips >= MOST_CONSECUTIVE_SKIPS:
                    raise diverged(self.run, step)
            images, seconds = sum(step.size for step in steps), self._lap()
            speed = self.progress.warming if self._is_cold(steps[-1]) else self.progress.steady
            speed.images += images
            speed.seconds += seconds
            note = (
                f"{metrics_text(self.progress.means(self._task), self._task)} "
                f"lr {self._learning_rate(steps[-1]):.3g} "
                f"data {1000 * self._data_seconds / len(steps):.1f} ms "
                f"step {1000 * seconds / len(steps):.1f} ms {images / seconds:,.0f} img/s"
            )
            log.debug(
                "%s step %d/%d %s", self.job.name, self.progress.step, self.run.schedule.total_steps, note
            )
            if self._show_progress:
                self._show_progress(self.progress.step, note)
            self._warm_phase, self._data_seconds = steps[-1].phase, 0.0
        return last

    def _finish_epoch(self, last: Step) -> None:
        run, progress, epoch = self.run, self.progress, last.epoch + 1
        norms = torch._foreach_norm(
            [weight.detach() for weight in run.step.network.parameters()], dtype=torch.float32
        )
        weight_norms, loss_scale = torch.stack([torch.stack(norms).sum(), run.step.scale.value]).tolist()
        if not math.isfinite(weight_norms) or (progress.consecutive_skips and not progress.images):
            raise diverged(run, last)
        due = epoch % self.recipe.evaluation.every == 0 or epoch >= self.recipe.epochs
        val = self.validate(last.phase) if due and len(run.val) else Validation.skipped(run.val.info)
        self._lap()
        row = EpochRow(
            epoch=epoch,
            step=progress.step,
            image_size=run.phases[last.phase].view.input_size,
            lr=self._learning_rate(last),
            loss_scale=loss_scale,
            skipped_steps=progress.skipped_in_epoch,
            seconds=progress.seconds,
            **{f"train_{name}": mean for name, mean in progress.means(self._task).items()},
            **val.named("val"),
        )
        progress.end_epoch(row)
        log.info(epoch_line(self.job.name, row, self.recipe.epochs, self._task, run.metric))

        stop = self.recipe.stop
        if reached := stop.target is not None and (val.metrics[stop.metric] or 0) >= stop.target:
            progress.seconds_to_target = progress.seconds
            log.info("Reached validation %s %g after %.1f s.", stop.metric, stop.target, progress.seconds)
        candidate = val.as_best(epoch, last.phase, run.metric)
        # An epoch that meets the target counts as the best, unless the run started better.
        reached &= not (progress.start and progress.start.beats(candidate))
        # A student hardly overfits, and may have only a few validation labels, which would pick an epoch by
        # chance. So it keeps its latest epoch that is not below its start, unless it is to stop early.
        rival = progress.start if self.recipe.teacher and not self.recipe.patience else progress.best
        if rival is None or reached or not len(run.val) or candidate.beats(rival):
            progress.best = candidate
            for name, tensor in run.step.result.state_dict().items():
                self.best_weights[name].copy_(tensor)
        assert progress.best is not None
        if due and self.recipe.patience and epoch - progress.best.epoch >= self.recipe.patience:
            progress.out_of_patience = True
            log.info(
                "Stopping: validation %s has not improved since epoch %d.", run.metric, progress.best.epoch
            )
        if run.distributed.is_main:
            results.keep_snapshot(run, candidate)

    def _learning_rate(self, step: Step) -> float:
        scheduled = scheduled_at(self.recipe, self.run.schedule, step)
        return learning_rate(self.run.step.optimizer.config, scheduled)

    def _lap(self) -> float:
        """Seconds since the last call, which are added to the run's."""
        previous, self._clock = self._clock, time.perf_counter()
        self.progress.seconds += self._clock - previous
        return self._clock - previous

    def _note_memory(self) -> None:
        peak = max(self.progress.peak_memory_mb, peak_memory_mb(self.run.device))
        (self.progress.peak_memory_mb,) = self.run.distributed.all_reduce_max(peak)
