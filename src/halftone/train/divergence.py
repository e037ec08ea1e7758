"""Explains a diverged run by replaying a failed batch with hooks. A healthy run never pays for this."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from halftone.core.errors import HalftoneError
from halftone.data.loader.step_schedule import Step
from halftone.models.training_record import EpochRow
from halftone.task import Batch
from halftone.train.build import Run
from halftone.train.distil import guessing_loss
from halftone.train.step import TrainStep

# A loss of this many times that of guessing has exploded.
EXPLODED = 10


class Diverged(HalftoneError):
    """Resuming would only fail again."""


def leaf_layers(network: nn.Module) -> dict[str, nn.Module]:
    return {name: module for name, module in network.named_modules() if not any(module.children())}


def first_non_finite(train_step: TrainStep, batches: Sequence[Batch], images: int) -> str:
    found: list[str] = []

    def note(where: str, value: Tensor | None) -> None:
        if value is not None and not value.isfinite().all():
            found.append(where)

    def watch(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor):
            note(f"the output of layer {name}", output)
            if output.requires_grad:
                output.register_hook(partial(note, f"the gradient at layer {name}"))

    network = train_step.network
    for name, parameter in network.named_parameters():
        note(f"the weights {name}", parameter)
        parameter.grad = None
    hooks = [
        module.register_forward_hook(partial(watch, name)) for name, module in leaf_layers(network).items()
    ]
    for batch in batches:
        with train_step.policy.forward():
            loss, _ = train_step.loss(network, batch)
        note("the loss", loss)
        (loss * train_step.scale.value / images).backward()
    for hook in hooks:
        hook.remove()
    for name, parameter in reversed(list(network.named_parameters())):
        note(f"the gradient of {name}", parameter.grad)
    return found[0] if found else "the norm of the gradients"


def diverged(run: Run, step: Step) -> Diverged:
    variant, precision = run.job.variant, run.job.precision
    where = first_non_finite(run.step, next(run.loader.batches([step])), step.size)
    key = f"recipes.{variant}"
    remedies = [f"lower {key}.optimizer.lr", f"set {key}.clip_norm"]
    if precision == "fp16":
        fixed = [] if run.step.scale.dynamic else [f"set {key}.loss.scale=dynamic"]
        remedies = [*fixed, "use precision=bf16", *remedies]
    scale = run.step.scale.value.item()
    return Diverged(
        f"{variant} diverged at step {step.index} in {precision} (loss scale {scale:g}): "
        f"the first non-finite values are in {where}. Try one of: {'; '.join(remedies)}."
    )


def check_best_epoch(run: Run, row: EpochRow) -> None:
    """Weights can explode and stay finite. A later epoch that does so is simply not chosen as the best."""
    classes = run.loader.task.outcomes(len(run.train.info.classes))
    loss, guessing = row.metric("train", "loss") or 0, math.log(classes)
    if run.recipe.teacher:
        guessing = guessing_loss(run.recipe.distil, guessing)
    if row.validated and row.metric("val", "loss") is None:
        symptom = "the validation loss was never finite"
    elif loss > EXPLODED * guessing and (row.metric("train", "top1") or 0) < 0.1 + 1 / classes:
        symptom = f"its training loss is {loss:.3g}, where guessing gives {guessing:.3g}"
    else:
        return
    key = f"recipes.{run.job.variant}"
    raise Diverged(
        f"{run.job.variant} diverged in {run.job.precision}: {symptom}. The likely cause is a learning "
        f"rate that is too high. Lower {key}.optimizer.lr, now {run.recipe.optimizer.lr:g}, or set "
        f"{key}.clip_norm."
    )
