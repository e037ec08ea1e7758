"""Which scored images two revisions share, and what changed in their data."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from halftone.core.arrays import unpacked
from halftone.core.errors import HalftoneError
from halftone.data.image_list import ImageList, each_id
from halftone.data.packed import SPLITS, names_of
from halftone.evaluate.run_record import CrossValidation, RunRecord
from halftone.review.results import RevisionResults

# A class that keeps no image was renamed, if this share of its images gained the same label. The rest may
# have been corrected at the same time.
RENAMED_SHARE = 0.8


@dataclass(frozen=True)
class DataChange:
    """Counts of images over all splits. A renamed or moved file is the same image."""

    # Labelled images that are new, and that are gone.
    added: int
    removed: int
    # Images that got their first label, that lost theirs, and that are new and have none.
    labelled: int
    unlabelled: int
    added_unlabelled: int
    # Other than by the renaming of a class.
    relabelled: int
    # To another split.
    moved: int
    new_classes: list[str]
    removed_classes: list[str]
    # From the old name to the new one, which may be another class's.
    renamed_classes: dict[str, str]
    merged_classes: dict[str, str]


@dataclass(frozen=True)
class Pairing:
    # The same images, as rows of each revision's test split or out-of-fold answers.
    before: np.ndarray
    after: np.ndarray
    # The classes that both revisions have.
    classes: list[str]
    groups: np.ndarray | None = None
    # The second revision's rows that the first had no label for.
    new: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    # Images that are left out: those with another label now, and those that one revision trained on.
    relabelled: int = 0
    trained_on: int = 0
    change: DataChange | None = None
    cross_validated: bool = False

    def old_classes(self, old: RunRecord) -> list[str]:
        """The first revision's classes by their new names. Merged classes share one."""
        names = self.change.renamed_classes | self.change.merged_classes if self.change else {}
        return [names.get(name, name) for name in old.classes]


def pair(variant: str, before: RevisionResults, after: RevisionResults, test_only: bool) -> Pairing:
    """On the out-of-fold answers where both revisions have them, and otherwise on the test split."""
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
        return Pairing(rows, rows, _shared_classes(old.classes, new), listed.test_groups if listed else None)
    tables, change = (_table(first), _table(second)), _data_change(first, second, old.classes, new.classes)
    names = change.renamed_classes | change.merged_classes if change else {}
    classes = _shared_classes([names.get(name, name) for name in old.classes], new)
    if new.task.multi_label and change:  # the scores of two labels cannot be merged afterwards
        classes = [name for name in classes if name not in change.merged_classes.values()]

    def comparable(images: pd.DataFrame, names: dict[str, str]) -> pd.DataFrame:
        renamed = _renamed(images, names)
        # A label that only one revision knows does not count as a relabelling.
        shared = renamed.labels.map(frozenset(classes).intersection)
        return renamed.assign(labels=shared) if new.task.multi_label else renamed

    if old.cv and new.cv and classes and not test_only:
        # Every answer is from a head that never saw the image, whichever split the image is in.
        was = comparable(_answered(old.cv, old.classes), names)
        now = comparable(_answered(new.cv, new.classes), {})
        if len((pairing := _paired(was, now[now.id.isin(was.id)], classes, change)).after):
            fresh = now.row[~now.id.isin(tables[0].id)].to_numpy(int)
            return replace(pairing, new=fresh, cross_validated=True)
    pairing = _on_test(comparable(tables[0], names), comparable(tables[1], {}), classes, change)
    if not len(pairing.after) or not pairing.classes:
        raise HalftoneError(
            f"{before.name} and {after.name} have different test sets: no test image has the same label in "
            "both and was kept out of training by both. Give both the same dataset and data.split_seed, or "
            "use `halftone score` on photos that neither has seen"
        )
    return pairing


def _shared_classes(old_classes: list[str], new: RunRecord) -> list[str]:
    known = set(old_classes)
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


