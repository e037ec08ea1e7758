"""The features stage: one pass of each pretrained backbone, for probes, fitted heads and the audit.

It imports torch only when there is an image that it has no features of.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from halftone.config.plan import Plan
from halftone.config.runtime import RuntimeSettings
from halftone.data.packed import INFO_FILE, PARTS, PREPARED_DIR, DatasetInfo, PackedSplit
from halftone.features.store import update_table
from halftone.features.tables import AUDIT_TABLES, FEATURES_DIR, FeatureTable, TableList, tables_of
from halftone.features.views import FeatureView, views_of


def main(plan: Plan) -> None:
    settings, data = plan.settings("features"), DatasetInfo.load(PREPARED_DIR / INFO_FILE)
    requests = {tables_of(run): request for run, request in settings["runs"].items()}
    written = set()
    for file, request in {**requests, AUDIT_TABLES: settings["audit"]}.items():
        views = views_of(request, data, settings["extractor"], settings["augmenter"]) if request else []
        if file == AUDIT_TABLES or not data.images["train"]:  # no use for augmented copies
            views = views[:1]
        tables = TableList(tables=[view.name for view in views])
        for view, path in zip(views, tables.paths(), strict=True):
            if path not in written:
                splits = [
                    PackedSplit(PREPARED_DIR, name) for name in (PARTS[:1] if view.augmented else PARTS)
                ]
                update_table(path, view.name, view.title, splits, partial(_compute, view, splits, plan))
            written.add(path)
        tables.save(file)
        written.add(file)
    # DVC leaves this output in place, so that it can be added to. What is no longer used must go here.
    for path in set(FEATURES_DIR.rglob("*.*")) - written:
        path.unlink()


def _compute(
    view: FeatureView, splits: list[PackedSplit], plan: Plan, keys: np.ndarray
) -> Iterator[FeatureTable]:
    from halftone.features.launch import compute_features

    return compute_features(view, splits, keys, RuntimeSettings.from_params(plan.unkeyed()))
