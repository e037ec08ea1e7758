"""The last step of training: the model's temperature, and its index for out-of-distribution images."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from halftone.data.balance import from_each_class
from halftone.data.leaks import counted_split
from halftone.data.packed import PackedSplit
from halftone.inference.split_outputs import Outputs
from halftone.models.model_card import CARD_FILE, REFERENCE_FILE, ModelCard
from halftone.models.ood_index import OodIndex
from halftone.models.temperature import fit_temperature

REFERENCE_IMAGES, REFERENCE_IMAGES_A_CLASS = 2000, 10


def calibrate(folder: Path, data: Path, outputs: Callable[..., Outputs]) -> None:
    """Completes a newly written model folder. Without validation images, it stays as it is."""
    train, val = PackedSplit(data, "train"), counted_split(data, "val")
    if not len(val):
        return
    card = ModelCard.load(folder / CARD_FILE)
    shuffled = np.random.default_rng(0).permutation(len(train))
    count = max(REFERENCE_IMAGES, REFERENCE_IMAGES_A_CLASS * len(card.classes))
    seen = outputs(train, np.sort(shuffled[from_each_class(train.targets[shuffled], count)]))
    held_out = outputs(val)
    if not all(np.isfinite(part).all() for part in (*held_out, seen.features)):
        return  # `evaluate` names the cause
    OodIndex.fit(seen.features, held_out.features).save(folder / REFERENCE_FILE)
    temperature = fit_temperature(held_out.logits, val.targets)
    card.temperature *= temperature
    if card.thresholds:  # so that every answer stays the same
        cuts = np.array(card.thresholds)
        with np.errstate(divide="ignore"):
            logits = (np.log(cuts / (1 - cuts)) / temperature).clip(-30, 30)
        card.thresholds = (1 / (1 + np.exp(-logits))).tolist()
    card.save(folder / CARD_FILE)
