"""Which test images two sides share, and what changed in the data."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.data.image_list import ImageList, Labels
from halftone.data.packed import SPLITS
from halftone.evaluate.run_record import RunRecord
from halftone.review.side import Side


@dataclass(frozen=True)
class DataChange:
    """Over all splits. A renamed or moved file is the same image."""

    added: int
    removed: int
    relabelled: int
    # To another split.
    moved: int
    new_classes: list[str]
    removed_classes: list[str]


@dataclass(frozen=True)
class Pairing:
    # The same images, as rows of each side's test split.
    before: np.ndarray
    after: np.ndarray
    classes: list[str]
    groups: np.ndarray | None = None
    # Rows of the second side's test split that the first side had in no split.
    new: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    # Test images that are left out: those with another label now, and those that one side trained on.
    relabelled: int = 0
    trained_on: int = 0
    change: DataChange | None = None


def pair(variant: str, before: Side, after: Side) -> Pairing:
    old, new = (_only_test_set(side, variant) for side in (before, after))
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


def _only_test_set(side: Side, variant: str) -> RunRecord:
    main, *others = side.records[variant]
    for other in others:
        if (other.test_digest, other.test.images) != (main.test_digest, main.test.images):
            raise HalftoneError(
                f"{main.run} and {other.run} in {side.name} were scored on different test sets: "
                "run `dvc repro`"
            )
    return main


def _shared_classes(old: RunRecord, new: RunRecord) -> list[str]:
    known = set(old.classes)
    return [name for name in new.classes if name in known]


def _by_id(first: ImageList, second: ImageList, old: RunRecord, new: RunRecord) -> Pairing:
    classes = _shared_classes(old, new)
    # A label that only one side knows does not make a multi-label image another one.
    ignored = set(old.classes) ^ set(new.classes) if new.task == "multi_label" else set()
    seen_first, seen_second = ({id for id, _ in side.images("train", "val")} for side in (first, second))
    waiting: defaultdict[tuple[str, Labels], list[int]] = defaultdict(list)
    for row, (id, labels) in reversed(list(enumerate(first.images("test")))):
        waiting[id, tuple(name for name in labels if name not in ignored)].append(row)
    tested_first = {id for id, _ in waiting}
    # A model that learnt from one image of a group knows something of the others, such as its copies.
    tainted = _in_groups_with(second, seen_first - seen_second) | _in_groups_with(
        first, seen_second - seen_first
    )
    pairs, fresh, relabelled, trained_on = [], [], 0, 0
    for row, (id, labels) in enumerate(second.images("test")):
        partners = waiting[id, tuple(name for name in labels if name not in ignored)]
        if id not in tested_first and id not in seen_first:
            fresh.append(row)
        elif id in tainted or id not in tested_first:
            trained_on += 1
        elif partners:
            pairs.append((partners.pop(), row))
        else:
            relabelled += 1
    rows_before, rows_after = np.array(pairs, int).reshape(-1, 2).T
    grouped = ((second.test_groups, rows_after), (first.test_groups, rows_before))
    groups = next((own[rows] for own, rows in grouped if own is not None), None)
    change = None if first.data_digest == second.data_digest else _data_change(first, second, old, new)
    return Pairing(
        rows_before, rows_after, classes, groups, np.array(fresh, int), relabelled, trained_on, change
    )


def _in_groups_with(side: ImageList, ids: set[str]) -> set[str]:
    """Its test images that are among `ids`, or share a group with one that is."""
    tested = [id for id, _ in side.images("test")]
    groups = range(len(tested)) if (own := side.test_groups) is None else own.tolist()
    touched = {group for id, group in zip(tested, groups, strict=True) if id in ids}
    return {id for id, group in zip(tested, groups, strict=True) if group in touched}


def _data_change(first: ImageList, second: ImageList, old: RunRecord, new: RunRecord) -> DataChange:
    labelled_before, labelled_after = (Counter(side.images(*SPLITS)) for side in (first, second))
    placed_before, placed_after = (
        Counter((id, split) for split in SPLITS for id, _ in side.images(split)) for side in (first, second)
    )
    ids_before, ids_after = (
        Counter(id for id, _ in own.elements()) for own in (labelled_before, labelled_after)
    )
    kept = (ids_before & ids_after).total()
    return DataChange(
        added=ids_after.total() - kept,
        removed=ids_before.total() - kept,
        relabelled=kept - (labelled_before & labelled_after).total(),
        moved=kept - (placed_before & placed_after).total(),
        new_classes=sorted(set(new.classes) - set(old.classes)),
        removed_classes=sorted(set(old.classes) - set(new.classes)),
    )
