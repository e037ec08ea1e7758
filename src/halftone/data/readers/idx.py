"""IDX files, as MNIST and Fashion-MNIST are published."""

import gzip
import math
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from halftone.core.errors import HalftoneError
from halftone.data.readers.names import split_named
from halftone.data.readers.samples import Sample, Source
from halftone.data.sources.archives import DAMAGE_ERRORS, ExpansionBudget
from halftone.data.sources.files import SourceFile, Spool

_NAME = re.compile(r"(.*?)(images|labels)[-._]idx[134][-._]ubyte(\.gz)?")
_UNSIGNED_BYTES = b"\0\0\x08"


def is_idx(file: SourceFile) -> bool:
    return _NAME.fullmatch(file.base_name) is not None


def read_idx(files: list[SourceFile], spool: Spool) -> Source:
    # torchvision keeps each file both packed and unpacked: one of the two is enough.
    pairs: dict[str, dict[str, SourceFile]] = {}
    for file in files:
        if match := _NAME.fullmatch(file.base_name):
            pairs.setdefault(match[1], {}).setdefault(match[2], file)
    samples = [sample for prefix, pair in pairs.items() for sample in _read_pair(prefix, pair, spool)]
    return Source("IDX files", samples, is_records=True)


def _read_pair(prefix: str, pair: dict[str, SourceFile], spool: Spool) -> Iterator[Sample]:
    for kind, other in (("images", "labels"), ("labels", "images")):
        if kind not in pair:
            raise HalftoneError(f"{pair[other].name} has no IDX file of {kind} beside it")
    images, labels = pair["images"], pair["labels"]
    split = "test" if "t10k" in prefix else split_named(prefix)
    with _open(labels) as (stream, shape):
        numbers = _read_exactly(stream, math.prod(shape))
    with _open(images) as (stream, shape):
        if len(shape) < 3 or shape[3:] not in ((), (1,), (3,)) or 0 in shape[1:]:
            raise HalftoneError(f"{images.name} holds an array of shape {shape}, not grey or RGB images")
        if shape[0] != len(numbers):
            raise HalftoneError(
                f"{images.name} holds {shape[0]:,} images, but {labels.name} {len(numbers):,} labels"
            )
        each = (shape[1], shape[2], math.prod(shape[3:]))
        for row, number in enumerate(numbers):
            pixels = spool.append(_read_exactly(stream, math.prod(each)))
            yield Sample(f"{prefix}images #{row}", str(number), pixels, split, shape=each)


@contextmanager
def _open(file: SourceFile) -> Iterator[tuple[IO[bytes], tuple[int, ...]]]:
    """The values' stream and their shape."""
    try:
        with file.content.open() as stored:
            packed = stored.read(2) == b"\x1f\x8b"
            budget = ExpansionBudget(file.name, stored)
            stream = cast(IO[bytes], gzip.GzipFile(fileobj=stored)) if packed else stored
            header = _read_exactly(stream, 4)
            if header[:3] != _UNSIGNED_BYTES:
                raise HalftoneError(f"{file.name} is no IDX file of unsigned bytes")
            shape = struct.unpack(f">{header[3]}I", _read_exactly(stream, 4 * header[3]))
            budget.spend(math.prod(shape))
            yield stream, shape
            stream.read(1)  # gzip checks its checksum only at the end
    except (*DAMAGE_ERRORS, gzip.BadGzipFile):
        raise HalftoneError(f"{file.name} is cut short or damaged") from None


def _read_exactly(stream: IO[bytes], length: int) -> bytes:
    content = stream.read(length)
    if len(content) < length:
        raise EOFError
    return content
