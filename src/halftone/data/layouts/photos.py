"""Image files: reads the user's layout, or a proposed one if that accounts for the data."""

import math
import re
from collections import Counter, defaultdict
from glob import escape

import numpy as np

from halftone.config.data import DataSettings
from halftone.config.layout import Part
from halftone.core.errors import HalftoneError
from halftone.data.images.decode import BadImage, decode_image
from halftone.data.images.files import is_image
from halftone.data.layouts.folders import CONTAINER_NAMES
from halftone.data.layouts.inventory import AmbiguousLayout, Inventory, is_excluded, is_material
from halftone.data.layouts.proposal import DETECTION_KEYS, Proposal, with_groups
from halftone.data.layouts.read import read_layout, table_columns
from halftone.data.layouts.unread import first_image_name
from halftone.data.readers.names import is_held_back, is_named_for_labels
from halftone.data.readers.samples import Source, some_of, without_extension
from halftone.data.sources.files import SourceFile
from halftone.data.tables.catalog import is_surely_table
from halftone.data.tables.cells import separator_of_combinations
from halftone.data.tables.columns import as_list, matching_column

_NAME_PATTERN = r"^(.*?)[-_. ]*\d+\.\w+$"
_ALL_UNLABELLED = Part(unlabelled=True, split="folders")

_MASK_FOLDER = re.compile(r"(?i).*(mask|trimap|annotation|segment|ground.?truth).*|labels?|segs?|gt")
_PAIRS_LOOKED_AT = 6


def read_photos(files: list[SourceFile], settings: DataSettings, layout: list[Part] | None) -> Source:
    images, others = list[SourceFile](), list[SourceFile]()
    for file in files:
        (images if is_image(file.name, file.content.open) else others).append(file)
    if not images:
        raise HalftoneError(
            "dataset: found no images, CIFAR batches, IDX files or parquet with images and labels"
            + (f" among {some_of(file.name for file in files)}" if files else "")
        )
    layout = layout or ([_ALL_UNLABELLED] if settings.labels_from == "none" else [])
    masks, notes = [] if layout else _mask_patterns(images), list[str]()
    left_out = {image.name: None for image in images if is_excluded(image.name, masks)}
    inventory = Inventory([image for image in images if image.name not in left_out], others, settings, layout)
    if masks:
        notes.append(f"Left out {len(left_out):,} masks of the other images: {some_of(masks)}.")
    if layout:
        if unused := [key for key in DETECTION_KEYS if getattr(settings, key)]:
            notes.append(f"The layout is read as it stands, without data.{', data.'.join(unused)}.")
        layout = [p.changed(label_separator=p.label_separator or settings.label_separator) for p in layout]
        source, parts = _read(layout, inventory)
    else:
        try:
            source, parts = _read(Proposal(inventory, notes).parts(), inventory)
            if _has_no_labels(source, parts, inventory):
                notes += _check_no_labels_are_missed(source, inventory, bool(masks))
                source, parts = _read([_ALL_UNLABELLED], inventory)
            _check_coverage(source, parts, inventory)
        except AmbiguousLayout as error:
            for condition, offered in (error.candidates | _by_file_names(inventory)).items():
                error.candidates[condition] = [part.changed(exclude=part.exclude + masks) for part in offered]
            if masks:
                masked = f"the data holds pictures and their masks ({some_of(masks)}), which are no classes"
                error.cause = f"{masked}. {error.cause}"
            raise
    source.findings.lines["ignored_files"] += left_out
    _note_the_rest(source, parts, inventory)
    source.findings.notes[:0] = notes
    source.columns = table_columns(parts, inventory)
    given = (name for part in parts for name in as_list(part.label_column))
    source.label_columns = list(dict.fromkeys(matching_column(n, list(source.columns)) or n for n in given))
    return source


def _read(parts: list[Part], inventory: Inventory) -> tuple[Source, list[Part]]:
    source = read_layout(parts := with_groups(parts, inventory), inventory, inventory.settings.task)
    folders = filter(None, (inventory.untagged_folders.get(sample.name) for sample in source.unlabelled))
    inventory.untagged.check({folder[-1] for folder in folders}, source.classes)
    return source, parts


