"""Outputs whose names follow from the results, such as a confusion matrix for each variant.

dvc.yaml could name only their folder, and DVC would then delete users' files in it. So the stage lists them
in `<folder>.dvc`, through which DVC caches, pushes and restores each one as if `dvc add` had been given it.
"""

import hashlib
from pathlib import Path
from typing import Any

from halftone.core.files import write_text
from halftone.core.outputs import declared_outputs
from halftone.core.params import parse_yaml, yaml_text

PLOTS_DIR = Path("metrics/plots")


def list_file(folder: Path) -> Path:
    return folder.with_suffix(".dvc")


def list_text(entries: list[dict[str, Any]]) -> str:
    return yaml_text({"outs": entries} if entries else {})


def list_entry(file: Path, md5: str, size: int) -> dict[str, Any]:
    """As DVC writes it, since `dvc exp run` writes every such file again."""
    return {"md5": md5, "size": size, "hash": "md5", "path": f"{file.parent.name}/{file.name}"}


def delete_listed(folder: Path) -> None:
    """Call before writing them anew. DVC does the same for the outputs that dvc.yaml names."""
    if (file := list_file(folder)).is_file():
        for entry in parse_yaml(file.read_bytes(), str(file)).get("outs") or []:
            (folder / Path(entry["path"]).name).unlink(missing_ok=True)
        write_text(file, list_text([]))


def list_outputs(folder: Path, files: list[Path]) -> None:
    if folder.as_posix() in declared_outputs():  # an old dvc.yaml; DVC refuses an output within another
        return
    hashes = {file: hashlib.md5(file.read_bytes()).hexdigest() for file in sorted(files)}
    if hashes and Path(".dvc").is_dir():
        from dvc.repo import Repo

        with Repo() as repo:
            for file, md5 in hashes.items():
                repo.cache.local.add(str(file.absolute()), repo.fs, md5)
                # So that `dvc checkout` removes the file once no revision's list names it.
                repo.state.save_link(str(file.absolute()), repo.fs)
    entries = [list_entry(file, md5, file.stat().st_size) for file, md5 in hashes.items()]
    write_text(list_file(folder), list_text(entries))
