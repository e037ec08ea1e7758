"""Which names stand for splits. A name is judged among its siblings: `blood test` alone is none."""

import re
from collections.abc import Iterable

from halftone.formats.packed import Split

_SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainset", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
_FILLERS = {"data", "dataset", "set", "split", "image", "images", "img", "imgs", "photos", "files", "v", "of"}
_FILLERS |= {"label", "labels", "list", "annotations", "metadata", "csv", "tsv", "txt", "json", "jsonl"}
_UNLABELLED_WORDS = {"pred", "predict", "prediction", "predictions", "inference", "unlabelled", "unlabeled"}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_named(name: str) -> Split | None:
    """The one split that a name mentions, as `seg_test` and `train-00001.parquet` do."""
    splits = {_SPLIT_WORDS[word] for word in _words(name) if word in _SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def is_plain_split(name: str) -> bool:
    return split_named(name) is not None and not set(_words(name)) - _SPLIT_WORDS.keys() - _FILLERS


def splits_among(siblings: Iterable[str]) -> dict[str, Split]:
    """Those that name nothing but a split, or all that mention one if they mention different ones."""
    named = {name: split for name in siblings if (split := split_named(name))}
    return {n: split for n, split in named.items() if len(set(named.values())) > 1 or is_plain_split(n)}


def is_held_back(name: str) -> bool:
    """Whether a folder may be expected to have no labels, as a competition's test images."""
    return split_named(name) == "test" or not _UNLABELLED_WORDS.isdisjoint(_words(name))
