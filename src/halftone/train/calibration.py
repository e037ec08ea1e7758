"""The last step of training: a temperature (Guo et al., 2017), and the reference for telling strangers."""

from bisect import bisect_left
from functools import partial
from pathlib import Path

import numpy as np
import torch

from halftone.data.balance import from_each_class
from halftone.data.leaks import counted_split
from halftone.data.packed import PackedSplit
from halftone.inference.model import load_model
from halftone.inference.split_outputs import ProbeOutputs, split_outputs
from halftone.models.model_card import CARD_FILE, REFERENCE_FILE, read_card
from halftone.models.ood_index import OodIndex
from halftone.task import image_losses

TEMPERATURES = np.geomspace(0.01, 100, 4001)
# Of its logarithm.
PRIOR_SPREAD = 0.5
REFERENCE_IMAGES, REFERENCE_IMAGES_A_CLASS = 2000, 10


def calibrate(folder: Path, data: Path, device: torch.device) -> None:
    """Completes a newly written model folder. Without validation images, it stays as it is."""
    train, val = PackedSplit(data, "train"), counted_split(data, "val")
    if not len(val):
        return
    card, recipe = read_card(folder)
    outputs = ProbeOutputs(folder) if recipe.is_probe else partial(split_outputs, load_model(folder, device))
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
        cuts = torch.tensor(card.thresholds, dtype=torch.float64)
        card.thresholds = (cuts.logit() / temperature).clamp(-30, 30).sigmoid().tolist()
    card.save(folder / CARD_FILE)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """By likelihood, with two cautions that only a small validation split feels.

    Half an error is assumed, or a split without any would give certainty. And a prior holds it near 1.
    """
    scores, truth, doubt = (
        torch.from_numpy(logits).double(),
        torch.from_numpy(labels),
        0.5 / (labels.size + 1),
    )

    def loss(place: int) -> float:
        losses = image_losses(scores / TEMPERATURES[place], truth, doubt, "others")
        return labels.size * losses.mean().item() + (np.log(TEMPERATURES[place]) / PRIOR_SPREAD) ** 2 / 2

    lowest = bisect_left(range(len(TEMPERATURES) - 1), True, key=lambda place: loss(place + 1) >= loss(place))
    return float(f"{TEMPERATURES[lowest]:.4g}")
