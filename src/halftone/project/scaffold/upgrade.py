"""Brings the project in the working folder up to the installed release."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.version import Version

from halftone.core.errors import HalftoneError
from halftone.core.files import text_checksum, write_bytes, write_json
from halftone.core.git import git
from halftone.core.params import PARAMS_FILE, editable_yaml, load_params, params_text, parse_yaml, yaml_text
from halftone.data.prepare.pins import pinned_splits
from halftone.data.readers.samples import some_of
from halftone.project.scaffold.outputs import files_in_new_outputs, folders_as_files
from halftone.project.scaffold.recipes import with_recipes_cut
from halftone.project.scaffold.stages import stage_digests, with_entries_added, with_stages_replaced
from halftone.project.scaffold.template import (
    FIRST_RELEASE,
    ORIGIN_FILE,
    Files,
    Origin,
    template,
    template_root,
)

# Users and DVC both add lines to these.
LINE_LISTS = (".gitignore", ".dvcignore", ".gitattributes", ".dvc/.gitignore")
MERGED = (*LINE_LISTS, ".dvc/config", "dvc.yaml", "params.yaml")
# Stages write these, so a difference in one is no edit.
WRITTEN_BY_STAGES = ("data/watched/switch.yaml", "metrics/plots.dvc", "metrics/profile.dvc")
# Nothing runs without these. Any other file stays deleted once its owner has deleted it.
ESSENTIAL = "stages/"
# Up to release 0.2 a project could be a full copy of Halftone. It loses the copy, and keeps the data.
DATA_OF_A_FULL_COPY = ("data/sample/", "data/sources/")

# The paths of an upgrade that has begun to write, until all of them are staged.
JOURNAL = Path(".work/upgrade.json")

# New content by path; None deletes.
Changes = dict[str, bytes | None]


def upgrade_project(keep: list[Path]) -> list[str]:
    """Returns the paths that changed, which are staged in Git. On a conflict nothing changes."""
    load_params()
    if template_root() == Path.cwd().resolve():
        raise HalftoneError("this is a clone of Halftone's repository, which `git pull` upgrades")
    signs = ORIGIN_FILE, JOURNAL, Path("src/halftone")
    if not Path("dvc.yaml").is_file() or not any(path.exists() for path in signs):
        raise HalftoneError("this folder is no project that `halftone init` made")
    prefix = git("rev-parse", "--show-prefix")
    old = Origin.load(ORIGIN_FILE if ORIGIN_FILE.is_file() else FIRST_RELEASE)
    files = template(prefix)
    new = Origin.of(files)
    if Version(old.release) > Version(new.release):
        raise HalftoneError(f"this project is from Halftone {old.release}, and {new.release} is installed")

    changes, edited = _replacements(old, new, files, {path.as_posix() for path in keep})
    replaces_stages = Path("dvc.yaml") not in keep and old.stages != new.stages
    if replaces_stages:
        changes["dvc.yaml"], edited_stages = _pipeline(old, new, files["dvc.yaml"].decode())
        edited += edited_stages
    if edited:
        raise HalftoneError(
            "nothing was changed, since the upgrade would replace what you have edited:"
            + "".join(f"\n  {name}" for name in edited)
            + "\nUndo each edit and make it again afterwards, or leave a file as it is with --keep FILE"
        )
    if replaces_stages and (endangered := files_in_new_outputs()):
        raise HalftoneError(
            "nothing was changed, since this release's stages would delete these files. Move them elsewhere, "
            f"such as into exports/: {some_of(endangered)}"
        )
    changes = pinned_splits(load_params()) | changes | (folders_as_files() if replaces_stages else {})
    changes |= {name: _with_lines(_current(name) or b"", files[name]) for name in LINE_LISTS}
    changes[str(PARAMS_FILE)] = _params(files["params.yaml"])
    return _apply({name: content for name, content in changes.items() if content != _current(name)}, new)


def _current(name: str) -> bytes | None:
    return Path(name).read_bytes() if Path(name).is_file() else None


def _replacements(old: Origin, new: Origin, files: Files, keep: set[str]) -> tuple[Changes, list[str]]:
    changes: Changes = {}
    edited = []
    for name in sorted({*old.files, *new.files} - {*MERGED, *keep}):
        if name.startswith(DATA_OF_A_FULL_COPY):
            continue
        before, after, content = old.files.get(name), new.files.get(name), _current(name)
        now = None if content is None else text_checksum(content)
        if after in (before, now) or (name in WRITTEN_BY_STAGES and now not in (None, before)):
            continue
        if now == before:
            changes[name] = files.get(name)
        elif after is None and not name.startswith("src/"):
            continue  # Halftone no longer needs this file, so its edits stay.
        elif now is not None or name.startswith(ESSENTIAL):
            edited.append(name)
    return changes, edited


def _pipeline(old: Origin, new: Origin, new_text: str) -> tuple[bytes, list[str]]:
    text, ours = Path("dvc.yaml").read_text("utf-8"), {*old.stages, *new.stages}
    now = stage_digests(text)
    edited = [
        name for name in sorted(ours) if now.get(name) not in (old.stages.get(name), new.stages.get(name))
    ]
    merged = with_stages_replaced(text, ours, new_text)
    # A stage of the user's may use a YAML anchor that is gone.
    pipeline = parse_yaml(merged, "dvc.yaml with your stages and the new ones")
    wanted = parse_yaml(new_text, "dvc.yaml")
    for key in ("vars", "metrics", "plots"):
        named = [_entry_name(entry) for entry in pipeline.get(key) or []]
        if missing := [entry for entry in wanted[key] if _entry_name(entry) not in named]:
            merged = with_entries_added(merged, key, missing)
    return merged.encode(), [f"dvc.yaml, stage {name}" for name in edited]


def _entry_name(entry: Any) -> Any:
    return next(iter(entry), None) if isinstance(entry, Mapping) else entry


def _with_lines(current: bytes, wanted: bytes) -> bytes:
    missing = [
        line for line in wanted.splitlines() if line[:1] not in b"#" and line not in current.splitlines()
    ]
    return b"\n".join([*current.splitlines(), *missing, b""]) if missing else current


def _params(template_text: bytes) -> bytes:
    """Cuts copies of shipped recipes, and adds new keys, since a plain `-S` can set no key that is absent."""
    params = editable_yaml(with_recipes_cut(params_text()))
    _add_missing(params, parse_yaml(template_text, "params.yaml"))
    return PARAMS_FILE.read_bytes() if params == load_params() else yaml_text(params).encode()


def _add_missing(block: Any, wanted: Mapping[str, Any]) -> None:
    for position, (key, value) in enumerate(wanted.items()):
        if key not in block:
            block.insert(position or len(block), key, value)
        elif isinstance(value, Mapping) and isinstance(block[key], Mapping):
            _add_missing(block[key], value)


def _apply(changes: Changes, origin: Origin) -> list[str]:
    """If this is interrupted, the next upgrade finds the remaining changes, and stages all in the journal."""
    begun = json.loads(JOURNAL.read_bytes()) if JOURNAL.is_file() else []
    if not (paths := sorted({*begun, *changes})):
        return []
    write_json(JOURNAL, paths)
    for name, content in changes.items():
        if content is not None:
            write_bytes(Path(name), content)
            continue
        Path(name).unlink()
        for folder in Path(name).parents[:-1]:
            if {entry.name for entry in folder.iterdir()} <= {"__pycache__"}:
                shutil.rmtree(folder)
    origin.save(ORIGIN_FILE)
    git("update-index", "--add", "--remove", "--", str(ORIGIN_FILE), *paths)
    JOURNAL.unlink()
    return paths
