"""The images that a model's project trains and validates on."""

from pathlib import Path

from halftone.core.params import PARAMS_FILE
from halftone.data.image_list import IMAGE_LIST_FILE, ImageList, short_id
from halftone.data.leaks import counted_split
from halftone.data.packed import INFO_FILE, PREPARED_DIR, SPLITS, PackedSplit


def seen_ids(model: Path) -> set[str] | None:
    """Of the project that holds the model, or else of the working folder. None where neither lists them."""
    for project in (*model.resolve().parents, Path()):
        if not (project / PARAMS_FILE).is_file():
            continue
        if (project / PREPARED_DIR / INFO_FILE).is_file():
            train, val, test = (PackedSplit(project / PREPARED_DIR, name).files.ids for name in SPLITS)
            leaked = set(test).difference(counted_split(project / PREPARED_DIR, "test").files.ids)
            return set(map(short_id, {*train, *val, *leaked})) if all(train) else None
        if (project / IMAGE_LIST_FILE).is_file() and (
            listed := ImageList.load(project / IMAGE_LIST_FILE)
        ).splits:
            return {id for id, _ in listed.images("train", "val")}
    return None
