"""A dataset's files, with one interface whether they lie in a folder, an archive or a scratch file."""

import hashlib
import io
import os
import tempfile
import threading
import unicodedata
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Protocol

from halftone.core.errors import HalftoneError
from halftone.core.files import file_sha256, scratch_dir

# Spans share their file's position, as Windows has no pread. A span's file may itself be read from a span.
_POSITION = threading.RLock()


class Content(Protocol):
    def open(self) -> IO[bytes]: ...

    def read(self) -> bytes: ...


@dataclass(frozen=True, slots=True)
class SourceFile:
    name: str  # the path within the dataset, with forward slashes
    content: Content

    @property
    def parts(self) -> list[str]:
        return self.name.split("/")

    @property
    def folders(self) -> list[str]:
        return self.name.split("/")[:-1]

    @property
    def base_name(self) -> str:
        """Without folders, in lower case."""
        return self.name.rpartition("/")[2].lower()

    def read(self) -> bytes:
        return self.content.read()


@dataclass(frozen=True, slots=True)
class InMemory:
    content: bytes

    def open(self) -> IO[bytes]:
        return io.BytesIO(self.content)

    def read(self) -> bytes:
        return self.content


@dataclass(frozen=True, slots=True)
class OnDisk:
    root: Path
    path: str
    sha256: str

    def open(self) -> IO[bytes]:
        self._check(file_sha256(self.root / self.path))
        return (self.root / self.path).open("rb")

    def read(self) -> bytes:
        content = (self.root / self.path).read_bytes()
        self._check(hashlib.sha256(content).hexdigest())
        return content

    def _check(self, sha256: str) -> None:
        # Otherwise DVC would cache the result under the old data's hash.
        if sha256 != self.sha256:
            raise HalftoneError(
                f"{self.root / self.path} changed after the download stage: run `dvc repro -f download`"
            )


def printable(name: str) -> str:
    """One spelling for a name from any system: macOS decomposes accents, and Linux allows any bytes."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)


@dataclass(frozen=True, slots=True)
class Span:
    """Some bytes of an open file, readable from any thread."""

    file: IO[bytes]
    offset: int
    length: int

    def read(self) -> bytes:
        with _POSITION:
            self.file.seek(self.offset)
            return self.file.read(self.length)

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_SpanReader(self))


class _SpanReader(io.RawIOBase):
    def __init__(self, span: Span) -> None:
        self._span = span
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._span.length)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = max(0, min(len(buffer), self._span.length - self._position))
        block = Span(self._span.file, self._span.offset + self._position, wanted).read()
        buffer[: len(block)] = block
        self._position += len(block)
        return len(block)


class Spool:
    """An unnamed temporary file for what would not fit in memory, so that even a kill leaves nothing behind.

    One thread appends to it. Its spans can be read for as long as the spool is referenced or until `close`.
    """

    def __init__(self) -> None:
        # Not the system's temporary folder, which is often small or in memory.
        scratch_dir().mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=scratch_dir())  # noqa: SIM115
        self._size = 0
        self.close = weakref.finalize(self, self._file.close)

    def append(self, content: bytes) -> Span:
        return self.append_stream(io.BytesIO(content))

    def append_stream(self, stream: IO[bytes]) -> Span:
        start = self._size
        while block := stream.read(1 << 20):
            with _POSITION:
                self._file.seek(self._size)
                self._size += self._file.write(block)
        # A full disk shows now, and not as an unreadable image later.
        self._file.flush()
        return Span(self._file, start, self._size - start)