def _answered(cv: CrossValidation, classes: list[str]) -> pd.DataFrame:
    labels = [tuple(names_of(target, classes)) for target in cv.outcomes.labels]
    images = pd.DataFrame({"id": each_id(cv.ids), "labels": labels}).reset_index(names="row")
    return images.assign(group=unpacked(cv.groups, "<u4") if cv.groups else images.row)


def _renamed(images: pd.DataFrame, names: dict[str, str]) -> pd.DataFrame:
    new = {labels: tuple(sorted({names.get(name, name) for name in labels})) for labels in set(images.labels)}
    return images.assign(labels=images.labels.map(new.__getitem__))


def _paired(old: pd.DataFrame, new: pd.DataFrame, classes: list[str], change: DataChange | None) -> Pairing:
    """Those of the `new` images that are among the `old` ones with the same label."""
    pairs = _matched(old, new, "labels")
    grouped = (
        pairs[column].to_numpy(int) for column in ("group", "group_before") if not pairs[column].is_unique
    )
    rows = pairs.row_before.to_numpy(int), pairs.row.to_numpy(int)
    return Pairing(*rows, classes, next(grouped, None), relabelled=len(new) - len(pairs), change=change)


def _on_test(
    before: pd.DataFrame, after: pd.DataFrame, classes: list[str], change: DataChange | None
) -> Pairing:
    old, new = before[before.split == "test"], after[after.split == "test"]
    old_seen, new_seen = (set(images.id[images.split != "test"]) for images in (before, after))
    # A model that learnt from one image of a group knows something of the others, such as its copies.
    tainted = _with_their_groups(new, old_seen - new_seen) | _with_their_groups(old, new_seen - old_seen)
    known, fair = new.id.isin(before.id), new[new.id.isin(old.id) & ~new.id.isin(tainted)]
    pairing = _paired(old, fair, classes, change)
    return replace(pairing, new=new.row[~known].to_numpy(int), trained_on=int(known.sum()) - len(fair))


def _with_their_groups(test: pd.DataFrame, ids: set[str]) -> set[str]:
    """The test images that are among `ids`, or share a group with one that is."""
    return set(test.id[test.group.isin(test.group[test.id.isin(ids)])])


def _data_change(first: ImageList, second: ImageList, old: list[str], new: list[str]) -> DataChange | None:
    """`old` and `new` are the two revisions' classes."""
    waited, waiting = set(each_id(first.unlabelled)), set(each_id(second.unlabelled))
    if (first.data_digest, waited) == (second.data_digest, waiting):
        return None
    before, after = _table(first), _table(second)
    kept = _matched(before, after)
    names = _new_names(kept)
    old_classes = [names.get(name, name) for name in old]
    merged = {name: target for name, target in names.items() if old_classes.count(target) > 1}
    labelled = int((after.id.isin(waited) & ~after.id.isin(before.id)).sum())
    unlabelled = int((before.id.isin(waiting) & ~before.id.isin(after.id)).sum())
    return DataChange(
        added=len(after) - len(kept) - labelled,
        removed=len(before) - len(kept) - unlabelled,
        labelled=labelled,
        unlabelled=unlabelled,
        added_unlabelled=len(waiting - waited - set(before.id)),
        relabelled=len(kept) - len(_matched(_renamed(before, names), after, "labels")),
        moved=len(kept) - len(_matched(before, after, "split")),
        new_classes=sorted(set(new) - set(old_classes)),
        removed_classes=sorted(set(old_classes) - set(new)),
        renamed_classes={name: target for name, target in names.items() if name not in merged},
        merged_classes=merged,
    )


def _new_names(kept: pd.DataFrame) -> dict[str, str]:
    """The classes that were renamed or merged. It goes by the labels, so a renamed folder counts too."""
    names = {}
    for name, images in kept.assign(name=kept.labels_before).explode("name").groupby("name"):
        if not any(name in labels for labels in images.labels):
            gained = Counter(
                new for row in images.itertuples() for new in set(row.labels) - set(row.labels_before)
            )
            for target, count in sorted(gained.items()):
                if count >= RENAMED_SHARE * sum(target not in labels for labels in images.labels_before):
                    names[str(name)] = target
    return names
