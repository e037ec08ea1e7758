"""CIFAR-10 and CIFAR-100 batches, in the binary or the Python version."""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.data.packed import Split
from halftone.data.prepare.spool import Spool
from halftone.data.readers.inert_pickle import PickledArray, as_text, load_inert
from halftone.data.readers.samples import Sample, Source
from halftone.data.sources.source_files import SourceFile

_CIFAR10 = re.compile(r"(data_batch_\d+|test_batch)(\.bin)?")
_CIFAR100 = re.compile(r"(train|test)(\.bin)?")
_SHAPE = (32, 32, 3)
_PIXEL_BYTES = 32 * 32 * 3


def is_cifar(file: SourceFile) -> bool:
    return bool(_CIFAR10.fullmatch(file.base_name) or _CIFAR100.fullmatch(file.base_name))


def read_cifar(files: list[SourceFile], spool: Spool, label_column: str | None) -> Source:
    batches = [file for file in files if is_cifar(file)]
    versions = {(file.name.rpartition("/")[0], bool(_CIFAR10.fullmatch(file.base_name))) for file in batches}
    if len(versions) > 1:
        folders = ", ".join(sorted(folder or "." for folder, _ in versions))
        raise HalftoneError(f"dataset: holds several sets of CIFAR batches ({folders}): give just one")
    choices = ["label"] if versions.pop()[1] else ["fine_label", "coarse_label"]
    column = label_column or choices[0]
    if column not in choices:
        raise HalftoneError(f"data.label_column: these batches have no {column!r}, only {', '.join(choices)}")
    samples = [sample for batch in batches for sample in _read_batch(batch, column, spool)]
    columns = {name: _cells(files, batches, name) for name in choices} if len(choices) > 1 else {}
    names = _class_names(files, column)
    return Source("CIFAR batches", samples, names, is_records=True, columns=columns, label_columns=[column])


def _cells(files: list[SourceFile], batches: list[SourceFile], column: str) -> dict[str, str]:
    """Each image's class by `column`, which tells for which of the two a correction was made."""
    names = _class_names(files, column)
    with suppress(HalftoneError):  # Batches that others have made may have only one kind of label.
        return {
            f"{file.base_name.removesuffix('.bin')} #{row}": names.get(str(label), str(label))
            for file in batches
            for row, label in enumerate(_content(file, column)[0])
        }
    return {}


def _content(file: SourceFile, column: str) -> tuple[list[int], np.ndarray]:
    return (_binary if file.base_name.endswith(".bin") else _pickled)(file, column)


def _read_batch(file: SourceFile, column: str, spool: Spool) -> Iterator[Sample]:
    labels, planes = _content(file, column)
    batch = file.base_name.removesuffix(".bin")
    split: Split = "test" if batch.startswith("test") else "train"
    for row, (label, image) in enumerate(zip(labels, planes, strict=True)):
        pixels = spool.append(image.reshape(3, -1).T.tobytes())
        yield Sample(f"{batch} #{row}", str(label), pixels, split, shape=_SHAPE)


def _binary(file: SourceFile, column: str) -> tuple[list[int], np.ndarray]:
    label_bytes = 1 if column == "label" else 2
    content = np.frombuffer(file.read(), np.uint8)
    if not len(content) or len(content) % (label_bytes + _PIXEL_BYTES):
        raise HalftoneError(f"{file.name} is cut short, or is no CIFAR batch")
    rows = content.reshape(-1, label_bytes + _PIXEL_BYTES)
    return rows[:, int(column == "fine_label")].tolist(), rows[:, label_bytes:]


def _pickled(file: SourceFile, column: str) -> tuple[list[int], np.ndarray]:
    with file.content.open() as stream:
        batch = load_inert(stream, file.name)
    labels, data = batch.get(f"{column}s"), batch.get("data")
    content = data.content if isinstance(data, PickledArray) else None
    if not isinstance(labels, list) or not content or len(content) != len(labels) * _PIXEL_BYTES:
        raise HalftoneError(
            f"{file.name} is no CIFAR batch: it needs `{column}s` and 3,072 bytes of `data` each"
        )
    return labels, np.frombuffer(content, np.uint8).reshape(-1, _PIXEL_BYTES)


def _class_names(files: list[SourceFile], column: str) -> dict[str, str]:
    names: list[object] = []
    for file in files:
        if file.base_name in ("batches.meta.txt", f"{column}_names.txt"):
            names = list(file.read().split())
        elif file.base_name in ("batches.meta", "meta"):
            with file.content.open() as stream:
                names = load_inert(stream, file.name).get(f"{column}_names", [])
    return {str(label): as_text(name) for label, name in enumerate(names)}
