"""Writes a model folder: weights, card and a custom network's code."""

import shutil
from pathlib import Path

from safetensors.torch import save
from torch import Tensor

from halftone.core.files import atomic_path
from halftone.formats.model_card import CARD_FILE, CODE_DIR, WEIGHTS_FILE, ModelCard
from halftone.training.build import Run


def write_model(folder: Path, run: Run, weights: dict[str, Tensor], phase: int) -> None:
    job = run.job
    plain = {
        name: (tensor.float() if tensor.is_floating_point() else tensor).cpu().contiguous()
        for name, tensor in weights.items()
    }
    with atomic_path(folder / WEIGHTS_FILE) as partial:
        # save_file would leave the file readable by its owner alone.
        partial.write_bytes(save(plain))
    for file in job.code_files:
        (folder / CODE_DIR / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(job.code_root / file, folder / CODE_DIR / file)
    ModelCard(
        classes=run.train.info.classes,
        preprocessing=run.phases[phase].view,
        network_size=run.phases[-1].view.input_size,
        recipe=run.recipe.model_dump(mode="json"),
        plan=job.plan.model_dump(mode="json"),
        precision=job.plan.precision,
        seed=job.plan.seed,
    ).save(folder / CARD_FILE)
