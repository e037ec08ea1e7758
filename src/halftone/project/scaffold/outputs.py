"""What an upgrade must do where the release declares other outputs than the project's dvc.yaml."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from halftone.core.listed_outputs import PLOTS_DIR, list_entry, list_file, list_text
from halftone.core.outputs import NO_NUMERICS, NO_TENSORS, OUTPUTS, declared_outputs
from halftone.core.params import editable_yaml, yaml_text
from halftone.data.images.files import is_hidden, walk_files
from halftone.train.diagnostics import PROFILE_DIR

LOCK_FILE = Path("dvc.lock")
# Up to release 0.2 these were outputs as a whole.
_FOLDER = re.compile(r"(models|data/scores)/[^/]+|metrics/(plots|profile)")


def files_in_new_outputs() -> list[str]:
    """Users' files that DVC would delete at the first run after the upgrade."""
    before = {path for pattern in declared_outputs() for path in Path().glob(pattern)}
    places = [path for pattern in OUTPUTS for path in Path().glob(pattern)]
    places = [path for path in places if before.isdisjoint([path, *path.parents])]
    files = [file for path in places for file in (walk_files(path) if path.is_dir() else [path])]
    return [file.as_posix() for file in files if not is_hidden(file.name) and not _is_ours(file)]


def _is_ours(file: Path) -> bool:
    """A stage of the installed release may have run before the upgrade."""
    return file.suffix == ".json" and file.is_file() and b'"format_version"' in file.read_bytes()[:100]


def folders_as_files() -> dict[str, bytes]:
    """dvc.lock and .dvc files that name each file of those folders, so that `dvc checkout` keeps them."""
    if not LOCK_FILE.is_file():
        return {}
    lock, changes = editable_yaml(LOCK_FILE.read_bytes()), {}
    stages = [stage for stage in lock["stages"].values() if str(stage["cmd"]).startswith("python stages/")]
    folders = [
        (stage, out) for stage in stages for out in stage.get("outs", []) if _FOLDER.fullmatch(out["path"])
    ]
    if not folders:
        return {}
    from dvc.repo import Repo

    with Repo() as repo:
        for stage, out in folders:
            # Otherwise `dvc checkout` would delete the folder, since it is no longer an output.
            repo.state.links.delete(str(Path(out["path"])))
            if not repo.cache.local.exists(out["md5"]):
                continue  # not pulled, so there is nothing to keep
            folder = Path(out["path"])
            listing = json.loads(Path(repo.cache.local.oid_to_path(out["md5"])).read_bytes())
            outputs = [path.name for path in map(Path, OUTPUTS) if folder.match(str(path.parent))]
            stage["outs"].remove(out)
            stage["outs"] += [_entry(repo.cache.local, folder / name, listing) for name in outputs]
            if folder in (PLOTS_DIR, PROFILE_DIR):
                entries = [
                    list_entry(folder / item["relpath"], item["md5"], cached.stat().st_size)
                    for item in listing
                    if item["relpath"] not in outputs
                    and (cached := Path(repo.cache.local.oid_to_path(item["md5"]))).is_file()
                ]
                changes[list_file(folder).as_posix()] = list_text(entries).encode()
    return changes | {str(LOCK_FILE): yaml_text(lock).encode()}


def _entry(cache: Any, output: Path, listing: list[dict[str, str]]) -> dict[str, str]:
    """The dvc.lock entry for a file or folder in `listing`. One that is not there gets a placeholder."""
    md5 = next((item["md5"] for item in listing if item["relpath"] == output.name), None)
    if md5 is None:
        inside = [item for item in listing if item["relpath"].startswith(f"{output.name}/")]
        tree = [{"md5": item["md5"], "relpath": item["relpath"].partition("/")[2]} for item in inside]
        fillers = {"": json.dumps(tree).encode(), ".json": NO_NUMERICS.encode(), ".safetensors": NO_TENSORS}
        content = fillers.get(output.suffix, b"")
        md5 = hashlib.md5(content).hexdigest() + ("" if output.suffix else ".dir")
        if not cache.exists(md5):
            cache.add_bytes(md5, content)
    return {"path": output.as_posix(), "hash": "md5", "md5": md5}
