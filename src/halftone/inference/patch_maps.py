"""A probe's heat maps: its head applied to each patch's tokens, as in CAM (Zhou et al., 2016).

The tokens do not depend on the head. They are cached, so that a refitted head gets its maps without torch.
"""

import io
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from halftone.core.files import scratch_dir, write_cache_file
from halftone.core.progress import track
from halftone.data.images.framing import centre_view
from halftone.data.packed import PackedSplit
from halftone.features.tables import image_keys
from halftone.inference.split_outputs import ProbeOutputs
from halftone.task import Task

if TYPE_CHECKING:
    from halftone.inference.model import Model

# Once the network is loaded, it also sees this many of the least certain images: the next head's mistakes.
# On a CPU they take about as long as importing torch again would.
LIKELY_MISTAKES = 48


def patch_maps(
    probe: ProbeOutputs, model: Callable[[], "Model"], split: PackedSplit, labels: dict[int, int]
) -> dict[int, np.ndarray]:
    """For each row, each patch's evidence for its label, from 0 to 1. Empty if the backbone has no tokens."""
    task, head, view = Task.of_thresholds(probe.card.thresholds), probe.head, probe.card.preprocessing
    files = [scratch_dir() / "patches" / probe.table_name / f"{key}.npy" for key in image_keys(split)]
    tokens = {row: cached for row in labels if (cached := _read(files[row])) is not None}
    if len(tokens) < len(labels):
        if not model().network.reads_tokens:
            return {}
        unsure = np.argsort(task.confidence(probe(split).logits))[:LIKELY_MISTAKES].tolist()
        wanted = {*labels, *(row for row in unsure if not files[row].exists())} - tokens.keys()
        for row in track(wanted, "Preparing heat maps"):
            images = model().normalized(centre_view(split.image(row), view, (view.crop, view.crop))[None])
            tokens[row] = model().network.patch_features(images)[0].half().cpu().numpy()  # type: ignore[operator]
            np.save(content := io.BytesIO(), tokens[row])
            write_cache_file(files[row], content.getvalue())
    # With one label an image, only what speaks for a class more than for the others counts.
    weights = (head.weight - (0 if task.multi_label else head.weight.mean(0))) / head.spread
    return {row: _heat(tokens[row].astype(np.float32), weights[label]) for row, label in labels.items()}


def _read(file: Path) -> np.ndarray | None:
    with suppress(OSError, ValueError, EOFError):
        return np.load(file)
    return None


def _heat(tokens: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`tokens` is (height, width, features). An image's features end with its mean over the patches."""
    heat = tokens @ weights[-tokens.shape[2] :]
    # What all patches have in common says nothing of where, and single patches are noisy.
    heat -= heat.mean()
    around = np.lib.stride_tricks.sliding_window_view(np.pad(heat, 1, "edge"), (3, 3)).mean((2, 3))
    heat = (0.3 * heat + 0.7 * around).clip(0)
    return heat / max(heat.max(), 1e-30)