def _check_coverage(source: Source, parts: list[Part], inventory: Inventory) -> None:
    """Stops where the proposed layout misreads several labels as one, or leaves out many images."""
    settings = inventory.settings
    in_cells = [part for part in parts if isinstance(part.label_column, str) and not part.label_separator]
    if in_cells and settings.task != "single_label" and (found := separator_of_combinations(source.classes)):
        separated = [part.changed(label_separator=found[0]) if part in in_cells else part for part in parts]
        raise AmbiguousLayout(
            f"some labels, such as {found[1]!r}, are combinations of others, so the data may be multi-label",
            {"If a cell holds several labels": separated, "If each cell is one label": parts},
        )
    used, unlabelled = ({sample.name for sample in group} for group in (source.samples, source.unlabelled))
    in_doubt = _rows_may_be_missing(source, parts, inventory)
    waiting = unlabelled.difference(source.findings.lines["files_without_rows"] if in_doubt else ())
    images = [image.name for image in inventory.images if image.name not in waiting]
    left = [name for name in images if name not in used and _needs_label(name)]
    lost_split = next(filter(None, map(inventory.split_of, left)), None)
    loses_a_split = lost_split not in (None, *map(inventory.split_of, used))
    if used and (is_material(len(left), len(images)) or loses_a_split):
        places = Counter(name.rpartition("/")[0] or "the top folder" for name in left).most_common()
        advice = ""
        if all(isinstance(part.label_column, list) for part in parts) and settings.task == "auto":
            advice = ". If rows without a 1 are examples of no class, set data.task=multi_label"
        raise AmbiguousLayout(
            f"{len(left):,} of {len(inventory.images):,} images would be left out, such as {left[0]}, "
            f"since no class folder or row labels them. They lie in {some_of(dict(places), 3)}. Label them, "
            f"or name them in data.exclude{advice}",
            {"If they have no labels yet": parts} if unlabelled.issuperset(left) else _for_the_rest(parts),
        )
    if settings.label_separator and not any(part.label_column for part in parts):
        raise HalftoneError("data.label_separator is set, but the labels do not come from a table")


def _needs_label(name: str) -> bool:
    return not any(map(is_held_back, name.split("/")[:-1]))


def _for_the_rest(parts: list[Part]) -> dict[str, list[Part]]:
    """Layouts for data in which `parts` leave images out."""
    candidates = {"If they should be left out": parts}
    if not any(part.table for part in parts):
        candidates["If they have no labels yet"] = [*parts, _ALL_UNLABELLED.changed(rest=True)]
    if lists := [part for part in parts if part.table and not part.label_column]:
        table_keys = ("table", "file_column", "split_column", "group_column", "split")
        folders = lists[0].changed(**dict.fromkeys(table_keys))
        candidates["If the lists should be ignored"] = [folders]
        if all(part.split in ("val", "test") for part in lists):
            rest = folders.changed(split="train", rest=True)
            return {"If all that no list names is for training": [*parts, rest], **candidates}
    return candidates


def _rows_may_be_missing(source: Source, parts: list[Part], inventory: Inventory) -> bool:
    """Whether the images without a row may have labels that were not read. If not, they are unlabelled."""
    lines, settings = source.findings.lines, inventory.settings
    if not (rest := set(filter(_needs_label, lines["files_without_rows"]))):
        return False
    labelled, classes = [sample.name for sample in source.samples], set(map(str.casefold, source.classes))
    in_class_folders = sum(not classes.isdisjoint(name.casefold().split("/")[:-1]) for name in rest)
    if is_material(max(in_class_folders, len(lines["rows_without_files"])), len(rest)):
        return True
    if set(map(inventory.split_of, rest)) - {None, *map(inventory.split_of, labelled)}:  # a whole split
        return True
    tables = [inventory.table_of(part) for part in parts if part.table]
    joined = {join.table for part in parts for join in part.join}
    for other in inventory.catalog.tables:
        if other not in tables and other.name not in joined and len(other.columns) > 1:
            matches = map(inventory.index.match, other.values(other.file_columns[0]))
            if sum(match.files[0].name in rest for match in matches if match) > 0.9 * len(other.rows):
                return True
    # Folders may be the classes, and a table about a few of their images only somebody's notes.
    is_sure = settings.labels_from == "table" or bool(settings.labels_file or settings.label_column)
    is_sure |= any(table.is_export or is_named_for_labels(table.name) for table in tables)
    several_folders = len({name.rpartition("/")[0] for name in (*rest, *labelled)}) > 1
    return not is_sure and several_folders and len(rest) > len(labelled)


def _has_no_labels(source: Source, parts: list[Part], inventory: Inventory) -> bool:
    """A lone folder only holds the images, unless it recurs in each split or has `unlabelled` beside it."""
    if len(labels := source.classes) > 1 or any(part.label_column for part in parts):
        return False
    is_class = labels and (inventory.untagged_folders or len(parts) > 1)
    return not is_class or labels.pop().lower() in CONTAINER_NAMES


