"""A copy of each finished model, until DVC has it: it may be killed, or its cache full, after training."""

import filecmp
import hashlib
import os
import shutil
from pathlib import Path

from halftone.core.files import copy_file, copy_folder, scratch_dir
from halftone.core.runs import RunName
from halftone.models.model_card import FOLDER_ENTRIES, WEIGHTS_FILE
from halftone.models.training_record import TRAINING_FILE


def keep_finished(run: RunName, key: str) -> None:
    if "DVC_STAGE" in os.environ:
        partial = _folder(run, key).with_name(f".{key[:16]}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        # Only our own files: a restore must not bring back old copies of what the user put there.
        for name in FOLDER_ENTRIES:
            if (entry := run.model_dir / name).exists():
                (copy_folder if entry.is_dir() else copy_file)(entry, partial / name)
        partial.rename(_folder(run, key))


def restore_finished(run: RunName, key: str) -> bool:
    folder = _folder(run, key)
    if "DVC_STAGE" not in os.environ or not folder.is_dir():
        return False
    if _dvc_has(folder):  # so this run was forced
        shutil.rmtree(folder)
        return False
    copy_folder(folder, run.model_dir)
    print(f"{run} had finished before DVC could record it, and is not trained again.")
    return True


def forget_finished(run: RunName) -> None:
    """Drops this model's copy, once a later stage shows that DVC has it. Other experiments' copies stay."""
    final = run.model_dir / TRAINING_FILE
    for record in _folder(run, "").parent.glob(f"{run}-{'?' * 16}/{TRAINING_FILE}"):
        if "DVC_STAGE" in os.environ and final.is_file() and filecmp.cmp(record, final, shallow=False):
            shutil.rmtree(record.parent, ignore_errors=True)


def _folder(run: RunName, key: str) -> Path:
    return scratch_dir() / "finished" / f"{run}-{key[:16]}"


def _dvc_has(folder: Path) -> bool:
    from dvc.repo import Repo

    # model.json changes afterwards, when the model is calibrated.
    files = [folder / WEIGHTS_FILE, folder / TRAINING_FILE]
    with Repo() as repo:
        return all(repo.cache.local.exists(hashlib.md5(file.read_bytes()).hexdigest()) for file in files)
