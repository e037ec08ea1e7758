"""Runs the numerics probe on a trained model and its own training batches."""

from dataclasses import replace

from halftone.data.loader.geometry import fit_phases
from halftone.data.loader.step_schedule import StepSchedule
from halftone.data.loader.train_loader import TrainLoader
from halftone.data.packed import PackedSplit
from halftone.evaluate.numerics import NumericsProbe, advice
from halftone.inference.model import Model
from halftone.models.training_record import TrainingRecord
from halftone.train.diagnostics import FormatNumerics, HalfFormat, NumericsRecord

BATCHES = 2
IMAGES_A_BATCH = 16


def examine(model: Model, train: PackedSplit, training: TrainingRecord) -> NumericsRecord:
    """Changes the model's BatchNorm statistics in memory, so score it first."""
    recipe = model.recipe.model_copy(update={"accumulation": 1})
    phase = fit_phases(recipe, train.info, model.card.network_size)[-1]
    small = [replace(phase, from_epoch=0, batch_size=min(phase.batch_size, IMAGES_A_BATCH))]
    timeline = StepSchedule(small, 1, 1, len(train), drop_last=False)
    loader = TrainLoader(train, recipe, timeline, model.card.seed, model.device, resident_mb=0)
    batches = [batch for (batch,) in loader.batches(timeline.steps(0)[:BATCHES])]
    probe = NumericsProbe(model.network, batches, recipe.loss, min(phase.batch_size, len(train)))

    scale = probe.fitting_scale() if recipe.loss.scale == "dynamic" else float(recipe.loss.scale)
    if model.card.precision == "fp16":
        scale = min(scale, training.history[-1].loss_scale)
    formats: dict[HalfFormat, FormatNumerics] = {
        "fp16": probe.measure("fp16", scale),
        "bf16": probe.measure("bf16", 1.0),
    }
    return NumericsRecord(
        images=sum(len(batch.labels) for batch in batches), formats=formats, advice=advice(formats)
    )
