"""Writes a model folder: weights, card and a custom network's code."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from halftone.config.network import PretrainedConfig
from halftone.core.files import write_bytes
from halftone.data.loader.geometry import FittedPhase
from halftone.models.backbones.licences import backbone_of
from halftone.models.model_card import CARD_FILE, CODE_DIR, WEIGHTS_FILE, Backbone, ModelCard
from halftone.train.best import BestEpoch
from halftone.train.job import Job


def as_stored(tensors: dict[str, Any]) -> dict[str, np.ndarray]:
    """A network's `state_dict`, as float32 arrays."""
    return {
        name: (tensor.float() if tensor.is_floating_point() else tensor).detach().cpu().contiguous().numpy()
        for name, tensor in tensors.items()
    }


def write_model(
    folder: Path,
    job: Job,
    classes: list[str],
    phases: list[FittedPhase],
    weights: dict[str, np.ndarray],
    best: BestEpoch,
) -> None:
    # save_file would leave the file readable by its owner alone.
    write_bytes(folder / WEIGHTS_FILE, save(weights))
    for file, content in job.code_files.items():
        write_bytes(folder / CODE_DIR / file, content)
    ModelCard(
        classes=classes,
        thresholds=best.thresholds,
        preprocessing=phases[best.phase].view,
        network_size=phases[-1].view.input_size,
        recipe=job.recipe.model_dump(mode="json"),
        plan=job.plan.model_dump(mode="json"),
        precision=job.precision,
        seed=job.plan.seed,
        backbone=_backbone(job),
    ).save(folder / CARD_FILE)


def _backbone(job: Job) -> Backbone | None:
    """A model that goes on from another holds that one's weights, under their licence."""
    start, network = job.inputs.first("start"), job.recipe.network
    card = start.with_name(CARD_FILE) if start and start.name == WEIGHTS_FILE else None
    if card and card.is_file() and (inherited := ModelCard.load(card).backbone):
        return inherited
    return backbone_of(network) if isinstance(network, PretrainedConfig) else None
