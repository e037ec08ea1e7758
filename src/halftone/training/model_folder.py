"""Writes a model folder: weights, card and a custom network's code."""

import shutil
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from halftone.core.errors import HalftoneError
from halftone.core.files import atomic_path
from halftone.formats.model_card import CARD_FILE, CODE_DIR, WEIGHTS_FILE, ModelCard
from halftone.training.setup import Setup


def write_model(folder: Path, setup: Setup, weights: dict[str, Tensor], phase: int) -> None:
    job = setup.job
    plain = {
        name: (tensor.float() if tensor.is_floating_point() else tensor).cpu().contiguous().clone()
        for name, tensor in weights.items()
    }
    try:
        with atomic_path(folder / WEIGHTS_FILE) as partial:
            save_file(plain, partial)
    except SafetensorError as error:
        raise HalftoneError(f"could not write {folder} ({error}). Free some space and run it again") from None
    for file in job.code_files:
        (folder / CODE_DIR / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(job.code_root / file, folder / CODE_DIR / file)
    ModelCard(
        classes=setup.classes,
        preprocessing=setup.phases[phase].view,
        network_size=setup.network_size,
        recipe=setup.recipe.model_dump(mode="json"),
        plan=job.plan.model_dump(mode="json"),
        precision=job.plan.precision,
        seed=job.plan.seed,
    ).save(folder / CARD_FILE)
