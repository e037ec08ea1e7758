"""Reading zip and tar archives. No member is ever written under its own name."""

import lzma
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import IO

from halftone.core.errors import HalftoneError
from halftone.data.images.files import MAX_DEPTH
from halftone.data.sources.files import Content, SourceFile, Span, Spool, printable

MAX_MEMBERS = 5_000_000
# An archive may unpack to this many times its size, or to ALWAYS_ALLOWED_BYTES if that is more.
MAX_EXPANSION = 100
ALWAYS_ALLOWED_BYTES = 256 << 20

ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
# What damaged compressed data raises, beside OSError.
DAMAGE_ERRORS = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)


@dataclass(frozen=True, slots=True)
class _ZipMember:
    archive: zipfile.ZipFile
    info: zipfile.ZipInfo

    def open(self) -> IO[bytes]:
        return self.archive.open(self.info)

    def read(self) -> bytes:
        return self.archive.read(self.info)


class ExpansionBudget:
    """Refuses from declared sizes, before the bytes are unpacked."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self._name = name
        self._limit = max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * stream.seek(0, 2))
        self._bytes = self._members = 0
        stream.seek(0)

    def spend(self, size: int) -> None:
        self._bytes += size
        self._members += 1
        if self._bytes > self._limit or self._members > MAX_MEMBERS:
            raise HalftoneError(
                f"{self._name} unpacks to more than the limit of {MAX_EXPANSION} times its size or "
                f"{MAX_MEMBERS:,} files. If you trust it, unpack it and give the folder as `dataset`"
            )


@dataclass
class ArchiveContext:
    """What reading archives needs, and the notes that it leaves for the report."""

    spool: Spool
    cleanup: ExitStack
    # Of names that are not UTF-8.
    encoding: str | None = None
    notes: list[str] = field(default_factory=list)


def read_archive(archive: SourceFile, context: ArchiveContext) -> list[SourceFile]:
    """The members, readable until `cleanup` closes. The kind of archive comes from the content."""
    stream = context.cleanup.enter_context(archive.content.open())
    is_zip = stream.read(2) == b"PK" and zipfile.is_zipfile(stream)
    budget = ExpansionBudget(archive.name, stream)
    try:
        if is_zip:
            members = dict(_zip_members(archive.name, stream, budget, context))
        else:
            members = _tar_members(archive.name, stream, budget, context.spool)
    except (*DAMAGE_ERRORS, OSError, NotImplementedError) as error:
        if getattr(error, "errno", None):  # the disk's fault, not the archive's
            raise
        raise HalftoneError(f"{archive.name} is cut short, damaged, or no zip or tar archive") from None
    return [SourceFile(name, content) for name, content in members.items()]


def _zip_members(
    name: str, stream: IO[bytes], budget: ExpansionBudget, context: ArchiveContext
) -> Iterator[tuple[str, Content]]:
    try:
        # macOS and Linux write UTF-8 names without saying so.
        archive = zipfile.ZipFile(stream, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        try:
            archive = zipfile.ZipFile(stream, metadata_encoding=context.encoding)
        except UnicodeDecodeError:
            raise HalftoneError(
                f"data.labels_encoding: the names in {name} are not {context.encoding}"
            ) from None
        if not context.encoding:
            context.notes.append(
                f"The names in {name} are not UTF-8, and may be garbled. If so, set data.labels_encoding, "
                f"for example to gbk or cp866."
            )
    readable = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
    for info in archive.infolist():
        budget.spend(info.file_size)
        path = _member_path(name, info.filename)
        if info.flag_bits & 1 or info.compress_type not in readable:
            raise HalftoneError(
                f"{name} has a password or an unusual compression: unpack it and give the folder as `dataset`"
            )
        if not info.filename.endswith(("/", "\\")):
            yield path, _ZipMember(archive, info)


def _tar_members(name: str, stream: IO[bytes], budget: ExpansionBudget, spool: Spool) -> dict[str, Content]:
    members: dict[str, Content] = {}
    links: dict[str, str] = {}
    with tarfile.open(fileobj=stream) as archive:
        for member in archive:
            budget.spend(member.size)
            path = _member_path(name, member.name)
            if member.islnk():
                links[path] = _member_path(name, member.linkname)
            elif member.issym():
                folder = "" if member.linkname.startswith("/") else f"./{path.rpartition('/')[0]}/"
                links[path] = _member_path(name, folder + member.linkname)
            elif member.isfile() and archive.fileobj is stream and not member.issparse():
                members[path] = Span(stream, member.offset_data, member.size)
            elif member.isfile() and (content := archive.extractfile(member)):
                # A compressed tar cannot be read out of order.
                members[path] = spool.append_stream(content)
        # tarfile takes a missing header for the end, so an archive cut between two members would pass.
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError
    for path, target in links.items():
        if target not in members:
            raise HalftoneError(
                f"{name}: {path} links to {target}, which is no file in the archive. "
                f"Unpack it and give the folder as `dataset`"
            )
        members[path] = members[target]
    return members


def _member_path(archive: str, member: str) -> str:
    path = printable(member).replace("\\", "/")
    parts = posixpath.normpath(path).split("/")
    if parts[0] == ".." or re.match(r"/|[A-Za-z]:/", path):
        raise HalftoneError(f"{archive} is refused: the path {path!r} leaves the archive")
    if len(parts) > MAX_DEPTH + 1:
        raise HalftoneError(f"{archive} is refused: its folders nest deeper than the limit of {MAX_DEPTH}")
    return "" if parts == ["."] else "/".join(parts)
