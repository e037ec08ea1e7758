"""A model's logits and features for the images of a prepared split."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from halftone.core.progress import progress
from halftone.data.packed import PackedSplit
from halftone.features.linear import Head
from halftone.features.tables import FeatureTable, TableList, tables_of
from halftone.models.model_card import CARD_FILE, WEIGHTS_FILE, ModelCard

if TYPE_CHECKING:
    from halftone.inference.model import Model


class Outputs(NamedTuple):
    logits: np.ndarray
    # Without test-time augmentation.
    plain: np.ndarray
    features: np.ndarray


def split_outputs(model: "Model", split: PackedSplit, rows: np.ndarray | None = None) -> Outputs:
    """In the split's order. Chosen `rows` are wanted for their features, and get no augmentation."""
    # These import torch, which ProbeOutputs does without.
    from halftone.core.device.memory import InParts
    from halftone.core.device.sharing import rebalance
    from halftone.data.loader.eval_loader import EvalLoader, aspects_of, by_own_aspect

    view, chosen = model.card.preprocessing, np.arange(len(split)) if rows is None else rows
    if not len(chosen):
        return Outputs(*np.empty((3, 0, len(model.classes)), np.float32))
    groups = by_own_aspect(aspects_of(split)[chosen], view, model.batch_size)
    loader = EvalLoader(split, view, [(chosen[own].tolist(), shape) for own, shape in groups], model.device)
    outputs = InParts(lambda images: [part.cpu().numpy() for part in model.outputs(images, rows is None)])
    batches = []
    with progress("Classifying", len(chosen)) as show:
        for _, images in loader:
            rebalance()
            batches += outputs(images)
            show.add(len(images))
    order = np.argsort(np.concatenate([own for own, _ in groups]))
    return Outputs(*(np.concatenate(parts)[order] for parts in zip(*batches, strict=True)))


class ProbeOutputs:
    """The same from stored features, so that the backbone sees no image twice."""

    def __init__(self, folder: Path) -> None:
        self.head, self.card = Head.load(folder / WEIGHTS_FILE), ModelCard.load(folder / CARD_FILE)
        table = TableList.load(tables_of(folder.name)).paths()[0]
        self.table_name, self._table = table.stem, FeatureTable.load(table)

    def __call__(self, split: PackedSplit, rows: np.ndarray | None = None) -> Outputs:
        features = self._table.of(split)[slice(None) if rows is None else rows]
        logits = self.head.logits(features) / np.float32(self.card.temperature)
        return Outputs(logits, logits, features)
