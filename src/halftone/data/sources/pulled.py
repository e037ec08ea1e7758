"""Stops a run whose data is older than the commit's, as after `git pull` without `dvc pull`.

DVC would take the difference for an edit, and write the older data into the `.dvc` file.
"""

import hashlib
import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from halftone.core.errors import HalftoneError
from halftone.core.files import copy_file, scratch_dir, write_bytes, write_cache_file
from halftone.core.git import git, try_git
from halftone.core.params import parse_yaml
from halftone.data.images.files import is_hidden, walk_files

# An entry of a `.dvc` file's `outs`, and the MD5 of each file that it stands for.
Entry = dict[str, Any]
Listing = dict[Path, str]


def pointers_of(data: Path) -> list[Path]:
    """The `.dvc` files in Git that track the data, a folder above it, or a part of it."""
    if not Path(".dvc").is_dir():
        return []
    place = Path(os.path.normpath(data.absolute()))
    names = git("ls-files", "-z", check=False).split("\0")
    targets = {Path(name): Path(name).absolute().with_suffix("") for name in names if name.endswith(".dvc")}
    return [p for p, path in targets.items() if path.is_relative_to(place) or place.is_relative_to(path)]


def check_pulled(data: Path) -> None:
    for pointer in pointers_of(data):
        committed = try_git("cat-file", "blob", f"HEAD:./{pointer.as_posix()}")
        target = pointer.with_suffix("")
        # DVC itself names data that is missing, or pulls it.
        if committed.returncode or not (target.exists() and pointer.is_file()):
            continue
        # What the commit and the workspace named when this last passed.
        memory = scratch_dir() / "pulled" / hashlib.sha256(bytes(pointer)).hexdigest()[:16]
        head, known = _entry(committed.stdout, pointer), list[Entry]()
        with suppress(OSError, ValueError):
            known = json.loads(memory.read_bytes())
        if head not in known and _is_behind(target, head, known):
            write_bytes(pointer, committed.stdout)  # `dvc exp run` has rewritten it already
            raise HalftoneError(
                f"the commit has a newer {target} than this workspace, and going on would drop the changes. "
                f"Run `dvc pull {pointer}` first.{_set_aside(target, head, known)} If the data here is what "
                f"you want, run `dvc add {target}` and commit {pointer}"
            )
        if Path.cwd() == scratch_dir().parent:
            write_cache_file(memory, json.dumps([head, _entry(pointer.read_bytes(), pointer)]).encode())


def _entry(content: bytes, pointer: Path) -> Entry:
    first = (parse_yaml(content, str(pointer)).get("outs") or [{}])[0]
    return {key: first[key] for key in ("md5", "files") if key in first}


def _is_behind(target: Path, head: Entry, known: list[Entry]) -> bool:
    """Data that was pulled and then edited is not behind."""
    if (theirs := _listing(target, head)) is None:  # never fetched
        return _folder_md5(target) != head["md5"]
    if any(not _cached(md5) and _md5(file) != md5 for file, md5 in theirs.items()):
        return True
    before = _listing(target, known[-1]) if known else None
    changed = [file for file in {*theirs, *before} if theirs.get(file) != before.get(file)] if before else []
    return bool(changed) and all(_md5(file) != theirs.get(file) for file in changed)


def _set_aside(target: Path, head: Entry, known: list[Entry]) -> str:
    """`dvc pull` removes the files that the commit does not name, without asking once it has cached them."""
    if not target.is_dir() or not known or (before := _listing(target, known[0])) is None:
        return ""
    theirs, folder = _listing(target, head) or {}, scratch_dir() / "set-aside" / target.name
    files = [file for file in walk_files(target) if file.is_file() and not is_hidden(file.name)]
    edited = [file for file in files if _md5(file) not in (before.get(file), theirs.get(file))]
    for file in edited:
        copy_file(file, folder / file.relative_to(target))
    copied = f" Your {len(edited):,} new or changed file(s) were copied to {folder}"
    return f"{copied}: pull with --force, and copy them back." if edited else ""


def _listing(target: Path, entry: Entry) -> Listing | None:
    """None where the cache lacks it. A version-aware import lists its files in the `.dvc` file itself."""
    files, md5 = entry.get("files"), entry.get("md5", "")
    if files is None and not md5.endswith(".dir"):
        return {target: md5} if md5 else {}
    if files is None:
        if not (stored := _cached(md5)):
            return None
        files = json.loads(stored.read_bytes())
    return {target / file["relpath"]: file["md5"] for file in files if "md5" in file}


def _cached(md5: str) -> Path | None:
    folder = _cache_dir(Path.cwd())
    # DVC 2 kept its objects at the top of the cache.
    places = (root / md5[:2] / md5[2:] for root in (folder / "files/md5", folder))
    return next(filter(Path.is_file, places), None)


@cache
def _cache_dir(project: Path) -> Path:
    from dvc.repo import Repo

    with Repo(str(project)) as repo:
        return Path(repo.cache.local_cache_dir)


def _md5(file: Path) -> str | None:
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "md5").hexdigest()


def _folder_md5(folder: Path) -> str:
    from dvc.repo import Repo

    with Repo() as repo:
        return str(repo.stage.load_one(f"{folder}.dvc").outs[0].get_hash().value)
