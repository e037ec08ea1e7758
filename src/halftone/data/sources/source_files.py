"""A dataset's files, alike whether they lie in a folder or in an archive."""

import hashlib
import io
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from halftone.core.errors import HalftoneError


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
        stream = (self.root / self.path).open("rb")
        try:
            self._check(hashlib.file_digest(stream, "sha256").hexdigest())
        except BaseException:
            stream.close()
            raise
        stream.seek(0)
        return stream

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
