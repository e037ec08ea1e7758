"""Inputs that DVC cannot see: linked folders, a descriptor's own folder, and a file that a parameter names.

Any folder may gain a link. So for local data `plan` switches on the `watch` stage, which runs every time and
which `plan` and `download` depend on. Projects on pinned data never have that stage, so that a run with
nothing to do stays one.
"""

import os
from contextlib import suppress
from pathlib import Path

from halftone.core.files import json_sha256, scratch_dir, write_cache_file, write_json, write_text
from halftone.data.images.files import is_hidden
from halftone.data.sources.descriptor import beside, is_descriptor, load_descriptor
from halftone.data.sources.manifest import encode_path
from halftone.data.sources.scan import checksums, files_in

SWITCH_FILE = Path("data/watched/switch.yaml")
STATE_FILE = SWITCH_FILE.with_name("state.json")


def linked_folders(folder: Path) -> list[Path]:
    links = []
    for parent, folders, _ in os.walk(folder):
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        links += [path for name in folders if (path := Path(parent, name)).is_symlink()]
    return links


def local_data(dataset: Path) -> Path | None:
    """The folder or archive that people may change. None where a descriptor pins every file."""
    if not is_descriptor(dataset):
        return dataset
    descriptor = load_descriptor(dataset)
    return None if descriptor.files or descriptor.folder is None else beside(dataset, descriptor.folder)


def switch_text(watching: bool) -> str:
    heading = (
        "# `plan` writes this. It lists `inputs` while the project may have inputs that DVC cannot see.\n"
    )
    return f"{heading}watched: [{'inputs' if watching else ''}]\n"


def set_watching(dataset: Path, named: list[Path]) -> None:
    if not SWITCH_FILE.is_file():
        return
    wanted = bool(named or local_data(dataset))
    write_text(SWITCH_FILE, switch_text(wanted))
    if not wanted:
        STATE_FILE.unlink(missing_ok=True)
    elif not STATE_FILE.exists():  # or the first `watch` would look like a change
        record_state(dataset, named)


def record_state(dataset: Path, named: list[Path]) -> None:
    """By content, so that it is the same in every clone. Sizes and times only spare reading it all again."""
    files = [file for file in _unseen_files(dataset, named) if not is_hidden(file.name) and file.is_file()]
    names = list(map(encode_path, files))
    stats = [(stat.st_size, stat.st_mtime_ns, stat.st_ino) for stat in map(Path.stat, files)]
    signature, memory, state = json_sha256([names, stats]), scratch_dir() / "watched", None
    with suppress(OSError):
        state = memory.read_text().partition(f"{signature} ")[2]
    if not state or len(state) != len(signature):
        state = json_sha256([names, checksums(files)])
        write_cache_file(memory, f"{signature} {state}".encode())
    write_json(STATE_FILE, state)


def _unseen_files(dataset: Path, named: list[Path]) -> list[Path]:
    if (data := local_data(dataset)) is None:
        return named
    unseen = set(linked_folders(data) if data == dataset else [data])
    if unseen and data.is_dir():
        return named + [file for file in files_in(data) if not unseen.isdisjoint(file.parents)]
    return named + list(unseen)
