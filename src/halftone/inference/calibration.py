"""The last step of training: a temperature (Guo et al., 2017), and the reference for telling strangers."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit

from halftone.formats.model_card import CARD_FILE, REFERENCE_FILE
from halftone.formats.packed import PackedSplit
from halftone.inference.distance import fit_reference
from halftone.inference.model import load_model, read_card
from halftone.inference.split_outputs import ProbeOutputs, split_outputs
from halftone.tasks.balance import from_each_class
from halftone.tasks.classification import image_losses

MOST_TEMPERATURE = 100
# Of its logarithm.
PRIOR_SPREAD = 0.5
REFERENCE_IMAGES, REFERENCE_IMAGES_A_CLASS = 2000, 10


def calibrate(folder: Path, data: Path, device: torch.device) -> None:
    """Completes a newly written model folder. Without validation images, it stays as it is."""
    train, val = PackedSplit(data, "train"), PackedSplit(data, "val")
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
    fit_reference(seen.features, held_out.features).save(folder / REFERENCE_FILE)
    temperature = fit_temperature(held_out.logits, val.targets)
    card.temperature *= temperature
    if card.thresholds:  # so that every answer stays the same
        card.thresholds = expit((logit(card.thresholds) / temperature).clip(-30, 30)).tolist()
    card.save(folder / CARD_FILE)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """By likelihood, with two cautions that only a small validation split feels.

    Half an error is assumed, or a split without any would give certainty. And a prior holds it near 1.
    """
    scores, truth, doubt = torch.from_numpy(logits), torch.from_numpy(labels), 0.5 / (labels.size + 1)

    def loss(log_temperature: float) -> float:
        losses = image_losses(scores / np.exp(log_temperature), truth, doubt, "others")
        return labels.size * losses.double().mean().item() + (log_temperature / PRIOR_SPREAD) ** 2 / 2

    reach = np.log(MOST_TEMPERATURE)
    best = minimize_scalar(loss, bounds=(-reach, reach), method="bounded", options={"xatol": 1e-3})
    return float(f"{np.exp(best.x):.4g}")
