"""Schedules, as pure functions of the step."""

import math
from dataclasses import dataclass

from halftone.config import optimization as config
from halftone.config.recipe import TrainedRecipe
from halftone.data.loader.step_schedule import Step, StepSchedule


@dataclass(frozen=True)
class Scheduled:
    """What the schedules say about one step."""

    # What the learning rate is multiplied by, and that of the whitening layer.
    factor: float
    whitening_factor: float
    momentum: float
    # The newest weights' share in the weight average.
    average_weight: float
    batch_size: int


def scheduled_at(recipe: TrainedRecipe, steps: StepSchedule, step: Step) -> Scheduled:
    averaging = recipe.average_decay and step.position >= recipe.average_from_epoch
    # A short memory at first, or the random start would linger through a short run.
    decay = min(recipe.average_decay or 0, (1 + step.index) / (10 + step.index))
    return Scheduled(
        factor=lr_factor(recipe.schedule, step, steps.total_steps, recipe.schedule_epochs),
        whitening_factor=max(0.0, 1 - step.position / recipe.init.whitening_bias_epochs),
        momentum=momentum(recipe.schedule, step, steps.total_steps, recipe.optimizer.momentum),
        average_weight=1 - decay if averaging else 1.0,
        batch_size=min(steps.phases[step.phase].batch_size, steps.images),
    )


def lr_factor(schedule: config.ScheduleConfig, step: Step, total_steps: int, epochs: int) -> float:
    """The share of the learning rate that `step` uses. `epochs` is the schedule's own length."""
    position = step.position
    warmup = getattr(schedule, "warmup_epochs", 0)
    if position < warmup:
        if isinstance(schedule, config.QuadraticSchedule):
            return schedule.start + (1 - schedule.start) * position / warmup
        return min(1.0, (position + step.advance) / warmup)

    match schedule:
        case config.ConstantSchedule():
            return 1.0
        case config.LinearSchedule():
            return max(schedule.floor, 1 - (position - warmup) / ((schedule.until_epoch or epochs) - warmup))
        case config.QuadraticSchedule():
            return (1 - (position - warmup) / (epochs - warmup)) ** 2
        case config.MilestoneSchedule():
            return schedule.gamma ** sum(milestone <= position for milestone in schedule.milestones)
        case config.OneCycleSchedule():
            return _cycle(schedule, step.index, total_steps, schedule.start, 1.0, schedule.end)
        case config.CosineSchedule():
            origin = warmup if schedule.counted_from == "warmup_end" else 0
            elapsed = max(0, _stepped(position, schedule.per) - origin)
            return _cosine(1.0, schedule.floor, elapsed / (epochs - origin))
        case config.PiecewiseSchedule():
            epoch, begin = _stepped(position, schedule.per), 0
            for ramp in schedule.ramps:
                if epoch < ramp.until_epoch:
                    return ramp.start + (ramp.end - ramp.start) * (epoch - begin) / (ramp.until_epoch - begin)
                begin = ramp.until_epoch
            return schedule.ramps[-1].end


def momentum(schedule: config.ScheduleConfig, step: Step, total_steps: int, usual: float) -> float:
    if isinstance(schedule, config.OneCycleSchedule) and usual > 0:
        return _cycle(schedule, step.index, total_steps, usual, schedule.momentum_at_peak, usual)
    return usual


def _stepped(position: float, per: str) -> float:
    return math.floor(position) if per == "epoch" else position


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def _cycle(
    schedule: config.OneCycleSchedule, index: int, total_steps: int, start: float, peak: float, end: float
) -> float:
    top = schedule.rise * total_steps - 1
    if index <= top or index == 0:
        return _cosine(start, peak, index / top) if index else start
    return _cosine(peak, end, min(1.0, (index - top) / (total_steps - 1 - top)))
