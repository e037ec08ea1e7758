"""`data/teachers`: the models that students learn from, and for each run a note of its teacher.

DVC trains only the `variants`, and cannot order them by a recipe's key. So the `teach` stage trains the
teachers here before any variant, and a variant that is also a teacher gets a copy.
"""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from halftone.core.errors import HalftoneError
from halftone.core.files import file_sha256, json_sha256, scratch_dir, write_cache_file, write_json

if TYPE_CHECKING:
    from halftone.train.job import Job

TEACHERS_DIR = Path("data/teachers")


def teacher_dir(name: str) -> Path:
    """A complete model folder."""
    return TEACHERS_DIR / "models" / name


def answers_file(name: str) -> Path:
    """A feature table: each row has the teacher's logits for an image, and then its features."""
    return TEACHERS_DIR / "answers" / f"{name}.safetensors"


def _note_file(run: str) -> Path:
    return TEACHERS_DIR / "runs" / f"{run}.json"


def note_teacher(run: str, teacher: str | None) -> None:
    """DVC retrains a run when its note changes. Only a student's ever does."""
    digest = teacher and model_digest(teacher_dir(teacher))
    write_json(_note_file(run), {"version": 1, "teacher": teacher, "digest": digest})


def with_teacher(job: Job) -> Job:
    """A student's checkpoints are those of one teacher's weights."""
    if not job.recipe.teacher:
        return job
    file = _note_file(job.name)
    note = json.loads(file.read_bytes()) if file.is_file() else {}
    if note.get("teacher") != job.recipe.teacher:
        raise HalftoneError(
            f"{job.name} learns from {job.recipe.teacher}, which has not been trained for it: run "
            "`dvc repro`, or `python stages/teach.py` first"
        )
    name = f"{job.name}-{json_sha256([job.work_dir.name, note])[:16]}"
    return job.model_copy(update={"work_dir": job.work_dir.with_name(name)})


def model_digest(folder: Path) -> str:
    """Of all that decides a model's answers."""
    from halftone.models.model_card import CARD_FILE, WEIGHTS_FILE

    return json_sha256([file_sha256(folder / name) for name in (CARD_FILE, WEIGHTS_FILE)])


def remember(key: str, folder: Path) -> None:
    """Records which model the run with this `key` gave, so that `reuse` knows it wherever it lies."""
    write_cache_file(scratch_dir() / "trained" / key, model_digest(folder).encode())


def reuse(key: str, candidates: Iterable[Path], target: Path) -> bool:
    """Copies the first of the folders that holds the model of the run with this `key`."""
    for folder in candidates:
        with suppress(OSError):
            digest = (scratch_dir() / "trained" / key).read_text()
            if model_digest(folder) == digest:
                copy_model(folder, target)
                # A queued experiment may have replaced the folder meanwhile.
                if model_digest(target) == digest:
                    return True
    return False


def copy_model(source: Path, target: Path) -> None:
    """Users may keep files of their own in either folder. Those are neither copied nor removed."""
    from halftone.core.files import copy_file, copy_folder
    from halftone.models.model_card import FOLDER_ENTRIES

    for name in FOLDER_ENTRIES:
        if (source / name).is_dir():
            shutil.rmtree(target / name, ignore_errors=True)
            copy_folder(source / name, target / name)
        elif (source / name).is_file():
            copy_file(source / name, target / name)
        elif not (target / name).is_dir():
            (target / name).unlink(missing_ok=True)
