"""CIFAR-10 and CIFAR-100 batches, in the binary or the Python version."""

import pickle
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.data.packed import Split
from halftone.data.readers.samples import Sample, Source
from halftone.data.sources.files import SourceFile, Spool

_CIFAR10 = re.compile(r"(data_batch_\d+|test_batch)(\.bin)?")
_CIFAR100 = re.compile(r"(train|test)(\.bin)?")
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
    samples = []
    for name, label, planes in _records(batches, column):
        split: Split = "test" if name.startswith("test") else "train"
        pixels = spool.append(planes.reshape(3, -1).T.tobytes())
        samples.append(Sample(name, label, pixels, split, shape=(32, 32, 3)))
    columns = {name: partial(_cells, files, batches, name) for name in choices} if len(choices) > 1 else {}
    names = _class_names(files, column)
    return Source("CIFAR batches", samples, names, is_records=True, columns=columns, label_columns=[column])


def _cells(files: list[SourceFile], batches: list[SourceFile], column: str) -> dict[str, str]:
    """Each image's class by `column`, to tell whether corrections are for the fine or the coarse labels."""
    names = _class_names(files, column)
    with suppress(HalftoneError):  # Batches that others have made may have only one kind of label.
        return {name: names.get(label, label) for name, label, _ in _records(batches, column)}
    return {}


def _records(batches: list[SourceFile], column: str) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each image's name, its label, and its red, green and blue planes."""
    for file in batches:
        labels, images = (_binary if file.base_name.endswith(".bin") else _pickled)(file, column)
        for row, (label, planes) in enumerate(zip(labels, images, strict=True)):
            yield f"{file.base_name.removesuffix('.bin')} #{row}", str(label), planes


def _binary(file: SourceFile, column: str) -> tuple[list[int], np.ndarray]:
    label_bytes = 1 if column == "label" else 2
    content = np.frombuffer(file.read(), np.uint8)
    if not len(content) or len(content) % (label_bytes + _PIXEL_BYTES):
        raise HalftoneError(f"{file.name} is cut short, or is no CIFAR batch")
    rows = content.reshape(-1, label_bytes + _PIXEL_BYTES)
    return rows[:, int(column == "fine_label")].tolist(), rows[:, label_bytes:]


def _pickled(file: SourceFile, column: str) -> tuple[list[int], np.ndarray]:
    batch = _unpickle(file)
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
            names = _unpickle(file).get(f"{column}_names", [])
    return {str(label): _as_text(name) for label, name in enumerate(names)}


# CIFAR's pickles are loaded without running them: every name that they may call is one of these stand-ins.
class _Dtype:
    def __init__(self, code: str | bytes, *flags: object) -> None:
        self.is_uint8 = code in ("u1", b"u1")

    def __setstate__(self, state: object) -> None:
        """Byte order and fields mean nothing for uint8."""


class PickledArray:
    """The bytes of a NumPy array, where it is uint8 in row order."""

    content: bytes | None = None

    def __init__(self, *placeholders: object) -> None:
        """NumPy pickles an empty array first, and then its state."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, dtype, column_order, content = state
        if dtype.is_uint8 and not column_order and isinstance(content, bytes | bytearray):
            self.content = bytes(content)


def _from_buffer(content: bytes, dtype: _Dtype, shape: object, order: str) -> PickledArray:
    array = PickledArray()
    array.__setstate__((dtype, order != "C", content))
    return array


_STAND_INS = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): PickledArray,
    ("numpy.core.multiarray", "_reconstruct"): PickledArray,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    # How Python 3 writes bytes in protocol 2.
    ("_codecs", "encode"): lambda text, encoding: text.encode("latin-1"),
}


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if stand_in := _STAND_INS.get((module.replace("._core", ".core"), name)):
            return stand_in
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def _unpickle(file: SourceFile) -> dict[str, Any]:
    with file.content.open() as stream:
        try:
            content = _InertUnpickler(stream, encoding="bytes").load()
            return {_as_text(key): value for key, value in content.items()}
        except Exception as error:  # A damaged pickle can raise anything.
            raise HalftoneError(f"{file.name} is no CIFAR batch: {error}") from None


def _as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
