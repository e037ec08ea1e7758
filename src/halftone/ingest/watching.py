"""Inputs that DVC cannot see: linked folders, a descriptor's own folder, and a file that a parameter names.

While a dataset has any, `download` switches on the `watch` stage, which runs every time and which `download`
depends on. Other projects never have that stage, so that a run with nothing to do stays one.
"""

import os
from pathlib import Path

from halftone.core.files import json_sha256, write_json, write_text
from halftone.formats.image_files import is_hidden, walk_files
from halftone.ingest.descriptor import beside, is_descriptor, load_descriptor

SWITCH_FILE = Path("data/watched/switch.yaml")
STATE_FILE = SWITCH_FILE.with_name("state.json")


def linked_folders(folder: Path) -> list[Path]:
    links = []
    for parent, folders, _ in os.walk(folder):
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        links += [path for name in folders if (path := Path(parent, name)).is_symlink()]
    return links


def unseen_inputs(dataset: Path, corrections: str | None) -> list[Path]:
    paths = [Path(corrections)] if corrections else []
    if not is_descriptor(dataset):
        return paths + linked_folders(dataset)
    descriptor = load_descriptor(dataset)
    return (
        paths
        if descriptor.files or descriptor.folder is None
        else [*paths, beside(dataset, descriptor.folder)]
    )


def switch_text(watching: bool) -> str:
    heading = "# `download` writes this. It lists `inputs` while the data has inputs that DVC cannot see.\n"
    return f"{heading}watched: [{'inputs' * watching}]\n"


def set_watching(wanted: bool) -> None:
    if SWITCH_FILE.is_file():
        write_text(SWITCH_FILE, switch_text(wanted))
        if not wanted:
            STATE_FILE.unlink(missing_ok=True)


def record_state(paths: list[Path]) -> None:
    """By size and time, as DVC tells whether a file may have changed. `download` then compares content."""
    files = [file for path in paths for file in (walk_files(path) if path.is_dir() else [path])]
    stats = [(file, file.stat()) for file in files if not is_hidden(file.name) and file.exists()]
    write_json(STATE_FILE, json_sha256([(str(file), stat.st_size, stat.st_mtime_ns) for file, stat in stats]))
