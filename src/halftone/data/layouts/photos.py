"""Image files: reads the user's layout, or a proposed one if that accounts for the data."""

import re
from collections import Counter, defaultdict

import numpy as np

from halftone.config.data import DataSettings
from halftone.config.layout import Part
from halftone.core.errors import HalftoneError
from halftone.data.images.decode import BadImage, decode_image
from halftone.data.layouts.annotations import with_groups
from halftone.data.layouts.folders import CONTAINER_NAMES, glob_escape
from halftone.data.layouts.inventory import AmbiguousLayout, Inventory, is_excluded, is_material
from halftone.data.layouts.proposal import propose
from halftone.data.layouts.read import TableCells, read_layout
from halftone.data.layouts.unread import is_named_for_labels
from halftone.data.readers.names import is_held_back
from halftone.data.readers.samples import Source, some_of, without_extension
from halftone.data.sources.files import SourceFile
from halftone.data.tables.catalog import is_surely_table
from halftone.data.tables.cells import separator_of_combinations
from halftone.data.tables.columns import as_list, matching_column
from halftone.data.tables.file_index import has_image_suffix

_DETECTION_KEYS = ("labels_file", "file_column", "label_column")
_NAME_PATTERN = r"^(.*?)[-_. ]*\d+\.\w+$"
_ALL_UNLABELLED = Part(unlabelled=True, split="folders")

_MASK_FOLDER = re.compile(r"(?i).*(mask|trimap|annotation|segment|ground.?truth).*|labels?|segs?|gt")
_PAIRS_LOOKED_AT = 6


def read_photos(
    images: list[SourceFile], others: list[SourceFile], settings: DataSettings, layout: list[Part] | None
) -> Source:
    notes: list[str] = []
    if layout := layout or ([_ALL_UNLABELLED] if settings.labels_from == "none" else None):
        inventory = Inventory(images, others, settings, layout)
        parts = [
            part.changed(label_separator=part.label_separator or settings.label_separator)
            if part.table
            else part
            for part in layout
        ]
        parts = with_groups(parts, settings.group_column, inventory)
        if unused := [key for key in _DETECTION_KEYS if getattr(settings, key)]:
            notes.append(f"The layout is read as it stands, without data.{', data.'.join(unused)}.")
        source = read_layout(parts, inventory, settings.task)
        _check_untagged(source, inventory)
    else:
        masks = mask_patterns(images)
        inventory = Inventory([i for i in images if not is_excluded(i.name, masks)], others, settings)
        if masks:
            count = len(images) - len(inventory.images)
            notes.append(f"Left out {count:,} masks of the other images: {some_of(masks)}.")
        try:
            parts = with_groups(propose(inventory, settings, notes), settings.group_column, inventory)
            source = read_layout(parts, inventory, settings.task)
            _check_untagged(source, inventory)
            if _has_no_labels(source, parts, inventory):
                notes += _check_no_labels_are_missed(source, inventory, bool(masks))
                parts = with_groups([_ALL_UNLABELLED], settings.group_column, inventory)
                source = read_layout(parts, inventory, settings.task)
            _check_coverage(source, parts, inventory, settings)
        except AmbiguousLayout as error:
            candidates = error.candidates | _by_file_names(inventory)
            masked = f"the data holds pictures and their masks ({some_of(masks)}), which are no classes. "
            raise AmbiguousLayout(
                masked + error.cause if masks else error.cause,
                {
                    condition: [p.changed(exclude=[*p.exclude, *masks]) for p in offered]
                    for condition, offered in candidates.items()
                },
            ) from None
    _note_the_rest(source, parts, images, inventory)
    source.findings.notes[:0] = notes
    source.columns = TableCells(inventory, parts)
    given = (name for part in parts for name in as_list(part.label_column))
    source.label_columns = list(dict.fromkeys(matching_column(n, list(source.columns)) or n for n in given))
    return source


def _check_untagged(source: Source, inventory: Inventory) -> None:
    folders = (inventory.untagged_folders.get(sample.name) for sample in source.unlabelled)
    classes = {label for sample in source.samples for label in sample.labels}
    inventory.untagged.check({folder[-1] for folder in folders if folder}, classes)


