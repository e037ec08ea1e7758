"""What the name of a folder, table or value stands for: a split, or "no label yet"."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from halftone.core.errors import HalftoneError
from halftone.data.packed import Split
from halftone.data.readers.samples import UNLABELLED
from halftone.data.tables.cells import as_flag, as_number
from halftone.data.tables.columns import plain, words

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
_LABEL_WORDS = re.compile(r"(.*labels?|anno.*|truth|groundtruth|gt|diagnos[ei]s|grades?|targets?|tags)")
_UNLABELLED_WORDS = {"pred", "predict", "prediction", "predictions", "inference", "unlabelled", "unlabeled"}

_DONE = "(?P<done>labell?ed|tagged|annotated|classified|categori[sz]ed|sorted)"
_USUAL = re.compile(
    rf"((un|non|not(yet)?|tobe){_DONE}|(no|without)(label|tag|annotation)s?|to(label|tag|annotate|sort))"
    r"(images?|photos?|data)?"
)
_OPPOSITES = re.compile(rf"{_DONE}|labels?|tags?")
# What a spreadsheet's failed lookup leaves in a cell.
_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?"}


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
    """Judged among siblings: `blood test` alone is no split, but `seg_test` beside `seg_train` is."""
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


def is_named_for_labels(path: str) -> bool:
    return any(map(_LABEL_WORDS.fullmatch, words(path.rpartition("/")[2])))


def is_held_back(name: str) -> bool:
    """Whether a folder may be expected to have no labels, as a competition's test images."""
    return split_named(name) == "test" or not _UNLABELLED_WORDS.isdisjoint(words(name))


class Untagged:
    """The folder names and labels that mean "no label yet": the usual ones, or data.unlabelled's."""

    def __init__(self, names: Sequence[str] | None) -> None:
        self._names = None if names is None else {name.casefold() for name in names}

    def __contains__(self, name: str) -> bool:
        if self._names is not None:
            return name.casefold() in self._names or name == UNLABELLED
        return name in _ERRORS or bool(_USUAL.fullmatch(plain(name)))

    def among(self, labels: Collection[str]) -> set[str]:
        """Those of `labels` that mean it. So does `?`, unless other punctuation marks are classes too."""
        found = {label for label in labels if label in self}
        others = [label for label in labels if label != "?"]
        if self._names is None and not any(len(label) == 1 and not label.isalnum() for label in others):
            found.add("?")
        return found

    def check(self, found: Collection[str], classes: Collection[str]) -> None:
        """Beside `crooked_label`, `no_label` may well be a bottle without one."""
        usual = sorted(name for name in found if name != UNLABELLED and _USUAL.fullmatch(plain(name)))
        for other in sorted(classes) if usual and self._names is None else ():
            if any(map(_OPPOSITES.fullmatch, words(other))) and not re.search(r"\d", other):
                raise HalftoneError(
                    f"dataset: beside {other!r}, {usual[0]!r} could be a class, or images without a label. "
                    f"Set data.unlabelled to [] if it is a class, and to [{usual[0]}] if it is not"
                )
