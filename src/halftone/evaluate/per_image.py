"""What a run's record keeps of each test image, beyond its answer, for a review by the run's own metric."""

import numpy as np

from halftone.core.arrays import packed, unpacked
from halftone.evaluate.run_record import Scores

LEVELS = 255
KEPT_METRICS = ("map", "top5", "loss")


def pack_per_image(metric: str, logits: np.ndarray, labels: np.ndarray) -> dict[str, str]:
    import torch

    from halftone.task import hits, image_losses

    scores, truth, kept = torch.from_numpy(logits), torch.from_numpy(labels), {}
    if labels.ndim == 2:
        kept["map"] = np.stack([_levels(own, flags) for own, flags in zip(logits.T, labels.T, strict=True)])
    if metric == "top5":
        kept["top5"] = hits(scores, truth)["top5"].numpy()
    if metric == "loss":
        kept["loss"] = image_losses(scores, truth).numpy().clip(max=6e4).astype("<f2")
    return {name: packed(values) for name, values in kept.items()}


def _levels(scores: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """Average precision asks only how many positives a score reaches, so up to LEVELS lose nothing."""
    cuts = np.sort(scores[flags])
    cuts = cuts[np.arange(LEVELS) * len(cuts) // LEVELS] if len(cuts) > LEVELS else cuts
    return np.searchsorted(cuts, scores, "right").astype(np.uint8)


def per_image(scores: Scores, metric: str) -> np.ndarray:
    """One row an image."""
    values = unpacked(scores.per_image[metric], "<f2" if metric == "loss" else np.uint8)
    return values.reshape(-1, scores.images).T if metric == "map" else values.astype(float)