def _check_coverage(source: Source, parts: list[Part], inventory: Inventory, settings: DataSettings) -> None:
    """Stops where the proposed layout misreads several labels as one, or leaves out many images."""
    labels = {label for sample in source.samples for label in sample.labels}
    in_cells = [part for part in parts if isinstance(part.label_column, str) and not part.label_separator]
    if in_cells and settings.task != "single_label" and (found := separator_of_combinations(labels)):
        separated = [part.changed(label_separator=found[0]) if part in in_cells else part for part in parts]
        raise AmbiguousLayout(
            f"some labels, such as {found[1]!r}, are combinations of others, so the data may be multi-label",
            {"If a cell holds several labels": separated, "If each cell is one label": parts},
        )
    used = {sample.name for sample in source.samples}
    waiting = {sample.name for sample in source.unlabelled}
    if _rows_may_be_missing(source, parts, inventory, settings):
        waiting -= set(source.findings.lines["files_without_rows"])
    known = used | waiting
    left = [i for i in inventory.images if i.name not in known and not any(map(is_held_back, i.parts[:-1]))]
    lost_split = next((i for i in left if inventory.root.split_along(i.parts[:-1])), None)
    splits_in_use = {inventory.root.split_along(name.split("/")[:-1]) for name in used}
    whole_split = lost_split and inventory.root.split_along(lost_split.parts[:-1]) not in splits_in_use
    if used and (whole_split or is_material(len(left), len(inventory.images) - len(waiting))):
        places = [
            folder or "the top folder"
            for folder, _ in Counter(i.name.rpartition("/")[0] for i in left).most_common()
        ]
        candidates = {"If they should be left out": parts}
        if {image.name for image in left} <= {sample.name for sample in source.unlabelled}:
            candidates = {"If they have no labels yet": parts}
        elif not any(part.table for part in parts):
            candidates["If they have no labels yet"] = [*parts, _ALL_UNLABELLED.changed(rest=True)]
        if all(isinstance(part.label_column, list) for part in parts) and settings.task == "auto":
            advice = ". If rows without a 1 are examples of no class, set data.task=multi_label"
        else:
            advice = ""
        if lists := [part for part in parts if part.table and not part.label_column]:
            pool = lists[0].changed(
                table=None, file_column=None, split_column=None, group_column=None, split="train"
            )
            held_out = [part for part in lists if part.split in ("val", "test")]
            candidates |= {"If the lists should be ignored": [pool.changed(split=None)]}
            if held_out == lists:
                candidates = {
                    "If all that no list names is for training": [*parts, pool.changed(rest=True)],
                    **candidates,
                }
        raise AmbiguousLayout(
            f"{len(left):,} of {len(inventory.images):,} images would be left out, such as {left[0].name}, "
            f"since no class folder or row labels them. They lie in {some_of(places, 3)}. Label them, or "
            f"name them in data.exclude{advice}",
            candidates,
        )
    if settings.label_separator and not any(part.label_column for part in parts):
        raise HalftoneError("data.label_separator is set, but the labels do not come from a table")


def _rows_may_be_missing(
    source: Source, parts: list[Part], inventory: Inventory, settings: DataSettings
) -> bool:
    """Whether the images without a row may have labels that were not read. If not, they are unlabelled."""
    lines, split_along = source.findings.lines, inventory.root.split_along
    folders = {name: name.split("/")[:-1] for name in lines["files_without_rows"]}
    folders = {name: path for name, path in folders.items() if not any(map(is_held_back, path))}
    if not folders:
        return False
    labelled = [sample.name.split("/")[:-1] for sample in source.samples]
    classes = {label.casefold() for sample in source.samples for label in sample.labels}
    in_class_folders = sum(not classes.isdisjoint(map(str.casefold, path)) for path in folders.values())
    if is_material(max(in_class_folders, len(lines["rows_without_files"])), len(folders)):
        return True
    if set(map(split_along, folders.values())) - set(map(split_along, labelled)) - {None}:  # a whole split
        return True
    tables = [inventory.catalog.only(part.table, "layout: table") for part in parts if part.table]
    joined = {join.table for part in parts for join in part.join}
    for other in inventory.catalog.tables:
        if other not in tables and other.name not in joined and len(other.columns) > 1:
            matches = map(inventory.index.match, other.values(other.file_columns[0]))
            if sum(match.files[0].name in folders for match in matches if match) > 0.9 * len(other.rows):
                return True
    # Folders may be the classes, and a table about a few of their images only somebody's notes.
    is_sure = settings.labels_from == "table" or settings.labels_file or settings.label_column
    is_sure = is_sure or any(table.is_export or is_named_for_labels(table.name) for table in tables)
    several_folders = len({*map(tuple, folders.values()), *map(tuple, labelled)}) > 1
    return not is_sure and several_folders and len(folders) > len(labelled)


def _has_no_labels(source: Source, parts: list[Part], inventory: Inventory) -> bool:
    """A lone folder only holds the images, unless it recurs in each split or has `unlabelled` beside it."""
    labels = {label for sample in source.samples for label in sample.labels}
    if len(labels) > 1 or any(part.label_column for part in parts):
        return False
    is_class = labels and (inventory.untagged_folders or len(parts) > 1)
    return not is_class or labels.pop().lower() in CONTAINER_NAMES


