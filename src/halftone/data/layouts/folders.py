"""Proposes a layout from the folders alone."""

import re
from glob import escape

from halftone.config.layout import Part
from halftone.data.layouts.inventory import AmbiguousLayout, Folder, is_material
from halftone.data.packed import Split
from halftone.data.readers.names import is_held_back, is_plain_split, split_named, splits_among
from halftone.data.readers.samples import some_of

# Folders of these names hold images, and are hardly a class.
CONTAINER_NAMES = ("images", "imgs", "img", "photos", "data", "unknown")


def propose_folders(root: Folder) -> list[Part]:
    """Empty where no folder could be a class."""
    top = _unwrap(root)
    if _splits(top) and not _are_dated_classes(top):
        return _split_parts(top)
    if not top.folders or _are_flat_splits(top):
        return []
    classes = top.folders.values()
    within = splits_among({name for folder in classes for name in folder.folders})
    if within and all(not folder.images and folder.folders.keys() <= within.keys() for folder in classes):
        return [Part(images=f"{top.path}/*/{name}", split=split) for name, split in within.items()]
    return [Part(images=top.path)]


def check_folders(parts: list[Part], root: Folder) -> None:
    """Stops where the folders that are to give the labels could as well be read in another way."""
    top = _unwrap(root)
    if splits := {} if _are_dated_classes(top) else _splits(top):
        # Folders beside the splits, with class folders of their own or not.
        beside = {n: f for n, f in top.folders.items() if n not in top.split_names and not is_held_back(n)}
        if is_material(sum(folder.size for folder in beside.values()), top.size):
            names = some_of(beside)
            pool = [Part(images=folder.path, split="train") for folder in beside.values() if folder.folders]
            raise AmbiguousLayout(
                f"{some_of(list(splits))} may be split folders, but {names} beside them are not",
                {
                    f"If {some_of(list(top.folders))} are the classes": [Part(images=top.path)],
                    **({f"If {names} hold more training images": [*parts, *pool]} if pool else {}),
                    f"If {names} should be left out": parts,
                },
            )
    for part in parts:
        if "*" not in part.images.split("/"):
            _check_classes(part, parts, root.matching(part.images)[0])


def _check_classes(part: Part, parts: list[Part], parent: Folder) -> None:
    def instead(*others: Part) -> list[Part]:
        return [new for old in parts for new in (others if old is part else [old])]

    classes = parent.folders
    for name, folder in classes.items():
        if len(repeated := folder.folders.keys() & classes.keys() - {name}) > 1:
            without = part.changed(exclude=[escape(folder.path)])
            added = part.changed(images=folder.path)
            raise AmbiguousLayout(
                f"{folder.path} repeats the class folders beside it ({some_of(sorted(repeated))})",
                {
                    "If it is a second copy": instead(without),
                    "If it holds more images of those classes": instead(without, added),
                    "If it is a class": parts,
                },
            )
    if len(classes) < 2:
        return
    shared = set.intersection(*(set(folder.folders) for folder in classes.values()))
    numbered = len({re.sub(r"[\d\W_]+", "", name).lower() for name in classes}) == 1
    if len(shared) > 1 and not all(map(_is_date, shared)) and (numbered or len(shared) > len(classes)):
        raise AmbiguousLayout(
            f"the classes could be {some_of(classes)}, or the folders in each, {some_of(sorted(shared))}",
            {
                "If the outer folders are the classes": parts,
                "If the inner ones are": instead(*(part.changed(images=f.path) for f in classes.values())),
            },
        )


def _splits(folder: Folder) -> dict[str, Split]:
    """Split folders hold class folders; a `train` that holds the images itself is a class of vehicles."""
    inner, splits = folder.folders, folder.split_names
    return {name: split for name, split in splits.items() if inner[name].size > 2 * len(inner[name].images)}


def _is_date(name: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d([-_. ]?\d\d){0,2}", name))


def _are_dated_classes(top: Folder) -> bool:
    """As in car/2023 and train/2023: dates are no classes, so `train` is one."""
    inner = [name for folder in top.folders.values() for name in folder.folders]
    return len(top.split_names) < len(top.folders) and all(map(_is_date, inner))


def _are_flat_splits(top: Folder) -> bool:
    """`train` and `test`, or `seg_train` and `seg_test`, but not `toy train` and `crash test`."""
    rests = {re.sub(r"train(ing)?|test(ing)?|val(id(ation)?)?", "", name.lower()) for name in top.folders}
    are_alike = len(rests) == 1 or all(map(is_plain_split, top.folders))
    return are_alike and top.split_names.keys() == top.folders.keys()


def _unwrap(folder: Folder) -> Folder:
    """Descend through wrapper folders to the one that holds the splits or the classes."""
    inner = list(folder.folders.values())
    if len(inner) == 1 and inner[0].folders:
        return _unwrap(inner[0])
    wrappers = [] if _splits(folder) else [child for child in inner if len(_splits(child)) > 1]
    if len(wrappers) > 1:
        raise AmbiguousLayout(
            f"several folders have their own splits ({some_of(child.path for child in wrappers)})",
            {f"If {child.path} is the one to use": _split_parts(child) for child in wrappers},
        )
    return _unwrap(wrappers[0]) if wrappers else folder


def _split_parts(top: Folder) -> list[Part]:
    parts, classes = [], set[str]()
    for name, split in sorted(_splits(top).items(), key=lambda pair: pair[1] != "train"):
        folder = top.folders[name]
        # `train/train/cat` is a wrapper, but `val/cat` may be a split that has only one class.
        while len(folder.folders) == 1:
            [(inner, only)] = folder.folders.items()
            if inner in classes or not (only.folders or split_named(inner)):
                break
            folder = only
        # A lone folder that is no class of the training images only holds the split's images.
        only_holds = all(name.lower() in CONTAINER_NAMES or is_held_back(name) for name in folder.folders)
        if len(folder.folders) > 1 or not classes or folder.folders.keys() <= classes or not only_holds:
            classes.update(folder.folders)
            parts.append(Part(images=folder.path, split=split))
    return parts
