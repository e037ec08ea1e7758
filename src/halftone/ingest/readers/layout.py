"""Working out how a dataset is laid out, and handing it to the right reader."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from halftone.config.data import DataSettings
from halftone.core.errors import HalftoneError
from halftone.formats.images import is_hidden, is_image
from halftone.ingest.archives import ARCHIVE_SUFFIX, DAMAGE_ERRORS, read_archive
from halftone.ingest.manifest import Manifest, decode_path
from halftone.ingest.readers.cifar import is_cifar, read_cifar
from halftone.ingest.readers.idx import is_idx, read_idx
from halftone.ingest.readers.photos import read_photos
from halftone.ingest.readers.text import read_text
from halftone.ingest.samples import Source, some_of
from halftone.ingest.source_files import OnDisk, SourceFile, printable
from halftone.ingest.spool import Spool

_CLASS_NAMES_FILE = "classes.txt"
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".md", ".json")


def read_source(manifest: Manifest, settings: DataSettings, spool: Spool, cleanup: ExitStack) -> Source:
    """The dataset's samples, readable until `cleanup` closes."""
    root = Path(decode_path(manifest.root))
    paths = ((decode_path(path), digest) for path, digest in manifest.files.items())
    files = [SourceFile(printable(path), OnDisk(root, path, digest)) for path, digest in paths]
    hidden = [printable(decode_path(path)) for path in manifest.hidden]
    try:
        files = _with_archives_opened(files, spool, cleanup)
        visible = []
        for file in sorted(files, key=lambda file: file.parts):
            if any(map(is_hidden, file.parts)):
                hidden.append(file.name)
            else:
                visible.append(file)
        source = _read_records(visible, settings, spool) or _read_images(visible, settings)
    except FileNotFoundError as error:
        raise HalftoneError(f"{error.filename} is missing: run `dvc repro -f download`") from None
    except DAMAGE_ERRORS as error:
        raise HalftoneError(f"dataset: the archive is damaged ({error})") from None
    source.findings.lines["ignored_files"] += hidden
    source.class_names = (
        manifest.class_names or source.class_names or _listed_names(visible, source, settings)
    )
    return source


def _with_archives_opened(files: list[SourceFile], spool: Spool, cleanup: ExitStack) -> list[SourceFile]:
    """Archives are the data, unless they lie beside data that is already unpacked."""
    archives = [file for file in files if ARCHIVE_SUFFIX.search(file.name)]
    others = [file for file in files if not ARCHIVE_SUFFIX.search(file.name)]
    if any(_is_records(file) or is_image(file.name, file.content.open) for file in others):
        return files
    if len(files) == 1 and not files[0].base_name.endswith(_TEXT_SUFFIXES):
        return read_archive(files[0], spool, cleanup)  # Downloads often lose their extension.
    for archive in archives:
        # `train.zip` and `cats.zip` say what they hold only by their names.
        folder = ARCHIVE_SUFFIX.sub("/", archive.name) if len(archives) > 1 else ""
        others += (replace(file, name=folder + file.name) for file in read_archive(archive, spool, cleanup))
    return others


def _is_parquet(file: SourceFile) -> bool:
    return file.base_name.endswith(".parquet")


def _is_records(file: SourceFile) -> bool:
    return is_idx(file) or is_cifar(file) or _is_parquet(file)


def _read_records(files: list[SourceFile], settings: DataSettings, spool: Spool) -> Source | None:
    if tables := list(filter(_is_parquet, files)):
        from halftone.ingest.readers.parquet import read_parquet

        if (source := read_parquet(tables, spool, settings)).samples:
            return source
    # A stray file called `test` does not make a folder of photos CIFAR-100.
    has_cifar = any(is_cifar(file) and not file.base_name.startswith("test") for file in files)
    if not has_cifar and not any(map(is_idx, files)):
        return None
    if settings.group_column:
        raise HalftoneError("data.group_column is set, but CIFAR and IDX files have no such column")
    return read_cifar(files, spool, settings.label_column) if has_cifar else read_idx(files, spool)


def _read_images(files: list[SourceFile], settings: DataSettings) -> Source:
    images: list[SourceFile] = []
    others: list[SourceFile] = []
    for file in files:
        (images if is_image(file.name, file.content.open) else others).append(file)
    if not images:
        raise HalftoneError(
            "dataset: found no images, CIFAR batches, IDX files or parquet with images and labels"
            + (f" among {some_of([file.name for file in files])}" if files else "")
        )
    return read_photos(images, others, settings)


def _listed_names(files: list[SourceFile], source: Source, settings: DataSettings) -> dict[str, str]:
    """Names for the labels of IDX and parquet files, one a line from label 0."""
    for file in files:
        if source.is_records and file.base_name == _CLASS_NAMES_FILE:
            names = read_text(file, settings.labels_encoding).strip().splitlines()
            return {str(label): name.strip() for label, name in enumerate(names) if name.strip()}
    return {}