def _check_no_labels_are_missed(source: Source, inventory: Inventory, has_masks: bool) -> list[str]:
    """Before all images are taken as unlabelled. Returns notes on where else labels could be."""
    catalog, example = inventory.catalog, inventory.images[0].name
    if not catalog.tables and (
        tables := [f for f in catalog.files.values() if is_surely_table(f) and f.name not in catalog.sidecars]
    ):
        grids = [] if tables[0].name in catalog.failures else catalog.grids(tables[0])
        cells = (cell for grid in grids for row in grid.rows for cell in row.cells if has_image_suffix(cell))
        theirs = f" It names {cell}." if (cell := next(cells, None)) else ""
        raise AmbiguousLayout(
            f"there are no class folders, and no column of {some_of([file.name for file in tables])} names "
            f"any of the images, such as {example}.{theirs}".rstrip("."),
            {"If the images have no labels yet": [_ALL_UNLABELLED]},
        )
    notes = [f"The only folder, {sample.label}, is not taken for a class." for sample in source.samples[:1]]
    if _by_file_names(inventory):
        # Split folders and masks are marks of a published set, which has labels.
        if has_masks or any(inventory.root.split_along(image.parts[:-1]) for image in inventory.images):
            raise AmbiguousLayout(
                "found no labelled images. A classifier needs two classes or more: a folder for each, or a "
                "table with a file column and a label column",
                {"If the images have no labels yet": [_ALL_UNLABELLED]},
            )
        notes.append(
            f"If the file names give the classes, set data.layout to [{{label_pattern: '{_NAME_PATTERN}'}}]."
        )
    return notes


def _by_file_names(inventory: Inventory) -> dict[str, list[Part]]:
    """A layout for names such as `cat.12.jpg`. It is only offered, since cameras number their files too."""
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
    findings, used = source.findings, {sample.name for sample in (*source.samples, *source.unlabelled)}
    known = {image.name for image in inventory.images}
    left = [image.name for image in inventory.images if image.name not in used]
    findings.lines["ignored_files"] += (image.name for image in images if image.name not in known)
    if any(part.table for part in parts):
        findings.lines["files_without_rows"] += left
    elif left:
        findings.lines["ignored_files"] += left
        findings.notes.append(f"Left out {len(left):,} image(s) in no class folder: {some_of(left, 3)}.")
    tables = [part.table for part in parts if part.table] + [
        join.table for part in parts for join in part.join
    ]
    read = {*map(inventory.catalog.file_of, tables), *(part.class_names for part in parts)}
    findings.lines["ignored_files"] += (name for name in inventory.catalog.files if name not in read)


def mask_patterns(images: list[SourceFile]) -> list[str]:
    """Finds segmentation masks: files named after another image that, unlike it, are a few flat tones."""
    by_path = {without_extension(image.name): image for image in images}
    in_mask_folder = {image.name: _mask_folder(image) for image in images}
    by_stem = {
        without_extension(image.parts[-1]): image for image in images if not in_mask_folder[image.name]
    }
    pairs, sizes = defaultdict(list), defaultdict[str, int](int)
    for path, image in by_path.items():
        suffix = re.search(r"[-_ .][^\W\d_]+(?=[-_ ]?\d*$)", path.rpartition("/")[2])
        stem = path.rpartition("/")[2]
        plain = stem[: suffix.start()] if suffix else stem
        if suffix and (partner := by_path.get(path.removesuffix(stem) + plain)):
            pairs[f"*{glob_escape(suffix[0])}*.*"].append((image, partner))
        elif folder := in_mask_folder[image.name]:
            sizes[glob_escape(folder)] += 1
            if partner := by_stem.get(stem) or by_stem.get(plain):
                pairs[glob_escape(folder)].append((image, partner))
    return [
        pattern
        for pattern, found in pairs.items()
        if len(found) > max(1, sizes[pattern] / 2)
        and all(
            _is_flat(mask) and not _is_flat(photo)
            for mask, photo in found[:: -(-len(found) // _PAIRS_LOOKED_AT)]
        )
    ]


def _mask_folder(image: SourceFile) -> str | None:
    parts = image.parts[:-1]
    return next(
        ("/".join(parts[:end]) for end in range(len(parts), 0, -1) if _MASK_FOLDER.fullmatch(parts[end - 1])),
        None,
    )


def _is_flat(image: SourceFile) -> bool:
    """Nearly all neighbouring pixels are equal."""
    try:
        pixels = decode_image(image.read()).pixels
    except (BadImage, OSError):
        return False
    return pixels.shape[1] > 1 and float(np.mean((pixels[:, 1:] == pixels[:, :-1]).all(2))) > 0.9
