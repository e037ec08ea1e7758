"""The training loader's output, for tests."""

import torch

from halftone.config.recipe import TrainedRecipe
from halftone.core.device.select import pick_device
from halftone.data.loader.geometry import fit_phases
from halftone.data.loader.step_schedule import StepSchedule
from halftone.data.loader.train_loader import TrainLoader
from halftone.data.packed import PackedSplit


def batches_of(prepared, recipe, resident_mb=100, workers=1, epoch=0, device="cpu", prefetcher=None):
    """The epoch's micro-batches in order, gathered from all workers."""
    split, recipe = PackedSplit(prepared, "train"), TrainedRecipe.model_validate(recipe)
    phases = fit_phases(recipe, split.info, None)
    timeline = StepSchedule(phases, 3, 3, len(split), False)
    loaders = [
        TrainLoader(split, recipe, timeline, 0, pick_device(device), resident_mb, rank, workers, prefetcher)
        for rank in range(workers)
    ]
    by_step = zip(*(loader.batches(timeline.steps(epoch)) for loader in loaders), strict=True)
    return [batch for step in by_step for own in step for batch in own]


def epoch_of(*arguments, **options):
    """The epoch's images and labels."""
    batches = batches_of(*arguments, **options)
    return tuple(
        torch.cat([getattr(batch, name)[batch.counted] for batch in batches]).cpu()
        for name in ("images", "labels")
    )
