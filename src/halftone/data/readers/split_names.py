"""Which names stand for splits. A name is judged among its siblings: `blood test` alone is none."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from halftone.data.packed import Split
from halftone.data.readers.columns import words
from halftone.data.readers.flags import as_flag, as_number

_SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainset", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
_FILLERS = {"data", "dataset", "set", "split", "image", "images", "img", "imgs", "photos", "files", "v", "of"}
_FILLERS |= {"label", "labels", "list", "annotations", "metadata", "csv", "tsv", "txt", "json", "jsonl"}
# Splits only beside a training split. Each is the test split, unless there is one already.
_HELD_OUT_WORDS = {"eval", "evaluation", "holdout", "heldout"}
_NUMBERED: dict[float | None, Split] = {0: "train", 1: "val", 2: "test"}
_UNLABELLED_WORDS = {"pred", "predict", "prediction", "predictions", "inference", "unlabelled", "unlabeled"}


def split_named(name: str) -> Split | None:
    """The one split that a name mentions, as `seg_test` and `train-00001.parquet` do."""
    splits = {_SPLIT_WORDS[word] for word in words(name) if word in _SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def is_plain_split(name: str) -> bool:
    is_split = split_named(name) is not None and not set(words(name)) - _SPLIT_WORDS.keys() - _FILLERS
    return is_split or _is_held_out(name)


def _is_held_out(name: str) -> bool:
    rest = set(words(name)) - _FILLERS
    return len(rest) == 1 and rest <= _HELD_OUT_WORDS


def splits_named(siblings: Iterable[str]) -> dict[str, Split]:
    """Each name that mentions a split. `evaluation` stands for the held-out split that the others lack."""
    names = list(siblings)
    named = {name: split for name in names if (split := split_named(name))}
    lacking: list[Split] = [split for split in ("test", "val") if split not in named.values()]
    if "train" in named.values():
        held_out = sorted(filter(_is_held_out, names), key=lambda name: "eval" in name.lower())
        named.update(zip(held_out, lacking, strict=False))
    return named


def splits_among(siblings: Iterable[str]) -> dict[str, Split]:
    """Those that name nothing but a split, or all that mention one if they mention different ones."""
    named = splits_named(siblings)
    return {n: split for n, split in named.items() if len(set(named.values())) > 1 or is_plain_split(n)}


def column_splits(column: str, cells: Sequence[str]) -> dict[str, Split]:
    """The split that each of a column's values stands for, where it stands for one."""
    counts = Counter(cells)
    # A column such as `is_valid` or `is_training` says whether the row is in the split that it names.
    if named := split_named(re.sub(r"(?i)^is", "is ", column)):
        flags = {cell: flag for cell in counts if (flag := as_flag(cell)) is not None}
        other: Split = "test" if named == "train" else "train"
        return splits_named(counts) | {cell: named if flag else other for cell, flag in flags.items()}
    # CelebA's numbers. Folds are numbered too, but none of them holds most of the rows.
    numbered = {cell: _NUMBERED[number] for cell in counts if (number := as_number(cell)) in _NUMBERED}
    sizes = Counter(numbered.get(cell) for cell in cells)
    if len(set(numbered.values())) == 3 and 2 * sizes["train"] > len(cells) and 5 * sizes[None] < len(cells):
        return numbered
    return splits_named(counts)


def is_held_back(name: str) -> bool:
    """Whether a folder may be expected to have no labels, as a competition's test images."""
    return split_named(name) == "test" or not _UNLABELLED_WORDS.isdisjoint(words(name))
