"""`--temp`, `--queue` and `tune` run in a copy of what Git tracks. This brings in the data that it lacks."""

import os
from contextlib import suppress
from pathlib import Path

from halftone.core.errors import HalftoneError
from halftone.core.files import link_or_copy, scratch_dir
from halftone.core.params import parse_yaml
from halftone.data.images.files import walk_files
from halftone.data.sources.descriptor import beside, is_descriptor
from halftone.data.sources.dvc_view import dvc_provides


def bring_in_data(dataset: Path, corrections: str | None) -> None:
    checkout = scratch_dir().parent
    for area in (checkout / ".dvc/tmp", scratch_dir() / "tune"):
        if Path.cwd().is_relative_to(area):
            for path in (dataset, *([Path(corrections)] if corrections else [])):
                _bring_in(path, checkout, area)
            if is_descriptor(dataset) and (
                folder := parse_yaml(dataset.read_bytes(), str(dataset)).get("folder")
            ):
                _bring_in(beside(dataset, str(folder)), checkout, area)


def _bring_in(path: Path, checkout: Path, area: Path) -> None:
    source, place = checkout / path, Path(os.path.normpath(path.absolute()))
    if path.is_absolute() or not os.path.exists(source):  # noqa: PTH110 (Path.exists raises on long names)
        return
    unreachable = f"this run has a folder of its own, and cannot reach {path} from it: give an absolute path"
    if not place.is_relative_to(area):
        raise HalftoneError(unreachable)
    if place.is_relative_to(Path.cwd()):
        files = [file for file in (walk_files(source) if source.is_dir() else [source]) if file.is_file()]
        missing = {file: own for file in files if not (own := place / file.relative_to(source)).exists()}
        if missing and not dvc_provides(path):
            for file, own in missing.items():
                link_or_copy(file.resolve(), own)
    elif place.resolve() != source.resolve():
        if place.exists() and not place.is_symlink():
            raise HalftoneError(unreachable)
        place.unlink(missing_ok=True)
        place.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):  # runs side by side share this link
            place.symlink_to(source.resolve(), target_is_directory=source.is_dir())
