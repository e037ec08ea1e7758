"""Image files: reads the user's layout, or a proposed one if that accounts for the data."""

import re
from collections import Counter

from halftone.config.data import DataSettings
from halftone.config.layout import Part
from halftone.core.errors import HalftoneError
from halftone.ingest.readers.described import read_layout
from halftone.ingest.readers.file_index import has_image_suffix
from halftone.ingest.readers.inventory import Inventory, is_excluded
from halftone.ingest.readers.labels import separator_of_combinations
from halftone.ingest.readers.masks import mask_patterns
from halftone.ingest.readers.proposal import TABLE_NAME, propose
from halftone.ingest.readers.readings import Unclear, is_material
from halftone.ingest.readers.split_names import is_held_back
from halftone.ingest.samples import Source, some_of
from halftone.ingest.source_files import SourceFile

_DETECTION_KEYS = ("labels_file", "file_column", "label_column")
_NAME_PATTERN = r"^(.*?)[-_. ]*\d+\.\w+$"


def read_photos(
    images: list[SourceFile], others: list[SourceFile], settings: DataSettings, layout: list[Part] | None
) -> Source:
    notes: list[str] = []
    if layout:
        inventory = Inventory(images, others, settings.labels_encoding)
        common = {key: getattr(settings, key) for key in ("group_column", "label_separator")}
        parts = [
            p.changed(**{key: getattr(p, key) or value for key, value in common.items()}) if p.table else p
            for p in layout
        ]
        if settings.group_column and not any(part.table for part in parts):
            raise HalftoneError("data.group_column is set, but no part of the layout has a table")
        if unused := [key for key in _DETECTION_KEYS if getattr(settings, key)]:
            notes.append(f"The layout is read as it stands, without data.{', data.'.join(unused)}.")
        source = read_layout(parts, inventory, settings.task)
    else:
        masks = mask_patterns(images)
        inventory = Inventory(
            [i for i in images if not is_excluded(i.name, masks)], others, settings.labels_encoding
        )
        if masks:
            count = len(images) - len(inventory.images)
            notes.append(f"Left out {count:,} masks of the other images: {some_of(masks)}.")
        try:
            parts = propose(inventory, settings, notes)
            source = read_layout(parts, inventory, settings.task)
            _check_accounts(source, parts, inventory, settings)
        except Unclear as unclear:
            readings = unclear.readings | _by_file_names(inventory)
            masked = f"the data holds pictures and their masks ({some_of(masks)}), which are no classes. "
            raise Unclear(
                masked * bool(masks) + unclear.cause,
                {
                    why: [p.changed(exclude=[*p.exclude, *masks]) for p in own]
                    for why, own in readings.items()
                },
            ) from None
    _note_the_rest(source, parts, images, inventory)
    source.findings.notes[:0] = notes
    return source


def _check_accounts(source: Source, parts: list[Part], inventory: Inventory, settings: DataSettings) -> None:
    labels = {label for sample in source.samples for label in sample.labels}
    if len(labels) < 2 and not any(part.label_column for part in parts):
        _explain_missing_labels(inventory, labels)
    in_cells = [part for part in parts if isinstance(part.label_column, str) and not part.label_separator]
    if in_cells and settings.task != "single_label" and (found := separator_of_combinations(labels)):
        separated = [part.changed(label_separator=found[0]) if part in in_cells else part for part in parts]
        raise Unclear(
            f"some labels, such as {found[1]!r}, are combinations of others, so the data may be multi-label",
            {"If a cell holds several labels": separated, "If each cell is one label": parts},
        )
    used = {sample.name for sample in source.samples}
    left = [i for i in inventory.images if i.name not in used and not any(map(is_held_back, i.parts[:-1]))]
    lost_split = next((i for i in left if inventory.root.split_along(i.parts[:-1])), None)
    splits_in_use = {inventory.root.split_along(name.split("/")[:-1]) for name in used}
    whole_split = lost_split and inventory.root.split_along(lost_split.parts[:-1]) not in splits_in_use
    if used and (whole_split or is_material(len(left), len(inventory.images))):
        places = [
            folder or "the top folder"
            for folder, _ in Counter(i.name.rpartition("/")[0] for i in left).most_common()
        ]
        readings = {"If they should be left out": parts}
        if lists := [part for part in parts if part.table and not part.label_column]:
            pool = lists[0].changed(
                table=None, file_column=None, split_column=None, group_column=None, split="train"
            )
            held_out = [part for part in lists if part.split in ("val", "test")]
            readings |= {"If the lists should be passed over": [pool.changed(split=None)]}
            if held_out == lists:
                readings = {
                    "If all that no list names is for training": [*parts, pool.changed(rest=True)],
                    **readings,
                }
        raise Unclear(
            f"{len(left):,} of {len(inventory.images):,} images would be left out, such as {left[0].name}, "
            f"since no class folder or row labels them. They lie in {some_of(places, 3)}. Label them, or "
            f"name them in data.exclude",
            readings,
        )
    if settings.label_separator and not any(part.label_column for part in parts):
        raise HalftoneError("data.label_separator is set, but the labels do not come from a table")


