"""A dataset's manifest: fetch what a descriptor pins, or hash the local files."""

from itertools import chain, filterfalse
from pathlib import Path

from halftone.core.errors import HalftoneError
from halftone.core.files import file_sha256, link_or_copy, scratch_dir
from halftone.core.machine import usable_cores
from halftone.core.pool import Pool
from halftone.core.progress import track
from halftone.data.images.files import is_hidden, walk_files
from halftone.data.sources.descriptor import beside, is_descriptor, is_url, load_descriptor
from halftone.data.sources.dvc_view import hidden_by_dvcignore
from halftone.data.sources.manifest import UNREADABLE, Manifest, encode_path


def build_manifest(dataset: Path, downloads: Path) -> Manifest:
    if not is_descriptor(dataset):
        return _from_path(dataset)
    descriptor = load_descriptor(dataset)
    root = downloads if descriptor.folder is None else beside(dataset, descriptor.folder)
    for file in descriptor.files:
        if descriptor.folder is None:
            from halftone.data.sources.fetch import fetch

            mirrors = [mirror if is_url(mirror) else str(beside(dataset, mirror)) for mirror in file.mirrors]
            verified = fetch(file.model_copy(update={"mirrors": mirrors}), scratch_dir() / "downloads")
            link_or_copy(verified, root / file.name)
        elif (found := file_sha256(root / file.name)) != file.sha256:
            raise HalftoneError(
                f"wrong checksum: {root / file.name} has SHA-256 {found}, but {dataset} expects "
                f"{file.sha256}. Restore the file, or correct its `sha256`"
            )
    files = {encode_path(Path(file.name)): file.sha256 for file in descriptor.files}
    manifest = Manifest(root=encode_path(root), files=files) if files else _from_path(root)
    reading = {key: getattr(descriptor, key) for key in ("class_names", "layout", "exclude")}
    return manifest.model_copy(update=reading)


def _from_path(path: Path) -> Manifest:
    if not path.is_dir():
        name = encode_path(Path(path.name))
        return Manifest(root=encode_path(path.parent), files={name: file_sha256(path)})
    files = files_in(path)
    if not (visible := [file for file in files if not is_hidden(file.name)]):
        raise HalftoneError(f"dataset: {path} holds no files")
    names = [encode_path(file.relative_to(path)) for file in visible]
    hidden = [encode_path(file.relative_to(path)) for file in files if is_hidden(file.name)]
    digests = dict(zip(names, checksums(visible), strict=True))
    return Manifest(root=encode_path(path), files=digests, hidden=hidden)


def files_in(folder: Path) -> list[Path]:
    """Without those that `.dvcignore` hides."""
    return list(filterfalse(hidden_by_dvcignore(folder), walk_files(folder)))


def checksums(files: list[Path]) -> list[str]:
    def checksum(file: Path) -> str:
        try:
            return file_sha256(file)
        except OSError:
            return UNREADABLE  # preprocess lists it with the other bad images

    # Hashing releases the interpreter lock. Tasks of eight files keep the pool's own cost small.
    tasks = ((map(checksum, files[start : start + 8]),) for start in range(0, len(files), 8))
    with Pool(threads=min(usable_cores(), 16)) as pool:
        return list(track(chain.from_iterable(pool.map(list, tasks)), "Hashing", len(files)))
