"""Parquet files with the images inside, as Hugging Face publishes them."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from halftone.config.data import DataSettings
from halftone.core.errors import HalftoneError
from halftone.ingest.readers.columns import (
    FILE_NAMES,
    LABEL_NAMES,
    SPLIT_NAMES,
    named_column,
    only_column,
    plain,
)
from halftone.ingest.samples import Sample, Source, split_named, split_of_path
from halftone.ingest.source_files import SourceFile
from halftone.ingest.spool import Spool

_BATCH_ROWS = 64


def read_parquet(files: list[SourceFile], spool: Spool, settings: DataSettings) -> Source:
    """Files without a column of images are passed over, so the result may have no samples."""
    source = Source("parquet", [], is_records=True)
    for file in files:
        try:
            with file.content.open() as stream:
                table = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
                source.samples += _read_file(file, table, spool, settings, source)
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):  # the disk's fault, not the file's
                raise
            raise HalftoneError(f"{file.name} is cut short, damaged, or no parquet file") from None
    return source


def _read_file(
    file: SourceFile, table: pq.ParquetFile, spool: Spool, settings: DataSettings, source: Source
) -> Iterator[Sample]:
    schema = table.schema_arrow
    pictures = [field.name for field in schema if _holds_images(field.type)]
    if not pictures:
        return
    image, label, group, split = _choose_columns(file.name, schema, pictures, settings)
    names = _class_names(schema, label)
    source.class_names.update((name, name) for name in names.values())
    file_split = split_of_path(file.parts)
    wanted = list(dict.fromkeys(filter(None, (image, label, group, split))))
    batches = table.iter_batches(_BATCH_ROWS, columns=wanted, use_threads=False)
    for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
        name = f"{file.name} #{number}"
        if row[label] in (None, "", -1):  # -1 marks a withheld label
            source.findings.lines["ignored_files"].append(f"{name} (no label)")
            continue
        content = row[image]["bytes"] if isinstance(row[image], dict) else row[image]
        yield Sample(
            name,
            names.get(row[label]) or str(row[label]),
            spool.append(content or b""),
            (split and split_named(str(row[split]))) or file_split,
            key=f"{file.base_name} #{number}",
            group=str(row[group]) if group and row[group] not in (None, "") else None,
        )


def _choose_columns(
    name: str, schema: pa.Schema, pictures: list[str], settings: DataSettings
) -> tuple[str, str, str | None, str | None]:
    scalars = [f.name for f in schema if f.name not in pictures and not pa.types.is_nested(f.type)]
    split = next((column for column in scalars if plain(column) in SPLIT_NAMES), None)
    group = settings.group_column and named_column("group_column", settings.group_column, scalars, name)
    if settings.file_column:
        image = named_column("file_column", settings.file_column, pictures, name)
    else:
        image = only_column("file_column", pictures, FILE_NAMES, name)
    if settings.label_column:
        label = named_column("label_column", settings.label_column, scalars, name)
    else:
        others = [column for column in scalars if column not in (split, group)]
        declared = [column for column in others if _class_names(schema, column)]
        label = only_column("label_column", declared or others, LABEL_NAMES, name)
    return image, label, group, split


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _class_names(schema: pa.Schema, column: str) -> dict[Any, str]:
    try:
        names = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]["names"]
        return dict(enumerate(map(str, names)))
    except (KeyError, TypeError, ValueError):
        return {}
