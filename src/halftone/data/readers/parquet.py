"""Parquet files with the images inside, as Hugging Face publishes them."""

import json
from collections import defaultdict
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from halftone.config.data import DataSettings
from halftone.core.errors import HalftoneError
from halftone.data.packed import Split
from halftone.data.readers.names import Untagged, split_named
from halftone.data.readers.samples import UNLABELLED, Sample, Source, some_of
from halftone.data.sources.files import SourceFile, Spool
from halftone.data.tables.cells import Flags, labels_in
from halftone.data.tables.columns import LABEL_NAMES, SPLIT_NAMES, as_list, named_column, only_column, plain

_BATCH_ROWS = 64


def read_parquet(files: list[SourceFile], spool: Spool, settings: DataSettings) -> Source:
    """Files without a column of images are ignored, so the result may have no samples."""
    source, columns = Source("parquet", [], is_records=True), defaultdict[str, dict[str, str]](dict)
    for file in files:
        try:
            with file.content.open() as stream:
                table = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
                for column, cells in _add_rows(source, file, table, spool, settings).items():
                    columns[column] |= cells
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):  # the disk's fault, not the file's
                raise
            raise HalftoneError(f"{file.name} is cut short, damaged, or no parquet file") from None
    _check_one_set(files, source)
    source.columns = {name: cells.copy for name, cells in columns.items()}
    several = any(len(sample.labels) > 1 for sample in source.samples)
    if several and settings.task == "single_label":
        raise HalftoneError(
            "data.task is single_label, but some rows of the parquet files have several labels"
        )
    if not several and settings.task != "multi_label":
        source.samples = [s.with_labels(s.labels, multi_label=False) for s in source.samples if s.labels]
    return source


def _split_of(file: SourceFile) -> Split | None:
    return next(filter(None, map(split_named, reversed(file.parts))), None)


def _check_one_set(files: list[SourceFile], source: Source) -> None:
    """Hugging Face keeps each configuration in a folder, and each has its own splits."""
    names = {sample.name.rpartition(" #")[0] for sample in source.samples}
    used = [file for file in files if file.name in names]
    homes = {("/".join(part for part in f.folders if not split_named(part)), _split_of(f)) for f in used}
    folders, splits = {folder for folder, _ in homes}, [split for _, split in homes if split]
    if len(set(splits)) < len(splits):
        raise HalftoneError(
            f"dataset: holds several sets of parquet files ({some_of(sorted(folders))}). Give one folder as "
            f"`dataset`, or name the others in data.exclude"
        )
    unplaced = {sample.name.rpartition(" #")[0] for sample in source.samples if sample.split is None}
    if unplaced and any(sample.split for sample in source.samples):
        raise HalftoneError(
            f"dataset: {some_of(sorted(unplaced))} belongs to none of train, val and test, unlike the other "
            f"rows. Put `train` in its name, or name it in data.exclude"
        )


def _add_rows(
    source: Source, file: SourceFile, table: pq.ParquetFile, spool: Spool, settings: DataSettings
) -> dict[str, dict[str, str]]:
    """Adds the file's images to `source`. Returns the cells of its plain columns, by column and image."""
    schema = table.schema_arrow
    if not (pictures := [field.name for field in schema if _holds_images(field.type)]):
        return {}
    scalars = [f.name for f in schema if f.name not in pictures and not pa.types.is_nested(f.type)]
    image, label, group, split = _choose_columns(file.name, schema, pictures, scalars, settings)
    classes = _class_names(schema, label[0]) if len(label) == 1 else {}
    source.class_names.update((name, name) for name in classes.values())
    source.label_columns = label
    values = table.read(list(dict.fromkeys([*label, *scalars])), use_threads=False).to_pydict()
    names = [f"{file.name} #{number}" for number in range(table.metadata.num_rows)]
    rows = list(zip(*(values[column] for column in label), strict=True))
    flags = Flags(label, [list(map(_text, row)) for row in rows], settings.uncertain) if label[1:] else None
    untagged, file_split = Untagged(settings.unlabelled), _split_of(file)
    batches = table.iter_batches(_BATCH_ROWS, columns=[image], use_threads=False)
    for number, picture in enumerate(cell for batch in batches for cell in batch.column(0).to_pylist()):
        if flags and any(value is not None for value in rows[number]):
            tags = flags.labels(list(map(_text, rows[number])), names[number])
        else:
            tags = _tags(rows[number][0], classes, settings.label_separator)
        content = spool.append((picture["bytes"] if isinstance(picture, dict) else picture) or b"")
        sample = Sample(names[number], "", content, key=f"{file.base_name} #{number}")
        sample.split = split_named(str(values[split][number]) if split else "") or file_split
        sample.group = (_text(values[group][number]) or None) if group else None
        sample.tags = None if tags and all(tag in untagged for tag in tags) else tags
        source.add([sample])
    return {
        column: dict(zip(names, _cells(schema, column, values[column]), strict=True)) for column in scalars
    }


def _cells(schema: pa.Schema, column: str, values: list[Any]) -> list[str]:
    names = _class_names(schema, column)
    return [names.get(value) or _text(value) for value in values]


def _text(value: object) -> str:
    return "" if value is None else str(value)


def _tags(cell: Any, names: dict[Any, str], separator: str | None) -> tuple[str, ...]:
    if cell in (None, "", -1):  # missing, or withheld
        return (UNLABELLED,)
    if separator and isinstance(cell, str):
        return labels_in(cell, separator)
    return tuple(names.get(value) or str(value) for value in (cell if isinstance(cell, list) else [cell]))


def _choose_columns(
    name: str, schema: pa.Schema, pictures: list[str], scalars: list[str], settings: DataSettings
) -> tuple[str, list[str], str | None, str | None]:
    """Those of the image, the labels, the group and the split."""
    split = next((column for column in scalars if plain(column) in SPLIT_NAMES), None)
    group = settings.group_column and named_column("data.group_column", settings.group_column, scalars, name)
    if settings.file_column:
        image = named_column("data.file_column", settings.file_column, pictures, name)
    else:
        image = only_column("file_column", pictures, name)
    lists = [f.name for f in schema if pa.types.is_list(f.type) and not pa.types.is_nested(f.type.value_type)]
    if given := as_list(settings.label_column):
        label = [named_column("data.label_column", column, scalars + lists, name) for column in given]
    else:
        others = [column for column in scalars if column not in (split, group)]
        others += [column for column in lists if plain(column) in LABEL_NAMES]
        declared = [column for column in others if _class_names(schema, column)]
        label = [only_column("label_column", declared or others, name)]
    return image, label, group, split


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _class_names(schema: pa.Schema, column: str) -> dict[Any, str]:
    try:
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]
        names = feature.get("feature", feature)["names"]
        return dict(enumerate(map(str, names)))
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}
