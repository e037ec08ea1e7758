"""`halftone add`: copies photos to where the project's data gives them their label, and hands them to DVC."""

import io
import os
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from halftone.config.data import DataParams, DataSettings
from halftone.core.errors import HalftoneError
from halftone.core.files import copy_file, file_sha256
from halftone.core.params import load_params
from halftone.data.images.files import find_images, is_image
from halftone.data.packed import NO_LABELS, TAG_SEPARATOR
from halftone.data.readers.names import Untagged, split_named
from halftone.data.readers.samples import UNLABELLED, Sample, Source, tidy_label
from halftone.data.readers.source import ADDED_DIR, folder_name, is_added, read_source
from halftone.data.sources.dvc_view import hidden_by_dvcignore, made_by_a_stage, run_dvc
from halftone.data.sources.files import printable
from halftone.data.sources.location import check_dataset
from halftone.data.sources.manifest import Manifest, decode_path, encode_path
from halftone.data.sources.pulled import check_pulled, pointers_of
from halftone.data.sources.scan import build_manifest
from halftone.data.sources.watching import local_data

_WAITING = (f"{UNLABELLED}/", f"{ADDED_DIR}/{UNLABELLED}/")


@dataclass(frozen=True)
class Added:
    folder: Path
    copies: list[Path]
    # Each photo that the data held already, with its name there.
    repeats: dict[Path, str]
    new_classes: list[str]
    # The .dvc file that now names the copies, where DVC tracks the data.
    pointer: Path | None


def add_photos(paths: list[Path], label: str | None = None, group: str | None = None) -> Added:
    params, photos = DataParams.read(load_params()), _photos_in(paths)
    if label is not None and tidy_label(label) in Untagged(params.data.unlabelled):
        label = None
    root = _data_folder(Path(params.dataset))
    check_pulled(root)
    manifest = build_manifest(Path(params.dataset), Path())
    new, repeats = _without_repeats(photos, manifest)
    # A photo that waited among the unlabelled ones moves out of them.
    moved = {name for name in repeats.values() if label and name.startswith(_WAITING)}
    moved &= set(map(decode_path, manifest.files))
    if moved:
        others = {name: digest for name, digest in manifest.files.items() if decode_path(name) not in moved}
        manifest = manifest.model_copy(update={"files": others})
        new, repeats = _without_repeats(photos, manifest)
    source = _read(manifest, params.data)
    samples = source.images
    known = {name for sample in samples for name in sample.labels}
    known.update(filter(None, params.data.rename.values()))
    labels = None if label is None else _labels(label, known, source.multi_label)
    folders = _folders_for(labels, group, samples)

    copies, problem = list[Path](), None
    for candidate in folders if new else ():
        copies = _copy(new, root / candidate, manifest)
        try:
            problem = _misreading(dict(zip(copies, new, strict=True)), labels, samples, manifest, params.data)
        except BaseException:
            _remove(copies)
            raise
        if problem is None:
            break
        _remove(copies)
    if problem:
        raise HalftoneError(f"nothing was added, since with the photos in {copies[0].parent}, {problem}")
    for name in moved:
        (root / name).unlink()

    # Also when all are repeats: an earlier `add` may have been interrupted here.
    folder = copies[0].parent if copies else root
    pointer = next((file for file in pointers_of(folder) if _holds(file.with_suffix(""), folder)), None)
    if pointer:
        run_dvc("add", str(pointer.with_suffix("")))
        check_pulled(root)  # which remembers what the workspace now holds
    return Added(folder, copies, repeats, sorted(set(labels or ()) - known) if copies else [], pointer)


