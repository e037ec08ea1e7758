"""Images labelled by the folders they lie in."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

from halftone.core.errors import HalftoneError
from halftone.formats.packed import Split
from halftone.ingest.samples import Sample, Source, some_of, split_named, tidy_label, without_extension
from halftone.ingest.source_files import SourceFile


@dataclass
class _Folder:
    depth: int = 0
    images: list[SourceFile] = field(default_factory=list)
    folders: dict[str, "_Folder"] = field(default_factory=dict)

    @classmethod
    def holding(cls, images: list[SourceFile]) -> Self:
        root = cls()
        for image in images:
            folder: _Folder = root
            for name in image.parts[:-1]:
                if name not in folder.folders:
                    folder.folders[name] = _Folder(folder.depth + 1)
                folder = folder.folders[name]
            folder.images.append(image)
        return root

    def all_images(self) -> Iterator[SourceFile]:
        yield from self.images
        for folder in self.folders.values():
            yield from folder.all_images()

    def is_mostly_folders(self) -> bool:
        return sum(1 for _ in self.all_images()) > 2 * len(self.images)

    def splits(self) -> list[tuple[Split, "_Folder"]]:
        """Split folders hold class folders; a `train` that holds the images itself is a class of vehicles."""
        named = ((split_named(name), folder) for name, folder in self.folders.items())
        return [(split, folder) for split, folder in named if split and folder.is_mostly_folders()]


def read_folders(images: list[SourceFile]) -> Source:
    """Images outside any class folder are listed as ignored. The result may have fewer than two classes."""
    root = _unwrap(_Folder.holding(images))
    if splits := root.splits():
        source = Source("split folders", list(_split_samples(splits)))
    elif all(split_named(name) for name in root.folders):
        source = Source("class folders", [])
    else:
        source = Source("class folders", list(_class_samples(root, None)))
        _read_splits_within_classes(root, source.samples)
    used = {sample.name for sample in source.samples}
    unlabelled = [image.name for image in images if image.name not in used]
    if unlabelled:
        source.findings.lines["ignored_files"] += unlabelled
        source.findings.notes.append(
            f"Left out {len(unlabelled):,} image(s) in no class folder: {some_of(unlabelled, 3)}."
        )
    return source


def _unwrap(folder: _Folder) -> _Folder:
    """Descend through wrapper folders to the one that holds the splits or the classes."""
    while True:
        if len(folder.folders) == 1 and (only := next(iter(folder.folders.values()))).folders:
            folder = only
            continue
        wrappers = {name: child for name, child in folder.folders.items() if len(child.splits()) > 1}
        if folder.splits() or not wrappers:
            return folder
        if len(wrappers) > 1:
            raise HalftoneError(
                f"dataset: several folders have their own splits ({some_of(list(wrappers))}): give just one"
            )
        folder = next(iter(wrappers.values()))


def _split_samples(splits: list[tuple[Split, _Folder]]) -> Iterator[Sample]:
    classes: set[str] = set()
    for split, folder in sorted(splits, key=lambda pair: pair[0] != "train"):
        # `train/train/cat` is a wrapper, but `val/cat` may be a split that has only one class.
        while len(folder.folders) == 1:
            [(name, only)] = folder.folders.items()
            if name in classes or not (only.folders or split_named(name)):
                break
            folder = only
        classes.update(folder.folders)
        yield from _class_samples(folder, split)


def _class_samples(parent: _Folder, split: Split | None) -> Iterator[Sample]:
    for name, folder in parent.folders.items():
        label = tidy_label(name) or name
        for image in folder.all_images():
            key = without_extension("/".join([label, *image.parts[folder.depth :]]))
            yield Sample(image.name, label, image.content, split, key)


def _read_splits_within_classes(root: _Folder, samples: list[Sample]) -> None:
    """The layout `cat/train/`, `cat/test/`."""
    by_split: defaultdict[Split | None, list[Sample]] = defaultdict(list)
    for sample in samples:
        within = sample.name.split("/")[root.depth + 1 : -1]
        by_split[split_named(within[0]) if within else None].append(sample)
    if None not in by_split:
        for split, members in by_split.items():
            for sample in members:
                sample.split = split
