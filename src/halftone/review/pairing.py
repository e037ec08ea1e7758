"""Which test images two revisions share, and what changed in their data."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from halftone.core.errors import HalftoneError
from halftone.data.image_list import ImageList
from halftone.data.packed import SPLITS
from halftone.evaluate.run_record import RunRecord
from halftone.review.results import RevisionResults


@dataclass(frozen=True)
class DataChange:
    """Counts of images over all splits. A renamed or moved file is the same image."""

    added: int
    removed: int
    relabelled: int
    # To another split.
    moved: int
    new_classes: list[str]
    removed_classes: list[str]


@dataclass(frozen=True)
class Pairing:
    # The same images, as rows of each revision's test split.
    before: np.ndarray
    after: np.ndarray
    # The classes that both revisions have.
    classes: list[str]
    groups: np.ndarray | None = None
    # Rows of the second revision's test split that the first had in no split.
    new: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    # Test images that are left out: those with another label now, and those that one revision trained on.
    relabelled: int = 0
    trained_on: int = 0
    change: DataChange | None = None


def pair(variant: str, before: RevisionResults, after: RevisionResults) -> Pairing:
    old, new = before.main_run(variant), after.main_run(variant)
    if old.task != new.task:
        raise HalftoneError(
            f"only one of {before.name} and {after.name} is multi-label, so they cannot be paired"
        )
    first, second = before.images_of(old), after.images_of(new)
    if first is None or second is None:
        if (old.test_digest, old.test.images) != (new.test_digest, new.test.images):
            raise HalftoneError(
                f"{variant} was scored on different test sets in {before.name} and {after.name} "
                f"({old.test.images:,} and {new.test.images:,} images), and "
                f"{(after if first else before).name} does not list its images in metrics/images.json, as "
                "earlier releases did not. Run `dvc repro` there with this release, and commit metrics/"
            )
        rows, listed = np.arange(new.test.images), second or first
        return Pairing(rows, rows, _shared_classes(old, new), listed.test_groups if listed else None)
    pairing = _by_id(first, second, old, new)
    if not len(pairing.after) or not pairing.classes:
        raise HalftoneError(
            f"{before.name} and {after.name} have different test sets: no test image has the same label in "
            "both and was kept out of training by both. Give both the same dataset and data.split_seed, or "
            "use `halftone score` on photos that neither has seen"
        )
    return pairing


def _shared_classes(old: RunRecord, new: RunRecord) -> list[str]:
    known = set(old.classes)
    return [name for name in new.classes if name in known]


def _table(images: ImageList) -> pd.DataFrame:
    """Each image's id, labels, split and row there. Test images also have their group."""
    parts = {split: pd.DataFrame(images.images(split), columns=["id", "labels"]) for split in SPLITS}
    parts["test"]["group"] = parts["test"].index if images.test_groups is None else images.test_groups
    return pd.concat(parts, names=["split", "row"]).reset_index()


def _matched(first: pd.DataFrame, second: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """The images that agree in id and `keys`, in the second's order. Exact copies are matched one to one."""
    columns = ["id", *keys]
    old, new = (each.assign(copy=each.groupby(columns, sort=False).cumcount()) for each in (first, second))
    return new.merge(old, on=[*columns, "copy"], suffixes=("", "_before"))


def _by_id(first: ImageList, second: ImageList, old: RunRecord, new: RunRecord) -> Pairing:
    before, after = _table(first), _table(second)
    change = None if first.data_digest == second.data_digest else _data_change(before, after, old, new)
    classes = _shared_classes(old, new)
    if new.task.multi_label:  # a label that only one revision knows does not count as a relabelling
        for images in (before, after):
            images["labels"] = images.labels.map(frozenset(classes).intersection)
    old_test, new_test = before[before.split == "test"], after[after.split == "test"]
    old_seen, new_seen = (set(images.id[images.split != "test"]) for images in (before, after))
    # A model that learnt from one image of a group knows something of the others, such as its copies.
    tainted = _with_their_groups(new_test, old_seen - new_seen) | _with_their_groups(
        old_test, new_seen - old_seen
    )
    known = new_test.id.isin(before.id)
    fair = new_test[new_test.id.isin(old_test.id) & ~new_test.id.isin(tainted)]
    pairs = _matched(old_test, fair, "labels")
    column = "group_before" if second.test_groups is None else "group"
    return Pairing(
        before=pairs.row_before.to_numpy(int),
        after=pairs.row.to_numpy(int),
        classes=classes,
        groups=None
        if first.test_groups is None and second.test_groups is None
        else pairs[column].to_numpy(int),
        new=new_test.row[~known].to_numpy(int),
        relabelled=len(fair) - len(pairs),
        trained_on=int(known.sum()) - len(fair),
        change=change,
    )


def _with_their_groups(test: pd.DataFrame, ids: set[str]) -> set[str]:
    """The test images that are among `ids`, or share a group with one that is."""
    return set(test.id[test.group.isin(test.group[test.id.isin(ids)])])


def _data_change(before: pd.DataFrame, after: pd.DataFrame, old: RunRecord, new: RunRecord) -> DataChange:
    kept = len(_matched(before, after))
    return DataChange(
        added=len(after) - kept,
        removed=len(before) - kept,
        relabelled=kept - len(_matched(before, after, "labels")),
        moved=kept - len(_matched(before, after, "split")),
        new_classes=sorted(set(new.classes) - set(old.classes)),
        removed_classes=sorted(set(old.classes) - set(new.classes)),
    )
