"""A model's logits for every image of a prepared split."""

import numpy as np

from halftone.core.runs import RunName
from halftone.features.linear import Head
from halftone.formats.features import FeatureTable, TableList, tables_of
from halftone.formats.model_card import WEIGHTS_FILE
from halftone.formats.packed import PackedSplit
from halftone.inference.model import Model
from halftone.loading.eval_loader import EvalLoader, aspects_of, by_own_aspect


def split_logits(model: Model, split: PackedSplit) -> tuple[np.ndarray, np.ndarray]:
    """With test-time augmentation and without, in the split's order."""
    view = model.card.preprocessing
    groups = by_own_aspect(aspects_of(split), view, model.recipe.evaluation.batch_size)
    augmented, plain = np.empty((2, len(split), len(model.classes)), np.float32)
    for rows, images in EvalLoader(split, view, groups, model.device):
        augmented[rows], plain[rows] = (logits.cpu().numpy() for logits in model.logits(images))
    return augmented, plain


def probe_logits(run: RunName, splits: list[PackedSplit]) -> list[np.ndarray]:
    """From the stored features, so that the backbone sees no image twice."""
    head = Head.load(run.model_dir / WEIGHTS_FILE)
    table = FeatureTable.load(TableList.load(tables_of(str(run))).paths()[0])
    return [head.logits(table.of(split)) for split in splits]