def _explain_missing_labels(inventory: Inventory, labels: set[str]) -> None:
    others, example = inventory.others.values(), inventory.images[0].name
    if tables := [file for file in others if TABLE_NAME.fullmatch(file.base_name)]:
        cells = (
            cell
            for cell in re.split(r'[,;\t"\s]+', inventory.text(tables[0])[:10_000])
            if has_image_suffix(cell)
        )
        theirs = f" It names {cell}." if (cell := next(cells, None)) else ""
        raise Unclear(
            f"there are no class folders, and no column of {some_of([file.name for file in tables])} names "
            f"any of the images, such as {example}.{theirs}".rstrip("."),
            {},
        )
    found = f"only the class {labels.pop()!r}" if labels else "no labelled images"
    books = [
        file.name for file in others if file.base_name.endswith((".xlsx", ".xls", ".ods", ".json", ".xml"))
    ]
    advice = f". If {books[0]} holds the labels, save them as CSV" if books else ""
    raise Unclear(
        f"found {found}. A classifier needs two classes or more: a folder for each, or a CSV with a file "
        f"column and a label column{advice}",
        {},
    )


def _by_file_names(inventory: Inventory) -> dict[str, list[Part]]:
    """Offered, and never assumed: cameras number their files too."""
    names = Counter(
        found[1] for i in inventory.images if (found := re.search(_NAME_PATTERN, i.parts[-1])) and found[1]
    )
    folders = {part for image in inventory.images for part in image.parts[:-1]}
    if (
        len(names) < 2
        or len(names) > names.total() / 3
        or 2 * names.total() < len(inventory.images)
        or folders & names.keys()
    ):
        return {}
    return {
        f"If the file names give the classes, {some_of(sorted(names), 4)}": [
            Part(label_pattern=_NAME_PATTERN, split="folders")
        ]
    }


def _note_the_rest(source: Source, parts: list[Part], images: list[SourceFile], inventory: Inventory) -> None:
    findings, used = source.findings, {sample.name for sample in source.samples}
    known = {image.name for image in inventory.images}
    left = [image.name for image in inventory.images if image.name not in used]
    findings.lines["ignored_files"] += (image.name for image in images if image.name not in known)
    if any(part.table for part in parts):
        findings.lines["files_without_rows"] += left
    elif left:
        findings.lines["ignored_files"] += left
        findings.notes.append(f"Left out {len(left):,} image(s) in no class folder: {some_of(left, 3)}.")
    read = {name for part in parts for name in (part.table, part.class_names)}
    findings.lines["ignored_files"] += (name for name in inventory.others if name not in read)
    for name in sorted(read & inventory.assumed_encodings.keys(), key=str):
        findings.notes.append(
            f"{name} is not Unicode, and was read as Windows-1252. If its labels look garbled, set "
            f"data.labels_encoding, for example to cp1251 or shift_jis."
        )