def _check_no_labels_are_missed(source: Source, inventory: Inventory, has_masks: bool) -> list[str]:
    """Before all images are taken as unlabelled. Returns notes on where else labels could be."""
    catalog, unlabelled = inventory.catalog, {"If the images have no labels yet": [_ALL_UNLABELLED]}
    tables = [f for f in catalog.files.values() if is_surely_table(f) and f.name not in catalog.sidecars]
    if tables and not catalog.tables:
        named = tables[0].name not in catalog.failures and first_image_name(catalog.grids(tables[0]))
        raise AmbiguousLayout(
            f"there are no class folders, and no column of {some_of(file.name for file in tables)} names any "
            f"of the images, such as {inventory.images[0].name}" + (f". It names {named}" if named else ""),
            unlabelled,
        )
    notes = [f"The only folder, {label}, is not taken for a class." for label in source.classes]
    if not _by_file_names(inventory):
        return notes
    # Split folders and masks are marks of a published set, which has labels.
    if has_masks or any(inventory.split_of(image.name) for image in inventory.images):
        raise AmbiguousLayout(
            "found no labelled images. A classifier needs two classes or more: a folder for each, or a table "
            "with a file column and a label column",
            unlabelled,
        )
    layout = f"[{{label_pattern: '{_NAME_PATTERN}'}}]"
    return [*notes, f"If the file names give the classes, set data.layout to {layout}."]


def _by_file_names(inventory: Inventory) -> dict[str, list[Part]]:
    """A layout for names such as `cat.12.jpg`. It is only offered, since cameras number their files too."""
    matches = (re.search(_NAME_PATTERN, image.parts[-1]) for image in inventory.images)
    names = Counter(match[1] for match in matches if match and match[1])
    fits = 2 <= len(names) <= names.total() / 3 and 2 * names.total() >= len(inventory.images)
    if not fits or any(folder in names for image in inventory.images for folder in image.folders):
        return {}
    part = Part(label_pattern=_NAME_PATTERN, split="folders")
    return {f"If the file names give the classes, {some_of(sorted(names), 4)}": [part]}


def _note_the_rest(source: Source, parts: list[Part], inventory: Inventory) -> None:
    findings, used = source.findings, {sample.name for sample in source.images}
    left = [image.name for image in inventory.images if image.name not in used]
    if any(part.table for part in parts):
        findings.lines["files_without_rows"] += left
    elif left:
        findings.lines["ignored_files"] += left
        findings.notes.append(f"Left out {len(left):,} image(s) in no class folder: {some_of(left, 3)}.")
    tables = [table for part in parts for table in (part.table, *(join.table for join in part.join)) if table]
    read = {*map(inventory.catalog.file_of, tables), *(part.class_names for part in parts)}
    findings.lines["ignored_files"] += (name for name in inventory.catalog.files if name not in read)


def _mask_patterns(images: list[SourceFile]) -> list[str]:
    """Finds segmentation masks: files named after another image that, unlike it, are a few flat tones."""
    by_path = {without_extension(image.name): image for image in images}
    mask_folder = {image.name: _mask_folder(image) for image in images}
    by_stem = {without_extension(image.parts[-1]): image for image in images if not mask_folder[image.name]}
    pairs, sizes = defaultdict(list), Counter[str]()
    for path, image in by_path.items():
        stem = path.rpartition("/")[2]
        suffix = re.search(r"[-_ .][^\W\d_]+(?=[-_ ]?\d*$)", stem)
        plain = stem[: suffix.start()] if suffix else stem
        if suffix and (partner := by_path.get(path.removesuffix(stem) + plain)):
            pairs[f"*{escape(suffix[0])}*.*"].append((image, partner))
        elif folder := escape(mask_folder[image.name]):
            sizes[folder] += 1
            if partner := by_stem.get(stem) or by_stem.get(plain):
                pairs[folder].append((image, partner))
    patterns = []
    for pattern, found in pairs.items():
        some = found[:: math.ceil(len(found) / _PAIRS_LOOKED_AT)]
        if len(found) > max(1, sizes[pattern] / 2) and all(_is_flat(a) and not _is_flat(b) for a, b in some):
            patterns.append(pattern)
    return patterns


def _mask_folder(image: SourceFile) -> str:
    """The innermost folder of its path with a name such as `masks`, if there is one."""
    ends = [end for end, name in enumerate(image.folders, 1) if _MASK_FOLDER.fullmatch(name)]
    return "/".join(image.folders[: max(ends, default=0)])


def _is_flat(image: SourceFile) -> bool:
    """Nearly all neighbouring pixels are equal."""
    try:
        pixels = decode_image(image.read()).pixels
    except (BadImage, OSError):
        return False
    return pixels.shape[1] > 1 and float(np.mean((pixels[:, 1:] == pixels[:, :-1]).all(2))) > 0.9
