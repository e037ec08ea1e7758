"""The probe's features of real photos, for benchmarks that fit many heads on them.

`HALFTONE_TEST_DATA` names the folder with the coffee leaves, and `HALFTONE_FLOWERS` TensorFlow's
`flower_photos`. `python -m benchmarks.real_photos` computes all the features, which are kept for later runs.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.workspace import WORK, params_with, stage
from halftone.core.params import yaml_text
from halftone.data.packed import PREPARED_DIR, SPLITS, PackedSplit
from halftone.features.tables import FeatureTable, TableList, tables_of

# The keys of params.yaml that read each data set.
LABELS = {
    "flowers": {"data.labels_from": "folders"},
    "leaves": {"data.label_column": "predominant_stress"},
    "leaves-multi": {"data.label_column": ["miner", "rust", "phoma", "cercospora"]},
}


class Photos(NamedTuple):
    """All the images of a data set, whatever their split."""

    features: np.ndarray
    # A class for each image or, with several labels an image, a row of booleans.
    targets: np.ndarray
    # Copies of one picture share a number.
    groups: np.ndarray
    splits: np.ndarray
    files: np.ndarray
    classes: np.ndarray


def location(name: str) -> Path:
    variable = "HALFTONE_FLOWERS" if name == "flowers" else "HALFTONE_TEST_DATA"
    if variable not in os.environ:
        sys.exit(f"The {name} need {variable}: see docs/measurements.md")
    return Path(os.environ[variable]).resolve() / ("" if name == "flowers" else "coffee-leaves.tgz")


def photos(name: str) -> Photos:
    if not (kept := WORK / "photos" / f"{name}.npz").is_file():
        np.savez(kept, **_computed(name, kept.with_name(name.partition("-")[0]))._asdict())
    return Photos(**np.load(kept))


def _computed(name: str, project: Path) -> Photos:
    project.mkdir(parents=True, exist_ok=True)
    changes = {"dataset": str(location(name)), "variants": ["probe"], **LABELS[name]}
    (project / "params.yaml").write_text(yaml_text(params_with(changes)))
    for step in ("download", "preprocess", "features"):
        subprocess.run(stage(step), cwd=project, check=True, stdout=sys.stderr)
    table = FeatureTable.load(project / TableList.load(project / tables_of("probe")).paths()[0])
    parts = [PackedSplit(project / PREPARED_DIR, split) for split in SPLITS]
    return Photos(
        features=np.concatenate([table.of(part) for part in parts]),
        targets=np.concatenate([part.targets for part in parts]),
        groups=np.concatenate([part.files.groups for part in parts]),
        splits=np.repeat(SPLITS, [len(part) for part in parts]),
        files=np.concatenate([part.files.names for part in parts]),
        classes=np.array(parts[0].info.classes),
    )


if __name__ == "__main__":
    for name in LABELS:
        print(name, photos(name).features.shape)
