"""Atomic writes, checksums and the scratch folder."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

PACKAGE_DIR = Path(__file__).resolve().parents[1]
# This variable names the real checkout, for a `halftone tune` trial that runs in a clone of it.
SCRATCH_OWNER = "HALFTONE_PROJECT"


def scratch_dir() -> Path:
    """State that must outlive a stage. DVC_ROOT is the real checkout, even in --temp and --queue runs."""
    return Path(os.environ.get(SCRATCH_OWNER) or os.environ.get("DVC_ROOT", ".")).resolve() / ".work"


def keep_compiled_code() -> None:
    """Keeps torch.compile's cache in the project. Call before importing timm, which fixes its location."""
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(scratch_dir() / "compiled"))


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a path to write; it takes the final name only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def copy_file(source: Path, target: Path) -> None:
    """Replaces `target`, and never writes through it: it may be a link into DVC's cache."""
    with atomic_path(target) as partial:
        shutil.copyfile(source, partial)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    Path(target).unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def copy_folder(source: Path, target: Path) -> None:
    for file in source.rglob("*"):
        if file.is_file():
            copy_file(file, target / file.relative_to(source))


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_cache_file(path: Path, content: bytes) -> None:
    """For what can be made again: errors are ignored and nothing is synced, so readers must check it."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    with suppress(OSError):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def json_sha256(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def text_checksum(content: bytes) -> str:
    """Ignores the kind of line ends, which Git may change."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]