def _holds(folder: Path, path: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def _photos_in(paths: list[Path]) -> list[Path]:
    photos = []
    for path in paths:
        if not path.exists():
            raise HalftoneError(f"{path} does not exist")
        if path.is_dir():
            found = find_images(path)
        else:
            found = [path] if is_image(path.name, partial(io.FileIO, path)) else []
        if not found:
            raise HalftoneError(f"{path} {'holds no images' if path.is_dir() else 'is no image'}")
        photos += found
    return photos


def _data_folder(dataset: Path) -> Path:
    if not dataset.exists() and Path(f"{dataset}.dvc").is_file():
        raise HalftoneError(f"{dataset} is not here yet: run `dvc pull {dataset}.dvc` first")
    check_dataset(dataset)
    folder = local_data(dataset)
    if folder is None or not folder.is_dir():
        raise HalftoneError(
            f"photos can be added only to a folder, and {dataset} is a fixed set of files. Unpack it into "
            "data/photos, run `dvc add data/photos`, and set dataset to that"
        )
    if stage := made_by_a_stage(folder):
        raise HalftoneError(
            f"{stage} makes {folder} afresh, so added photos would be lost. Add them at its source"
        )
    return folder


def _without_repeats(photos: list[Path], manifest: Manifest) -> tuple[dict[str, Path], dict[Path, str]]:
    """The new photos by their checksums, and the others with the name that each has already."""
    held = {digest: decode_path(name) for name, digest in manifest.files.items()}
    new, repeats = dict[str, Path](), dict[Path, str]()
    for photo in photos:
        try:
            digest = file_sha256(photo)
        except OSError as error:
            raise HalftoneError(f"cannot read {photo}: {error.strerror}") from None
        if digest in held:
            repeats[photo] = held[digest]
        else:
            new[digest], held[digest] = photo, str(photo)
    return new, repeats


def _read(manifest: Manifest, settings: DataSettings) -> Source:
    with ExitStack() as cleanup:
        source = read_source(manifest, settings, cleanup)
    if source.is_records:
        raise HalftoneError(f"photos cannot be added to {source.layout}")
    return source


def _labels(text: str, known: set[str], multi_label: bool) -> tuple[str, ...]:
    """Spelt as the data spells them, so that `Glass` makes no second class beside `glass`."""
    if multi_label and text == NO_LABELS:
        return ()
    names = [tidy_label(printable(name)) for name in (text.split(TAG_SEPARATOR) if multi_label else [text])]
    if not all(names):
        raise HalftoneError("--label is empty. Leave it out for photos that have no label yet")
    by_case = {name.casefold(): name for name in sorted(known)}
    return tuple(name if name in known else by_case.get(name.casefold(), name) for name in names)


def _folders_for(labels: tuple[str, ...] | None, group: str | None, samples: list[Sample]) -> list[str]:
    """To try in turn: the class's own folder among the training images, then one that suits any data."""
    # An unlabelled photo may come before its group is known.
    if any(sample.group for sample in samples) != bool(group) and (group or labels is not None):
        raise HalftoneError(
            "--group: this data has no groups"
            if group
            else "this data is split by groups, so give these photos' patient or sender with --group"
        )
    general = [
        ADDED_DIR,
        UNLABELLED if labels is None else folder_name(TAG_SEPARATOR.join(labels) or NO_LABELS),
    ]
    general += [folder_name(tidy_label(group))] if group else []
    if labels is None:
        return ["/".join(general)] if group else [UNLABELLED, "/".join(general)]
    if group or len(labels) != 1 or folder_name(labels[0]) != labels[0]:
        return ["/".join(general)]
    training = [sample for sample in samples if sample.split in (None, "train") and not is_added(sample.name)]
    places = Counter[str]()
    for sample in [sample for sample in training if sample.label == labels[0]] or training:
        if sample.label in (parts := sample.name.split("/")[:-1]):
            at = parts.index(sample.label)
            below = [part for part in parts[at + 1 : at + 2] if split_named(part) == "train"]
            places["/".join([*parts[:at], labels[0], *below])] += 1
    return [*(place for place, _ in places.most_common(1)), "/".join(general)]


def _copy(new: dict[str, Path], folder: Path, manifest: Manifest) -> list[Path]:
    """A name that is taken anywhere, in any case or format, gains a checksum: tables name files by less."""
    taken = {Path(decode_path(name)).stem.casefold() for name in manifest.files}
    taken |= {file.stem.casefold() for file in folder.glob("*")}
    copies = []
    for digest, photo in new.items():
        name = Path(folder_name(printable(photo.name)))
        if name.stem.casefold() in taken:
            name = name.with_stem(f"{name.stem}-{digest[:8]}")
        taken.add(name.stem.casefold())
        copy_file(photo, folder / name)
        copies.append(folder / name)
    return copies


def _misreading(
    copies: dict[Path, str],
    labels: tuple[str, ...] | None,
    before: list[Sample],
    manifest: Manifest,
    settings: DataSettings,
) -> str | None:
    """Reads the data again. The copies must have their label, and all else must be as it was."""
    root = Path(decode_path(manifest.root))
    if hidden := next(filter(hidden_by_dvcignore(root), copies), None):
        return f".dvcignore hides {hidden.name}"
    files = {encode_path(copy.relative_to(root)): digest for copy, digest in copies.items()}
    try:
        source = _read(manifest.model_copy(update={"files": manifest.files | files}), settings)
    except HalftoneError as error:
        return f"the data cannot be read: {error}"
    names = {printable(decode_path(name)) for name in files}
    added = source.unlabelled if labels is None else source.samples
    found = {
        sample.name: set(sample.labels) for sample in added if sample.name in names and sample.split != "test"
    }
    if found != {name: set(labels or ()) for name in names}:
        return "they would not be read as you labelled them. See data.layout and data.exclude"
    was, now = (
        {(s.name, s.labels, s.split, s.group) for s in images if s.name not in names}
        for images in (before, source.images)
    )
    return None if was == now else "the other images would be read differently"


def _remove(copies: list[Path]) -> None:
    for copy in copies:
        copy.unlink()
    with suppress(OSError):  # stops at the first folder that holds something
        os.removedirs(copies[0].parent)
