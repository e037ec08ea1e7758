"""From the manifest to samples: opens archives, and hands the files to the right reader."""

import re
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from halftone.config.data import DataSettings
from halftone.core.errors import HalftoneError
from halftone.data.images.files import is_hidden, is_image
from halftone.data.layouts.inventory import is_excluded
from halftone.data.layouts.photos import read_photos
from halftone.data.packed import NO_LABELS, TAG_SEPARATOR, Split
from halftone.data.readers.cifar import is_cifar, read_cifar
from halftone.data.readers.idx import is_idx, read_idx
from halftone.data.readers.samples import UNLABELLED, Sample, Source, some_of, tidy_label, without_extension
from halftone.data.sources.archives import ARCHIVE_SUFFIX, DAMAGE_ERRORS, ArchiveContext, read_archive
from halftone.data.sources.files import OnDisk, SourceFile, Spool, printable
from halftone.data.sources.manifest import Manifest, decode_path
from halftone.data.tables.formats import read_text

_CLASS_NAMES_FILE = "classes.txt"
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".md", ".json")

# `halftone add` puts photos in `halftone-added/LABEL/[GROUP/]` where the data has no class folder for them.
# So the user's table is never edited, whatever its format.
ADDED_DIR = "halftone-added"


def read_source(manifest: Manifest, settings: DataSettings, cleanup: ExitStack) -> Source:
    """The dataset's samples, readable until `cleanup` closes."""
    spool = cleanup.enter_context(closing(Spool()))
    root = Path(decode_path(manifest.root))
    paths = ((decode_path(path), digest) for path, digest in manifest.files.items())
    files = [SourceFile(printable(path), OnDisk(root, path, digest)) for path, digest in paths]
    added, files = [f for f in files if is_added(f.name)], [f for f in files if not is_added(f.name)]
    hidden = [printable(decode_path(path)) for path in manifest.hidden]
    left_out, patterns = list[str](), [*settings.exclude, *manifest.exclude]

    def excluded(file: SourceFile) -> bool:
        if matches := is_excluded(file.name, patterns):
            left_out.append(file.name)
        return matches

    try:
        context = ArchiveContext(spool, cleanup, settings.labels_encoding)
        files = _with_archives_opened([f for f in files if len(files) == 1 or not excluded(f)], context)
        visible = []
        for file in sorted(files, key=lambda file: file.parts):
            if any(map(is_hidden, file.parts)):
                hidden.append(file.name)
            elif not excluded(file):
                visible.append(file)
        layout = settings.layout or manifest.layout
        records = None if layout else _read_records(visible, settings, spool)
        source = records or read_photos(visible, settings, layout)
        source.multi_label = settings.task == "multi_label" or any(s.tags is not None for s in source.samples)
        source.add(added_samples([file for file in added if not excluded(file)], source))
    except FileNotFoundError as error:
        raise HalftoneError(f"{error.filename} is missing: run `dvc repro -f download`") from None
    except DAMAGE_ERRORS as error:
        raise HalftoneError(f"dataset: the archive is damaged ({error})") from None
    source.findings.lines["ignored_files"] += hidden + left_out
    source.findings.notes += context.notes
    if patterns:
        source.findings.notes.append(
            f"{len(left_out):,} file(s) match {some_of(patterns)}, and were left out."
        )
    names = manifest.class_names or source.class_names or _listed_names(visible, source, settings)
    source.class_names = names
    if source.multi_label:
        source.samples = [sample.with_labels(sample.labels, multi_label=True) for sample in source.samples]
    for sample in source.samples:
        sample.label = names.get(sample.label, sample.label)
        sample.tags = sample.tags and tuple(names.get(tag, tag) for tag in sample.tags)
    return source


def _with_archives_opened(files: list[SourceFile], context: ArchiveContext) -> list[SourceFile]:
    """Archives are the data, unless they lie beside data that is already unpacked."""
    archives = [file for file in files if ARCHIVE_SUFFIX.search(file.name)]
    others = [file for file in files if not ARCHIVE_SUFFIX.search(file.name)]
    unpacked = (file for file in others if not (archives and file.parts[0] == UNLABELLED))
    if any(is_idx(f) or is_cifar(f) or _is_parquet(f) or is_image(f.name, f.content.open) for f in unpacked):
        return files
    if len(files) == 1 and not files[0].base_name.endswith(_TEXT_SUFFIXES):
        return read_archive(files[0], context)  # Downloads often lose their extension.
    for archive in archives:
        # `train.zip` and `cats.zip` say what they hold only by their names.
        folder = ARCHIVE_SUFFIX.sub("/", archive.name) if len(archives) > 1 else ""
        others += (replace(file, name=folder + file.name) for file in read_archive(archive, context))
    return others


def _is_parquet(file: SourceFile) -> bool:
    return file.base_name.endswith(".parquet")


def _read_records(files: list[SourceFile], settings: DataSettings, spool: Spool) -> Source | None:
    if tables := list(filter(_is_parquet, files)):
        from halftone.data.readers.parquet import read_parquet

        if (source := read_parquet(tables, spool, settings)).samples or source.unlabelled:
            return source
    # A stray file called `test` does not make a folder of photos CIFAR-100.
    has_cifar = any(is_cifar(file) and not file.base_name.startswith("test") for file in files)
    if not has_cifar and not any(map(is_idx, files)):
        return None
    if settings.group_column:
        raise HalftoneError("data.group_column is set, but CIFAR and IDX files have no such column")
    if isinstance(settings.label_column, list):
        raise HalftoneError("data.label_column lists several columns, but CIFAR and IDX files have one label")
    return read_cifar(files, spool, settings.label_column) if has_cifar else read_idx(files, spool)


def _listed_names(files: list[SourceFile], source: Source, settings: DataSettings) -> dict[str, str]:
    """Names for the labels of IDX and parquet files, one a line from label 0."""
    for file in files:
        if source.is_records and file.base_name == _CLASS_NAMES_FILE:
            names = read_text(file, settings.labels_encoding).strip().splitlines()
            return {str(label): name.strip() for label, name in enumerate(names) if name.strip()}
    return {}


def is_added(name: str) -> bool:
    return name.startswith(f"{ADDED_DIR}/")


def folder_name(text: str) -> str:
    """Percent-encodes what a file system would refuse, or what would make the folder hidden."""
    unsafe = re.compile(r'[%/\\:*?"<>|\x00-\x1f]|[. ]$' + ("|^." if is_hidden(text) else ""))
    return unsafe.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), text)


def added_samples(files: list[SourceFile], source: Source) -> list[Sample]:
    """Published test splits stay as published: where the data has splits, these photos join train."""
    given = {sample.split for sample in source.samples or source.unlabelled}
    split: Split | None = "train" if "train" in given else "val" if "val" in given else None
    samples = []
    for file in files:
        if any(map(is_hidden, file.parts)) or not is_image(file.name, file.content.open):
            continue
        folders = [tidy_label(unquote(part)) for part in file.parts[1:-1]]
        if not folders:
            raise HalftoneError(f"{file.name} has no label. Move it into a folder named for its class")
        sample = Sample(file.name, folders[0], file.content, split=split, key=without_extension(file.name))
        sample.group = folders[1] if len(folders) > 1 else None
        if folders[0] == UNLABELLED:
            sample.label = ""
        elif source.multi_label:
            names = () if folders[0] == NO_LABELS else folders[0].split(TAG_SEPARATOR)
            sample.label, sample.tags = "", tuple(name.strip() for name in names)
        samples.append(sample)
    return samples
