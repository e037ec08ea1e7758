"""The features stage: one pass of each pretrained backbone, for probes, fitted heads and the audit.

Where nothing needs features, it writes empty lists and never imports torch.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from halftone.config.plan import Plan, PlannedRun
from halftone.config.runtime import RuntimeSettings
from halftone.data.packed import INFO_FILE, PREPARED_DIR, SPLITS, DatasetInfo, PackedSplit
from halftone.features.store import update_table
from halftone.features.tables import AUDIT_TABLES, FEATURES_DIR, FeatureTable, TableList, tables_of
from halftone.features.views import FeatureView, views_of


def main(plan: Plan) -> None:
    settings, data = plan.settings("features"), DatasetInfo.load(PREPARED_DIR / INFO_FILE)
    users = {tables_of(run): planned for run, planned in settings["runs"].items()}
    written = set()
    for file, planned in {**users, AUDIT_TABLES: settings["audit"]}.items():
        views = views_of(PlannedRun.model_validate(planned), data, settings["code"]) if planned else []
        views = views[:1] if file == AUDIT_TABLES else views
        tables = TableList(tables=[view.name for view in views])
        for view, path in zip(views, tables.paths(), strict=True):
            if path not in written:
                splits = [PackedSplit(PREPARED_DIR, name) for name in SPLITS[: 1 if view.augmented else None]]
                update_table(path, view, splits, partial(_compute, view, splits, plan))
            written.add(path)
        tables.save(file)
        written.add(file)
    # DVC leaves this output in place, so that it can be added to.
    for path in set(FEATURES_DIR.rglob("*.*")) - written:
        path.unlink()


def _compute(
    view: FeatureView, splits: list[PackedSplit], plan: Plan, keys: np.ndarray
) -> Iterator[FeatureTable]:
    from halftone.features.launch import compute_features

    return compute_features(view, splits, keys, RuntimeSettings.from_params(plan.unkeyed()))
